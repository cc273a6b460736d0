"""The options that say how to read a data file, declared once for every command.

::

    @with_data_options()
    def study(data: DataPath, reading: dict[str, Any], seed: int = 0) -> None:
        dataset = read_data(data, **reading)
        print_notes(dataset.notes)
"""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from hingemix.cli._option_groups import Command, group_option, with_option_group

DataPath = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        show_default=False,
        help="A MATLAB, NumPy, LIBSVM, CSV or Parquet file, a folder of IDX or Parquet "
        "files, or 'digits'.",
    ),
]


_option = partial(group_option, "Reading the data")
_OPTIONS = {
    "target": _option(str, "--target", "NAME", "The column or variable that holds the labels."),
    "no_target": _option(bool, "--no-target", None, "Read no labels."),
    "features": _option(
        list[str],
        "--features",
        "NAMES",
        "The columns to use, separated by commas, or the variable that holds the samples.",
    ),
    "ignore": _option(list[str], "--ignore", "NAMES", "Columns or variables to leave out."),
    "text": _option(
        list[str], "--text", "NAMES", "Columns to keep as text, even if they look like numbers."
    ),
    "test": _option(Path, "--test", "FILE", "A second file, with the test samples."),
    "samples_in": _option(
        str, "--samples-in", "rows|columns", "Which way the samples lie in an array."
    ),
    "separator": _option(
        str, "--separator", "CHAR", "What separates cells: a character, 'tab' or 'space'."
    ),
    "decimal": _option(str, "--decimal", "CHAR", "The decimal mark: '.' or ','."),
    "encoding": _option(str, "--encoding", "NAME", "The text's encoding, if it is not UTF-8."),
    "header": _option(
        bool, "--header/--no-header", None, "Whether the first row names the columns."
    ),
    "skip_rows": _option(int, "--skip-rows", "N", "How many lines stand above the table."),
    "missing": _option(
        list[str], "--missing", "TEXT", "A cell value that means 'missing'. May be repeated."
    ),
    "first_index": _option(
        int, "--first-index", "0|1", "The index of the first feature in LIBSVM text."
    ),
}


def with_data_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command the data options, apart from those named in ``without``.

    The command's parameter ``reading`` receives those that the user set, as keywords for
    ``read_data`` or ``read_for_model``.
    """
    options = {name: kind for name, kind in _OPTIONS.items() if name not in without}
    return with_option_group("reading", options, _keywords)


def _keywords(given: dict[str, Any]) -> dict[str, Any]:
    if given.pop("no_target", None):
        if given.get("target") is not None:
            raise ValueError("Give --target or --no-target, not both.")
        given["target"] = False
    return given
