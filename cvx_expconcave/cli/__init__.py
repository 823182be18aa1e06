"""The `cvx-expconcave` command."""

import io
import sys

from cvx_expconcave.cli.app import app


def main() -> None:
    """Run the command on this process's arguments, and exit with its code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a narrow encoding must not lose the whole result
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="cvx-expconcave")


__all__ = ["app", "main"]
