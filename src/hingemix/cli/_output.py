"""How commands print: results on stdout, as tables or as JSON, and notes on stderr."""

import codecs
import io
import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from hingemix.io import check_folder

JsonOption = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
_ASCII_SYMBOLS = {"²": "^2", "×": "x", "−": "-", "–": "-", "…": "...", "∂": "d", "±": "+-"}
_ASCII_SYMBOLS |= {"≤": "<=", "≥": ">=", "λ": "lambda"}


@contextmanager
def any_encoding() -> Iterator[None]:
    """Spell out the characters that stdout or stderr lacks. Windows gives pipes a code page."""
    codecs.register_error("hingemix.spell", _spell)
    streams = [one for one in (sys.stdout, sys.stderr) if isinstance(one, io.TextIOWrapper)]
    handlers = {stream: stream.errors for stream in streams}
    for stream in streams:
        stream.reconfigure(errors="hingemix.spell")
    yield
    # Only `run` gets here. Other commands exit, and may still have an error to print.
    for stream, errors in handlers.items():
        stream.reconfigure(errors=errors)


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    if greek := re.fullmatch(r"GREEK SMALL LETTER (\w+)", unicodedata.name(character, "")):
        spelling = greek[1].lower()
    else:
        spelling = character.encode("ascii", "backslashreplace").decode()
    return _ASCII_SYMBOLS.get(character, spelling), error.start + 1


def print_csv(pieces: Iterable[str]) -> None:
    """CSV is UTF-8 on standard output as in a file, so that no label is changed."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    sys.stdout.writelines(pieces)


def display_name(path: Path) -> str:
    """A file's name as valid text, even if its bytes are in another encoding."""
    return os.fsencode(path.absolute().name).decode(errors="replace")


def to_json(results: Any) -> str:
    """Strict JSON, with NumPy's arrays and scalars as lists and numbers. NaN is refused."""
    return json.dumps(results, indent=2, allow_nan=False, default=lambda value: value.tolist())


def print_json(results: Any) -> None:
    typer.echo(to_json(results))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(f"Note: {note}", err=True)


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    marked_row: int | None = None,
    text_columns: int = 1,
) -> None:
    """The first ``text_columns`` are set flush left, the rest flush right. Cells stay text."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, title in enumerate(header):
        table.add_column(
            title, justify="left" if position < text_columns else "right", overflow="fold"
        )
    for position, row in enumerate(rows):
        table.add_row(*row, style="bold" if position == marked_row else None)
    Console(markup=False, emoji=False, highlight=False).print(table)


def print_facts(facts: Sequence[tuple[str, str]]) -> None:
    """One line for each (label, value), with the values in line."""
    width = max(len(label) for label, _ in facts)
    for label, value in facts:
        typer.echo(f"{label:<{width}}  {value}")


def check_output(path: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse, before long work, a file that cannot be written or that the command reads."""
    if path.is_dir():
        raise ValueError(f"--out takes a file, and {path} is a folder.")
    if path.is_char_device() or path.is_fifo():
        return
    if path.exists() and any(one and one.exists() and path.samefile(one) for one in inputs):
        raise ValueError(f"--out would overwrite {path}, which this command reads.")
    check_folder(path.parent)
