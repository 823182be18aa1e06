"""Options in groups, so that several commands can share them."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any

import typer


def grouped(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show Typer the fields of each parameter that is a dataclass, and hand the command the dataclass."""
    own = inspect.signature(command).parameters
    groups = {
        name: p.annotation
        for name, p in own.items()
        if isinstance(p.annotation, type) and is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [p for name in own for p in fields.get(name, {name: own[name]}).values()]

    @wraps(command)
    def run(**values: Any) -> Any:
        built = {
            name: group(**{key: values.pop(key) for key in fields[name]}) for name, group in groups.items()
        }
        return command(**built, **values)

    run.__annotations__ = {p.name: p.annotation for p in flat}
    vars(run)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    return run


def option(panel: str, flags: str, metavar: str | None, help: str, **settings: Any) -> Any:
    return typer.Option(*flags.split(), metavar=metavar, help=help, rich_help_panel=panel, **settings)
