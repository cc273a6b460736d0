"""The ``hingemix`` command: its subcommands, ``--version``, and mistakes without tracebacks."""

import atexit
import gc
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated

import typer

import hingemix
from hingemix._compute.native import level
from hingemix.cli._bias_variance import bias_variance
from hingemix.cli._cluster import cluster
from hingemix.cli._export import export
from hingemix.cli._fit import fit
from hingemix.cli._lagrange import lagrange
from hingemix.cli._output import any_encoding
from hingemix.cli._predict import predict
from hingemix.cli._run import run
from hingemix.cli._show import show
from hingemix.cli._study import study

_YOUNG_COLLECTIONS_PER_FULL = 1000

app = typer.Typer(
    help="Fast, certified support vector machines, Gaussian mixtures and bagging.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

for command in (study, fit, predict, show, export, cluster, bias_variance):
    app.command()(command)
# A formula may start with a minus sign.
app.command(context_settings={"ignore_unknown_options": True})(lagrange)
# Whatever follows the script is its own.
app.command(context_settings={"allow_interspersed_args": False})(run)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"hingemix {hingemix.__version__} ({level()})")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            help="Show the version and the instruction set in use.",
        ),
    ] = False,
) -> None:
    pass


def _show_warning(shown: set[str], message: Warning | str, *_: object, **__: object) -> None:
    """Once each, though a command may fit hundreds of models that all say the same."""
    if str(message) not in shown:
        shown.add(str(message))
        typer.echo(f"Warning: {message}", err=True)


@contextmanager
def _own_messages() -> Iterator[None]:
    """Warnings and mistakes take one line each, and any character can be printed."""
    excepthook = sys.excepthook
    with any_encoding(), warnings.catch_warnings():
        warnings.showwarning = partial(_show_warning, set())
        try:
            yield
        except (ValueError, OSError, ImportError, MemoryError) as error:
            typer.echo(f"Error: {str(error) or type(error).__name__}", err=True)
            sys.exit(1)
    # Typer has put its own in place.
    sys.excepthook = excepthook


@contextmanager
def _few_full_collections() -> Iterator[None]:
    """Searching the imported libraries for garbage takes a fifth of a short command's time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], _YOUNG_COLLECTIONS_PER_FULL)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line and exit."""
    # `run` leaves its program here, to start once Python's own ways of reporting are back.
    programs: list[Callable[[], None]] = []
    with _own_messages(), _few_full_collections():
        try:
            app(arguments, prog_name="hingemix", obj=programs)
        except SystemExit:
            if not programs:
                # Our files are closed, so Python need not search for garbage when it exits.
                atexit.register(gc.freeze)
                raise
    programs[0]()
