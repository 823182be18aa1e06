"""The two class labels of a stream, which may not both have appeared yet."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.intake import order_classes, read_classes
from cvx_expconcave.errors import DataError

Signs = dict[Any, float]  # each label seen so far, as −1 or +1


def declared_signs(classes: Any) -> Signs:
    if classes is None:
        return {}
    if np.shape(classes) != (2,) or classes[0] == classes[1]:
        raise DataError(f"classes must be two different labels, not {classes!r}")
    return dict(zip(order_classes(np.asarray(classes, object).tolist()), (-1.0, 1.0)))


def read_signs(y: Any, row_labels: Sequence[Any], known: Signs) -> tuple[Array, Signs]:
    """The labels as −1 and +1, with the sides that `ERM` would give them, and all the labels seen."""
    labels = np.ravel(y)
    lone = labels[:1].tolist()
    if labels.shape == (len(row_labels),) and _all_equal(labels):
        found = lone
    else:
        found = list(read_classes(y, row_labels)[1])
    seen = list(dict.fromkeys([*known, *found]))
    if len(seen) > 2:
        raise DataError(f"y must have two classes, but has {len(seen)}: {', '.join(map(repr, seen))}")
    if len(seen) == 1 and seen[0] not in (-1, 0, 1):
        raise DataError(f"only the class {seen[0]!r} has appeared; give the learner both as classes=(a, b)")
    positive = order_classes(seen)[1]
    signs = {label: 1.0 if label == positive else -1.0 for label in seen}
    for label, sign in known.items():
        if signs[label] != sign:
            raise DataError(
                f"the class {label!r} was taken as {sign:+.0f} before the other appeared; "
                f"give the learner classes={tuple(seen)!r}"
            )
    return np.where(labels == positive, 1.0, -1.0), signs


def _all_equal(labels: Array) -> bool:
    """Whether there is one label, which is not a missing value."""
    try:
        return (
            labels[0] is not None and labels[0] not in (np.inf, -np.inf) and bool((labels == labels[0]).all())
        )
    except TypeError:  # pandas.NA
        return False
