"""Plots of wealth, drawdown and weights."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cvx_expconcave.plots import literal

_COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9")  # grey is kept for the other assets


def _times(index: pd.Index) -> Any:
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    return index if index.dtype.kind in "Miuf" else np.arange(len(index))


def _finish(ax: Any, index: pd.Index, label: str) -> Any:
    from matplotlib.dates import ConciseDateFormatter

    if _times(index).dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    else:
        ax.set_xlabel("period")
    ax.set_ylabel(label)
    ax.margins(x=0)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    return ax


def _lines(ax: Any, frame: pd.DataFrame, hindsight: Mapping[Hashable, bool]) -> None:
    """`hindsight` lists every strategy, so each keeps its colour from one plot to the next."""
    for name, values in frame.items():
        style, note = ("--", " (hindsight)") if hindsight[name] else ("-", "")
        style += f"C{list(hindsight).index(name) % 10}"
        ax.plot(_times(frame.index), values.to_numpy(), style, linewidth=1.1, label=literal(name) + note)
    ax.grid(alpha=0.25)


def draw_wealth(ax: Any, wealth: pd.DataFrame, hindsight: Mapping[Hashable, bool]) -> Any:
    from matplotlib.ticker import LogFormatter, StrMethodFormatter

    class Plain(LogFormatter):
        """Labels the ticks that matplotlib would, as ordinary numbers."""

        def __call__(self, x: float, pos: int | None = None) -> str:
            return f"{x:g}" if super().__call__(x, pos) else ""

    _lines(ax, wealth, hindsight)
    ax.axhline(1, color="0.5", linewidth=0.6)
    ax.set_yscale("log")
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.yaxis.set_minor_formatter(Plain(minor_thresholds=(2, 0.7)))
    return _finish(ax, wealth.index, "wealth")


def draw_drawdown(ax: Any, drawdown: pd.DataFrame, hindsight: Mapping[Hashable, bool]) -> Any:
    from matplotlib.ticker import PercentFormatter

    _lines(ax, -drawdown, hindsight)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return _finish(ax, drawdown.index, "drawdown")


def draw_weights(ax: Any, weights: pd.DataFrame, name: Hashable) -> Any:
    """Long positions stack upwards and short ones downwards. The smaller ones are drawn as one."""
    from matplotlib.ticker import PercentFormatter

    values, times = weights.to_numpy().T, _times(weights.index)
    sizes = np.abs(values).mean(axis=1)
    named, others = np.split(np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)], [len(_COLOURS)])
    labels = [literal(weights.columns[j]) for j in named] + [f"{len(others)} others"]
    colours = [*_COLOURS[: len(named)], "0.8"]
    for side, legend in ((np.maximum(values, 0), labels), (np.minimum(values, 0), [])):
        layers = [*side[named], *[side[others].sum(axis=0)] * bool(len(others))]
        if side.any():
            ax.stackplot(times, layers, labels=legend, colors=colours, step="pre", linewidth=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.margins(y=0)
    return _finish(ax, weights.index, f"weights of {literal(name)}")
