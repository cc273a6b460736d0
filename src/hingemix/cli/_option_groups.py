"""Gives a command a group of options, which reach it as one dictionary."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

Command = Callable[..., None]


def group_option(panel: str, kind: Any, flag: str, metavar: str | None, help: str) -> Any:
    """The annotation of an option that is None unless the user sets it."""
    details = typer.Option(
        flag, metavar=metavar, help=help, show_default=False, rich_help_panel=panel
    )
    return Annotated[kind | None, details]


def with_option_group(
    group: str, options: dict[str, Any], convert: Callable[[dict], dict] = dict
) -> Callable[[Command], Command]:
    """The command's parameter ``group`` receives the options that were set, after ``convert``."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            values = {name: arguments.pop(name, None) for name in options}
            given = {name: value for name, value in values.items() if value not in (None, [])}
            command(**{group: convert(given)}, **arguments)

        # Typer builds a command from its signature and annotations.
        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [parameter for parameter in own if parameter.name != group] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.items()
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
