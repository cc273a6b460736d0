"""Opens a file as bytes, as lines of text, or for DuckDB. It may be compressed."""

import bz2
import gzip
import lzma
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from hingemix._compute.memory import TooLargeError, check_size
from hingemix.io._data.request import option

CHUNK_BYTES = 1 << 20
_LONGEST_LINE = 1 << 26
_DECOMPRESSORS: dict[tuple[bytes, ...], Any] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\x00",): lzma.open,
}
# DuckDB takes a file name for a pattern and a backslash for a folder's end, and needs UTF-8.
_UNUSABLE_IN_NAMES = re.compile(r"[*?[\\\ud800-\udfff]")
_DUCKDB_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


@contextmanager
def damaged_if_it_fails(kind: str) -> Iterator[None]:
    """Parsers fail on damaged bytes with exceptions of every type; users get one."""
    try:
        yield
    except TooLargeError:
        raise
    except MemoryError:
        raise ValueError(f"This {kind} claims to hold more data than fits in memory.") from None
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(f"This {kind} is truncated or damaged ({cause}).") from error


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's contents, decompressed if it is compressed."""
    with path.open("rb") as raw:
        start = raw.peek(8)
        openers = [opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)]
        if not openers:
            yield raw
            return
        try:
            with openers[0](raw) as stream:
                yield stream
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            # gzip and bz2 report bad data as an OSError without a number.
            if getattr(error, "errno", None):
                raise
            raise ValueError(f"The compressed data is truncated or damaged ({error}).") from error


@contextmanager
def scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hingemix-") as folder:
        yield Path(folder, "data")


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A plain file with these contents: ``path`` itself, unless it is compressed or a pipe."""
    if path.is_file():
        with path.open("rb") as raw:
            start = raw.read(8)
        if not any(start.startswith(magic) for magic in _DECOMPRESSORS):
            yield path
            return
    with scratch_file() as copy:
        with open_bytes(path) as stream, copy.open("wb") as out:
            while chunk := stream.read(CHUNK_BYTES):
                out.write(chunk)
                check_size(out.tell(), "The file unpacks to too much data")
        yield copy


def text_lines(path: Path, encoding: str | None, longest: int = _LONGEST_LINE) -> Iterator[str]:
    """The lines of a plain file, each ending in a line feed whatever the file uses."""
    advice = (
        f"If it is text, give its encoding, such as cp1252 or utf-16, with {option('encoding')}."
    )
    try:
        with path.open(encoding=encoding or "utf-8") as stream:
            while line := stream.readline(longest + 1):
                if len(line) > longest:
                    raise ValueError(f"A line is longer than the limit of {longest:,} characters.")
                if "\0" in line:
                    raise ValueError(f"The file holds NUL bytes, which no table does. {advice}")
                # Files that were joined have a byte-order mark at the start of each part.
                yield line.removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"{option('encoding')} names no known encoding: {encoding!r}.") from None
    except UnicodeError:
        raise ValueError(f"The file is not {encoding or 'UTF-8'} text. {advice}") from None


def is_read_from_a_copy(path: Path) -> bool:
    """A file whose name DuckDB cannot take gets a link, but Windows lets few users make one."""
    return os.name == "nt" and bool(_UNUSABLE_IN_NAMES.search(path.resolve().as_posix()))


@contextmanager
def connect(path: Path, threads: int | None = None) -> Iterator[tuple[Any, str]]:
    """A DuckDB connection that can read only ``path``, and the name under which it can.

    Queries call columns c0, c1, ..., so none of the user's text is ever part of one.
    """
    import duckdb

    with ExitStack() as stack:
        path = path.resolve()
        if _UNUSABLE_IN_NAMES.search(path.as_posix()):
            alias = stack.enter_context(scratch_file())
            if is_read_from_a_copy(path):
                shutil.copyfile(path, alias)
            else:
                alias.symlink_to(path)
            path = alias
        name = path.as_posix()
        settings = {} if threads is None else {"threads": threads}
        connection = stack.enter_context(duckdb.connect(config=_DUCKDB_SETTINGS | settings))
        connection.execute("SET enable_progress_bar = false")
        connection.execute("SET allowed_paths = ?", [[name]])
        connection.execute("SET enable_external_access = false")
        connection.execute("SET lock_configuration = true")
        yield connection, name


def fetch(
    connection: Any, selected: dict[int, str], source: str, parameters: Any
) -> dict[int, Any]:
    """The value of each expression in ``selected``, as arrays that are masked where NULL."""
    if not selected:
        return {}
    columns = ", ".join(f"{expression} AS r{j}" for j, expression in selected.items())
    found = connection.execute(f"SELECT {columns} FROM {source}", parameters).fetchnumpy()
    return {j: found[f"r{j}"] for j in selected}
