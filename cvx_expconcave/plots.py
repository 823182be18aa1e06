"""What every `.plot()` shares. Each result draws itself, on a given `ax` or a new one."""

from typing import Any

from cvx_expconcave.display import plain


def axes(ax: Any = None, size: tuple[float, float] = (7.0, 4.2)) -> Any:
    """The given matplotlib axes, or those of a new figure."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    return ax


def literal(label: object) -> str:
    """A user's label as plain text: matplotlib reads $…$ as mathematics, and hides a leading underscore."""
    text = plain(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
