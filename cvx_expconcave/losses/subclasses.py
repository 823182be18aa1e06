"""Losses that users write as classes. Only the expression is trusted, whatever else they override."""

from typing import Any

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.intake import Table
from cvx_expconcave.data.labels import unknown_name
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses.base import FORMULAS, Loss
from cvx_expconcave.losses.closed_form import ClosedFormLoss
from cvx_expconcave.losses.custom import CustomLoss
from cvx_expconcave.losses.links import LINKS

_TARGETS = "numbers", "classes", "none", "optional"
_DECLARED = {"expression", "targets", "link", "validate"}  # no bound rests on a claim in these


class Rederived(CustomLoss):
    """A subclass's expression, without the shortcuts that it states or inherits."""

    def __init__(self, source: Loss, own: set[str]) -> None:
        super().__init__(source.expression, link=source.link if "link" in own else None)
        self.source, self._formulas = (
            source,
            {name: getattr(source, name) for name in FORMULAS if name in own},
        )
        vars(self).update(targets=source.targets, _own=own)

    def __repr__(self) -> str:
        return repr(self.source)

    def _snapshot(self) -> Loss:
        return Rederived(self.source._snapshot(), vars(self)["_own"])

    def validate(self, table: Table, y: Array) -> None:
        self.source.validate(table, y)


def as_loss(loss: Any) -> Loss:
    """The loss that a user passed, stripped of any shortcut that the library's tests do not cover."""
    if isinstance(loss, type) and issubclass(loss, Loss):
        raise DataError(f"expected a loss, not its class: write {loss.__name__}()")
    if not isinstance(loss, Loss):
        raise DataError(f"expected a loss such as Logistic() or CustomLoss(function), not {loss!r}")
    if loss.targets not in _TARGETS:
        raise unknown_name("kind of targets", loss.targets, _TARGETS)
    if loss.link is not None and loss.link not in tuple(LINKS):
        raise unknown_name("link", loss.link, tuple(LINKS))
    kind = type(loss)
    parent = next(base for base in kind.__mro__ if base.__module__.startswith(str(__package__)))
    if kind is parent:
        return loss
    own = {
        name
        for name in dir(Loss)
        if not name.startswith(("__", "_abc"))
        and (name in vars(loss) or getattr(kind, name) is not getattr(parent, name))
    }
    # A tested loss keeps its trace, but a subclass may change what the expression reads.
    inherits_formulas = isinstance(loss, ClosedFormLoss) and "expression" not in own
    if own <= _DECLARED and (inherits_formulas or not loss.tested):
        return loss
    if "expression" not in own and (changed := sorted(own & {*FORMULAS})):
        raise DataError(
            f"{kind.__name__} changes the loss's {' and '.join(changed)} but not its expression, "
            "on which every bound rests; give that, and the formulas are derived from it"
        )
    return Rederived(loss, own if "expression" in own else own | {"link"})
