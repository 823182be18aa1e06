"""A command's result as text, JSON, CSV and a picture."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import typer

from cvx_expconcave.cli.files import replacing
from cvx_expconcave.cli.options import Output
from cvx_expconcave.display import plain

_FORMULA_STARTS = tuple("=+-@＝＋－＠")


@dataclass(frozen=True)
class Outcome:
    sections: Sequence[object]  # their text is safe to print: see `display.plain`
    record: Mapping[str, Any]
    frame: Any
    draw: Callable[[Any], object]  # on a matplotlib figure
    notes: Sequence[str] = ()
    other_frames: Mapping[Path, Any] = field(default_factory=dict)


def deliver(outcome: Outcome, output: Output) -> None:
    frames = {**({output.out: outcome.frame} if output.out else {}), **outcome.other_frames}
    with ExitStack() as drafts:  # no file is replaced until all are written
        for path, frame in frames.items():
            write_csv(
                frame, drafts.enter_context(replacing(path)), "\t" if path.suffix.lower() == ".tsv" else ","
            )
        if output.plot:
            from matplotlib.figure import Figure

            figure = Figure((8, 5), layout="constrained")
            outcome.draw(figure)
            figure.savefig(drafts.enter_context(replacing(output.plot)), dpi=150)
    for note in outcome.notes:
        typer.echo(f"note: {plain(note)}", err=True)
    show(outcome.sections, outcome.record, output.json)


def show(sections: Sequence[object], record: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(strict(record), indent=2, allow_nan=False))
    else:
        typer.echo("\n\n".join(map(str, sections)))


def strict(value: Any) -> Any:
    """A value in JSON's types. JSON has no infinity, so that is the text which number parsers take for it."""
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [strict(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value if isinstance(value, str | int | float | None) else str(value)


def write_csv(frame: Any, path: Path, separator: str = ",") -> None:
    frame = frame.rename(index=_inert, columns=_inert).rename_axis(index=list(map(_inert, frame.index.names)))
    for name in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
        frame[name] = frame[name].astype(object).map(_inert)
    frame.to_csv(path, sep=separator)


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet shows rather than runs."""
    if not isinstance(cell, str):
        return cell
    # A spreadsheet that splits at semicolons starts a new cell after each, whatever the quotes say.
    pieces = plain(cell).split(";")
    return ";".join("'" * piece.lstrip(' "').startswith(_FORMULA_STARTS) + piece for piece in pieces)
