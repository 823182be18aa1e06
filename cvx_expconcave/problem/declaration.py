"""The declaration: the user's own loss, penalty and constraints, as cvxpy trees.

It is checked when a problem is made, frozen at each `solve()`, and evaluated at each answer. Evaluation uses
each atom's numerical formula, and so shares nothing with recognition or compilation.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.conic.compiler import own_variables, unpacked
from cvx_expconcave.data.rows import Block
from cvx_expconcave.domains import Domain
from cvx_expconcave.domains.frozen import frozen_domain
from cvx_expconcave.domains.limits import Limit
from cvx_expconcave.losses.verification import ROWS_VERIFIED, verify_formulas, verify_rows_apart
from cvx_expconcave.problem.objective import Objective

if TYPE_CHECKING:
    from cvx_expconcave.expressions.evaluation import Evaluator, Excess

_ROWS_IN_A_TREE = 1 << 18  # tuned: a tree costs half a millisecond, and holds an array for each of its nodes


def check(objective: Objective) -> None:
    """Raise `DataError` now for unknown names and for what is not DCP. An empty domain waits for a solve."""
    domain, penalty, columns = objective.domain, objective.penalty, objective.design.columns
    domain.named_limits(columns)
    if domain.is_custom or not penalty.is_ridge:
        from cvx_expconcave.data.variable import Weights

        domain.named_custom(w := Weights(columns))
        if not penalty.is_ridge:
            penalty.checked(w)
    if not objective.loss.tested:
        objective.loss.verify_expression(objective.rows.take(slice(0, ROWS_VERIFIED)).y)


def freeze(objective: Objective) -> Objective:
    """With the loss, the penalty and the domain as they are now. Itself, if none of them can change."""
    columns = objective.design.columns
    loss, penalty = objective.loss, objective.penalty.frozen(columns)
    if not loss.tested:
        loss = loss.frozen(objective.rows.take(slice(0, ROWS_VERIFIED)).y)
    domain = frozen_domain(objective.domain, columns)
    if loss is objective.loss and penalty is objective.penalty and domain is objective.domain:
        return objective
    return replace(objective, loss=loss, penalty=penalty, domain=domain)


def verify_claims(objective: Objective, point: Array) -> None:
    """Test what the user says of the loss and the penalty, where the certificate was made."""
    loss, rows, columns = objective.loss, objective.rows, objective.design.columns
    if not loss.tested:
        sample = rows.take(np.arange(0, rows.count, 1 + rows.count // ROWS_VERIFIED)).weighted()
        verify_rows_apart(loss, sample.predict(point), sample.y)
        if loss.supplied:
            rows.reduce(lambda block: verify_formulas(loss, block.predict(point), block.y), lambda *_: None)
    objective.penalty.verify_modulus(columns, point[: len(columns)])


class Declaration:
    """New copies of a frozen problem's trees, to be evaluated with one row left out, or none (−1).

    Built-in losses and ridges are solved from their own formulas, with nothing in between. If the problem has
    only those, it has no `penalty` here, and its value is not evaluated.
    """

    def __init__(self, objective: Objective, domain: Domain, limits: list[Limit], without: int) -> None:
        from cvx_expconcave.data.variable import Weights

        self.objective, self.without, self.w = objective, without, Weights(objective.design.columns)
        self.constraints = domain.named_custom(self.w, limits)
        self.penalty = objective.penalty.expression(self.w) if self.has_value(objective) else None
        self.own_variables = own_variables([self.w], self.constraints)

    @staticmethod
    def has_value(objective: Objective) -> bool:
        return not (objective.loss.tested and objective.penalty.is_ridge)

    def evaluator(self, point: Array, own_values: Array) -> "Evaluator":
        """At a point, and at these values of the variables that the constraints bring."""
        from cvx_expconcave.expressions.evaluation import Evaluator

        return Evaluator({self.w.id: point[: self.w.size]} | unpacked(self.own_variables, own_values))

    def excesses(self, evaluator: "Evaluator") -> dict[str, "Excess"]:
        return {name: evaluator.excess(item.constraint) for name, item in self.constraints.items()}

    def losses(self, point: Array) -> Array:
        """Their weighted sum, and the sum of their sizes."""
        loss, rows, without = self.objective.loss, self.objective.rows, self.without

        def predictions(block: Block) -> list[Array]:
            return [np.array([block.predict(point), block.y, block.weight])[:, block.position != without]]

        def summarise(parts: list[Array]) -> Array:
            z, y, weight = np.hstack(parts)
            values = loss.declared_value(z, y) * weight
            return np.array([values.sum(), np.abs(values).sum()])

        if rows.whole is None or rows.count > _ROWS_IN_A_TREE:
            return rows.reduce(lambda block: summarise(predictions(block)))
        return summarise(rows.reduce(predictions))

    def label(self, name: str, entry: int) -> str:
        labels = self.constraints[name].labels if name in self.constraints else None
        return name if labels is None else f"{name}[{labels[entry]}]"
