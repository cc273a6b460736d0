"""``hingemix run``: a Python program, unedited, with scikit-learn on our solvers."""

import atexit
import builtins
import pkgutil
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer


def run(
    context: typer.Context,
    program: Annotated[
        str, typer.Argument(metavar="SCRIPT", help="A Python script or, with -m, a module.")
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ARGS]...", help="They go to the program.")
    ] = None,
    is_module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="End with what was sped up, what fell back, and why.")
    ] = False,
) -> None:
    """Run a Python program with scikit-learn's SVMs and mixtures on hingemix's solvers.

    The program needs no change, and its models remain scikit-learn's. Options come before SCRIPT.

    Example: hingemix run --verbose train.py --folds 5
    """
    if not is_module and not Path(program).exists():
        raise ValueError(f"There is no script {program}. For a module, use: hingemix run -m NAME")
    start = _run_module if is_module else _run_script
    context.obj.append(partial(_run_patched, start, [program, *(arguments or ())], verbose))


def _run_patched(start: Callable[[str], None], arguments: list[str], verbose: bool) -> None:
    """End as Python would: with the program's exit code, or with its own traceback."""
    from hingemix._patch import patch_sklearn, summary

    patch_sklearn()
    if verbose:
        # This comes after the program's threads and its own exit functions.
        atexit.register(lambda: print(summary(), file=sys.__stderr__))
    sys.argv = arguments
    try:
        start(arguments[0])
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
    sys.exit(0)


def _run_module(name: str) -> None:
    _search_first(Path.cwd())
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run_script(name: str) -> None:
    path = Path(name).absolute()
    if pkgutil.get_importer(str(path)) is not None:
        # A folder or a zip file, with a __main__.py.
        _search_first(path)
        runpy.run_path(str(path), run_name="__main__")
        return
    _search_first(path.resolve().parent)
    # runpy would take the module away again, while threads and exit functions may still need it.
    module = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(path))
    vars(module).update(__file__=str(path), __loader__=loader, __builtins__=builtins)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))


def _search_first(folder: Path) -> None:
    """Python put the folder of our own command first. The program's takes its place."""
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)
