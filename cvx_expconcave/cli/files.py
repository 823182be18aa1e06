"""Reading a user's text file, and replacing one whole."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cvx_expconcave.cli.options import Output
from cvx_expconcave.errors import DataError

_PICTURES = (".png", ".svg", ".pdf")


def read_text(path: Path, encoding: str = "utf-8-sig", advice: str = "save it as UTF-8") -> str:
    try:
        return path.read_text(encoding)
    except (UnicodeError, LookupError) as error:
        raise DataError(f"cannot read {path} as text ({error}); {advice}") from None


def check_destinations(
    output: Output, inputs: Iterable[str | Path | None], table: Path | None = None, folder: Path | None = None
) -> None:
    """Refuse before the work is done, rather than after. `table` and `folder` are further outputs."""
    if output.plot and output.plot.suffix.lower() not in _PICTURES:
        raise DataError(f"--plot needs a name that ends in {', '.join(_PICTURES)}, not {output.plot}")
    for path in filter(None, (output.out, table)):
        if path.suffix.lower() in (".xlsx", ".parquet", ".json", *_PICTURES):
            raise DataError(f"tables are written as CSV, so {path} would be misnamed")
    taken = {Path(path).resolve() for path in inputs if path}
    for path in filter(None, (output.out, output.plot, table, folder)):
        if path.is_dir():
            raise DataError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir():
            raise DataError(f"cannot write {path}: there is no folder {path.parent}")
        if path.resolve() in taken:
            raise DataError(f"cannot write {path}: it is already an input or an output of this command")
        taken.add(path.resolve())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the block ends without an error."""
    if path.exists() and not path.is_file():  # a pipe or a device must stay one
        yield path
        return
    path = path.resolve()
    draft = path.with_name(f".{os.urandom(6).hex()}{path.suffix}")
    try:
        draft.touch(path.stat().st_mode if path.exists() else 0o666, exist_ok=False)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)
