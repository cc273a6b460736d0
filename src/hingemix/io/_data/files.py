"""Opens files, compressed or not, and keeps what they claim to hold within memory."""

import bz2
import gzip
import lzma
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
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
