"""The objective F(v) = Σ sᵢ φ(xᵢ·v + oᵢ, yᵢ) + R(w), with offsets o. Nothing here divides by n.

With m the penalty's modulus, a pass gives the smooth part Σ sᵢφ + (m/2)‖w‖², and the region holds the rest:

    gradient = Σ sᵢφ′xᵢ + mw        Hessian = Σ sᵢφ″xᵢxᵢᵀ + mI

Each comes with an allowance for its rounding. A sum's is `sum_rounding` times the sum of its terms' sizes,
which by Cauchy–Schwarz is at most ‖column j‖·‖φ′‖ for entry j of the gradient, in norms weighted by s.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.arrays import EPS, EPS32, Array, frozen, norm
from cvx_expconcave.conic.program import Labelled
from cvx_expconcave.data.design import Design
from cvx_expconcave.data.rows import Block, Rows
from cvx_expconcave.domains import Domain
from cvx_expconcave.losses.base import Loss, Rounded
from cvx_expconcave.penalties import Penalty


class Evaluation(NamedTuple):
    """The smooth part of the objective at a point."""

    value: float
    value_rounding: float
    gradient: Array
    gradient_tail: Array  # what an exact gradient lost when it was rounded
    gradient_rounding: Array  # bounds the error of the gradient with its tail
    stability_radius: float  # the least √sᵢ·`Loss.stability_radius`; NaN if no anchor was given for it


class Hessian(NamedTuple):
    """The Hessian at `anchor`, whose entry (j, k) is right to precision · √(HⱼⱼHₖₖ)."""

    matrix: Array
    anchor: Array
    precision: float

    def plus(self, diagonal: Array | None) -> "Hessian":
        return self if diagonal is None else self._replace(matrix=self.matrix + np.diag(diagonal))


class Model(NamedTuple):
    """The objective in cvxpy's terms. `variables` is w, then the intercept if there is one."""

    variables: list[Any]
    total: Any
    constraints: dict[str, Labelled]


def _combine(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return left[0] + right[0], left[1] + right[1], min(left[2], right[2])


@dataclass(frozen=True)
class Objective:
    """What is minimised, and over what."""

    loss: Loss
    penalty: Penalty
    domain: Domain
    design: Design

    @property
    def rows(self) -> Rows:
        return self.design.rows

    @cached_property
    def ridge(self) -> Array:
        """The penalty's modulus in each entry, which is 0 for the intercept."""
        ridge = np.zeros(self.rows.width)
        ridge[: len(self.design.columns)] = self.penalty.modulus
        return frozen(ridge)

    def with_rows(self, rows: Rows) -> "Objective":
        return replace(self, design=replace(self.design, rows=rows))

    def without(self, position: int) -> "Objective":
        return self.with_rows(self.rows.without(position))

    def evaluate(self, point: Array, anchor: Array | None = None) -> Evaluation:
        """One pass. The stability radius refers to the Hessian at `anchor`."""
        loss = self.loss
        watched = anchor is not None and not loss.parabolic

        def summarise(block: Block) -> tuple[Any, ...]:
            y, weight, radius = block.y, block.weight, np.inf
            with np.errstate(all="ignore"):  # a trial point may overflow, or leave the loss's domain
                z = block.predict(point)
                (values, sizes), (slopes, slope_sizes) = self.rounded((0, 1), block, z)
                if anchor is not None and watched:
                    radii = loss.stability_radius(z if anchor is point else block.predict(anchor), z, y)
                    radius = (radii * np.sqrt(weight)).min(initial=radius)
                total = (weight * values).sum()  # pairwise, since equal terms all round the same way
                sums = np.array([total, weight @ sizes, weight @ slope_sizes**2])
                return sums, block.combination(weight * slopes), float(radius)

        (value, size, squared_slopes), gradient, radius = self.rows.reduce(summarise, _combine)
        radius = radius if watched or loss.parabolic else np.nan
        with np.errstate(all="ignore"):
            terms = self.rows.column_norms * np.sqrt(squared_slopes)
            ridge_gradient = self.ridge * point
            ridge_value = point @ ridge_gradient / 2
            return Evaluation(
                value=value + ridge_value,
                # The second term is the rounding in the predictions, times the slopes.
                value_rounding=self.sum_rounding * (size + ridge_value) + 4 * EPS * (np.abs(point) @ terms),
                gradient=gradient + ridge_gradient,
                gradient_tail=np.zeros(len(point)),
                gradient_rounding=self.sum_rounding * terms + 2 * EPS * np.abs(ridge_gradient),
                stability_radius=radius,
            )

    def rounded(self, orders: tuple[int, ...], block: Block, z: Array) -> list[Rounded]:
        """`Loss.rounded`. Adding an offset rounds z once more, which the next derivative passes on."""
        found = self.loss.rounded(orders, z, block.y)
        if block.offset is None:
            return found
        rates = ((self.loss.slope, self.loss.curvature)[order](z, block.y) for order in orders)
        return [
            Rounded(values, sizes + np.abs(rate * block.offset))
            for (values, sizes), rate in zip(found, rates)
        ]

    @cached_property
    def sum_rounding(self) -> float:
        """The rounding in a sum over the rows, relative to the sum of its terms' sizes.

        It is no worst case. Errors of random sign grow as √n within a block (Higham and Mary, 2019), and
        `data/products.py` keeps those of one sign from growing with n.
        """
        return EPS * (4 + math.sqrt(min(self.rows.count, 1 << 14)) / 8)

    def hessian(self, point: Array, single: bool = False, least_radius: float = 0.0) -> Hessian:
        """One pass. `single` halves the cost; rows of a smaller stability radius than given are left out."""
        dtype = np.float32 if single else np.float64
        matrix = self.rows.reduce(
            lambda block: block.gram(self.row_curvatures(block, point, least_radius), dtype)
        )
        matrix.flat[:: len(point) + 1] += self.ridge
        return Hessian(matrix, point, 4 * EPS32 if single else self.sum_rounding)

    def row_curvatures(self, block: Block, point: Array, least_radius: float = 0.0) -> Array:
        """sᵢφ″ for each row."""
        if self.loss.quadratic:
            return block.weight
        z = block.predict(point)
        with np.errstate(all="ignore"):
            curvatures = block.weight * self.loss.curvature(z, block.y)
            if least_radius:
                curvatures *= (
                    self.loss.stability_radius(z, z, block.y) * np.sqrt(block.weight) >= least_radius
                )
        return curvatures

    def prediction_rounding(self, hessian: Hessian, point: Array) -> float:
        """What rounding in the predictions does to the gradient, in the Hessian's dual norm.

        Errors δᵢ add Σ sᵢφ″δᵢxᵢ, whose dual norm is at most √(Σ sᵢφ″δᵢ²). Each δᵢ is a few roundings of the
        terms xᵢⱼvⱼ, so that is a few roundings of √(Σ Hⱼⱼvⱼ²). The factor √(1 + log d) allows for the sum
        over j, whose errors have random signs.
        """
        return (
            4 * EPS * norm(point * np.sqrt(hessian.matrix.diagonal())) * math.sqrt(1 + math.log(len(point)))
        )

    def model(self, centred: bool = True) -> Model:
        """A fresh cvxpy model. Rows of weight 0 are dropped, since even they would limit a logarithm."""
        variables, block = self.design.variables(), self.rows.take().weighted()
        total = self.penalty.expression(variables[0])
        if len(block):
            z = self.design.expression(block if centred else self.design.centring.restored(block), variables)
            total = block.weight @ self.loss.checked(z, block.y) + total
        return Model(variables, total, self.domain.constraints(variables[0]))
