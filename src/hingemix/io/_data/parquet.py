"""Reads a Parquet file, or a folder of them: whole, or a block of rows at a time."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.memory import check_size
from hingemix._compute.stored import StoredArray, rows_per_block
from hingemix.io._data.booleans import are_booleans, booleans_as_numbers
from hingemix.io._data.dataset import Dataset, Split, as_targets
from hingemix.io._data.files import connect, damaged_if_it_fails, fetch, is_read_from_a_copy
from hingemix.io._data.request import Request, option
from hingemix.io._data.table import (
    Kinds,
    Table,
    default_name,
    from_table,
    is_missing,
    without_missing,
)

_SUFFIXES = (".parquet", ".parq", ".pq")
# When streaming, the columns' roles are chosen from this many values at each end of the data.
_SAMPLE_VALUES = 1 << 19
_SOURCE = "read_parquet(?, hive_partitioning = false)"
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\)")
_NESTED = re.compile(r".*\]|(STRUCT|MAP|UNION)\(.*|BLOB", re.DOTALL)
_KEPT_NARROW = {"UTINYINT": "UTINYINT", "FLOAT": "FLOAT"}


class _Schema(NamedTuple):
    names: list[str]
    types: list[str]
    index_names: list[str]

    def table(self, load: Any, locate: Any) -> Table:
        booleans = {j for j, stored in enumerate(self.types) if stored == "BOOLEAN"}
        return Table(self.names, True, load, locate, (), self.index_names, booleans)


@dataclass(frozen=True)
class _Part:
    """One file, and the number that its first row has among all."""

    path: Path
    first: int
    n_rows: int


@dataclass(frozen=True)
class _Files:
    """Holds no connection, so threads and other processes can read at the same time."""

    parts: list[_Part]
    schema: _Schema
    threads: int | None
    missing: Sequence[str]

    def load(self, kinds: Kinds, rows: slice) -> dict[int, NDArray]:
        pieces = []
        for part in self.parts[bisect_right(self.parts, rows.start, key=lambda p: p.first) - 1 :]:
            if part.first >= rows.stop:
                break
            own = slice(max(0, rows.start - part.first), rows.stop - part.first)
            is_whole = own.start == 0 and own.stop >= part.n_rows
            with connect(part.path, self.threads) as (connection, name):
                pieces.append(
                    _load_columns(connection, name, self.schema, kinds, None if is_whole else own)
                )
        columns = pieces[0]
        if len(pieces) > 1:
            columns = {j: np.concatenate([piece[j] for piece in pieces]) for j in kinds}
        for j in (j for j in kinds if self.schema.types[j] != "BOOLEAN"):
            columns[j] = without_missing(columns[j], self.missing)
        numbers = (j for j, kind in kinds.items() if kind == "number")
        return columns | {j: _as_numbers(self.schema.names[j], columns[j]) for j in numbers}

    def numbers(self, columns: list[int], rows: slice) -> NDArray:
        found = self.load(dict.fromkeys(columns, "number"), rows)
        if not columns:
            return np.empty((rows.stop - rows.start, 0))
        return np.ascontiguousarray(np.array([found.pop(j) for j in columns]).T)

    def text(self, column: int, rows: slice) -> NDArray:
        return self.load({column: "text"}, rows)[column]

    def labels(self, column: int, kind: str, rows: slice) -> NDArray:
        values, source = self.load({column: kind}, rows)[column], self.schema.names[column]
        if len(gaps := np.flatnonzero(is_missing(values))):
            raise ValueError(
                f"Column {source!r} lacks its label in row {rows.start + gaps[0] + 1:,}. Fill or "
                "remove such rows."
            )
        return as_targets(values, f"Column {source!r}")


def parquet_files(folder: Path) -> list[Path]:
    """In the order in which Dask and Spark number them: part.2 comes before part.10."""

    def natural_order(path: Path) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]+)", path.name)
        return [int(part) if k % 2 else part for k, part in enumerate(parts)], path.name

    paths = [path for path in folder.iterdir() if not path.name.startswith((".", "_"))]
    for path in paths:
        if "=" in path.name and path.is_dir() and any(path.rglob("*.parquet")):
            raise ValueError(
                f"The folder is partitioned by the column {path.name.partition('=')[0]!r}, which "
                "its files therefore lack. Write it again without partitioning."
            )
    return sorted((path for path in paths if path.suffix.lower() in _SUFFIXES), key=natural_order)


def read_parquet(path: Path, request: Request) -> Dataset:
    files, groups = _open(path, request, is_streamed=False)
    n_rows, schema = sum(map(sum, groups)), files.schema

    def load(kinds: Kinds, notes: list[str]) -> dict[int, NDArray]:
        check_size(n_rows * len(kinds), f"The file claims {n_rows:,} rows")
        return files.load(kinds, slice(0, n_rows))

    def locate(row: int) -> str:
        return f"row {row + 1:,}"

    return from_table(schema.table(load, locate), request)


def stream_parquet(path: Path, request: Request) -> Dataset:
    files, groups = _open(path, request, is_streamed=True)
    n_rows, names = sum(map(sum, groups)), files.schema.names
    sample = from_table(_sample(files, n_rows), request)
    position = {name or default_name(j): j for j, name in enumerate(names)}
    columns = [position[name] for name in sample.feature_names or ()]
    X, y, text = sample.train.X, sample.train.y, sample.train.text
    length = rows_per_block((n_rows, X.shape[1] + 8 * len(text)), X.itemsize)
    ends = accumulate((size for each in groups for size in _block_sizes(each, length)), initial=0)
    stored = partial(StoredArray, spans=[slice(*pair) for pair in pairwise(ends)])

    def stored_text(names: Iterable[str]) -> dict[str, StoredArray]:
        return {
            name: stored(partial(files.text, position[name]), (n_rows,), np.dtype(object))
            for name in names
        }

    split = {
        "X": stored(partial(files.numbers, columns), (n_rows, len(columns)), X.dtype),
        "text": stored_text(text),
        "kept": stored_text(sample.train.kept),
    }
    if y is not None:
        kind, dtype = ("text", np.dtype(str)) if y.dtype.kind == "U" else ("number", y.dtype)
        read = partial(files.labels, position[str(sample.target_name)], kind)
        split["y"] = stored(read, (n_rows,), dtype)
    return replace(sample, train=Split(**split, _names=sample.feature_names))  # type: ignore[arg-type]


def _open(source: Path, request: Request, *, is_streamed: bool) -> tuple[_Files, list[list[int]]]:
    """The files that have rows, and the lengths of each one's row groups."""
    paths = parquet_files(source) if source.is_dir() else [source]
    parts, groups, schemas, first = [], [], [], 0
    for path in paths:
        if is_streamed and is_read_from_a_copy(path):
            raise ValueError("On Windows, a path that holds [ cannot be streamed. Rename it.")
        with connect(path, threads=1) as (connection, name):
            schemas.append(_describe(connection, name))
            lengths = _row_groups(connection, name)
        if (schemas[-1].names, schemas[-1].types) != (schemas[0].names, schemas[0].types):
            raise ValueError(f"{path.name} and {paths[0].name} differ in their columns or types.")
        if n_rows := sum(lengths):
            parts.append(_Part(path.resolve(), first, n_rows))
            groups.append(lengths)
            first += n_rows
    if not parts:
        raise ValueError("The table has no rows of data.")
    return _Files(parts, schemas[0], 1 if is_streamed else None, request.missing_words), groups


def _sample(files: _Files, n_rows: int) -> Table:
    """The first and the last rows, which differ in class even if the rows are sorted."""
    count = min((n_rows + 1) // 2, max(500, _SAMPLE_VALUES // len(files.schema.names)))
    ends = [slice(0, count), slice(max(count, n_rows - count), n_rows)][: min(2, n_rows)]

    def load(kinds: Kinds, notes: list[str]) -> dict[int, NDArray]:
        pieces = [files.load(kinds, rows) for rows in ends]
        columns = {j: np.concatenate([piece[j] for piece in pieces]) for j in kinds}
        for column in columns.values():
            # A column that is empty at both ends may have values between them.
            if 2 * count < n_rows and is_missing(column).all():
                column[:] = "" if column.dtype == object else 0
        return columns

    def locate(row: int) -> str:
        return f"row {row + 1 + (0 if row < count else ends[-1].start - count):,}"

    return files.schema.table(load, locate)


def _block_sizes(groups: list[int], length: int) -> list[int]:
    """Join small row groups and cut large ones evenly, so that few are decoded twice."""
    joined = [0]
    for size in groups:
        if joined[-1] and joined[-1] + size > length:
            joined.append(0)
        joined[-1] += size
    counts = [(size, -(-size // (3 * length // 2 + 1))) for size in joined]
    return [(size + i) // count for size, count in counts for i in range(count)]


def _describe(connection: Any, name: str) -> _Schema:
    with damaged_if_it_fails("Parquet file"):
        schema = connection.execute(f"DESCRIBE SELECT * FROM {_SOURCE}", [name]).fetchall()
        stored = connection.execute("SELECT name FROM parquet_schema(?)", [name]).fetchall()
        index_names = _index_names(connection, name)
    # DuckDB renames columns that differ only in case. A flat schema has the true names.
    names = [row[0] for row in (stored[1:] if len(stored) == len(schema) + 1 else schema)]
    return _Schema(names, [row[1] for row in schema], index_names)


def _index_names(connection: Any, name: str) -> list[str]:
    """The columns that pandas or Dask wrote for a frame's index. A plain range has none."""
    query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
    found = connection.execute(query, [name]).fetchone()
    index = json.loads(found[0]).get("index_columns", []) if found else []
    return [column for column in index if isinstance(column, str)]


def _row_groups(connection: Any, name: str) -> list[int]:
    """The number of rows in each."""
    query = (
        "SELECT row_group_num_rows FROM parquet_metadata(?) WHERE column_id = 0 "
        "ORDER BY row_group_id"
    )
    with damaged_if_it_fails("Parquet file"):
        return [length for (length,) in connection.execute(query, [name]).fetchall()]


def _load_columns(
    connection: Any, name: str, schema: _Schema, kinds: Kinds, rows: slice | None = None
) -> dict[int, NDArray]:
    from duckdb import OutOfMemoryException

    names, types, _ = schema
    selected = {j: _expression(j, names[j], types[j], kind) for j, kind in kinds.items()}
    source = f"{_SOURCE} AS t({', '.join(f'c{j}' for j in range(len(names)))})"
    if rows is not None:
        source += f" WHERE file_row_number >= {rows.start:d} AND file_row_number < {rows.stop:d}"
    with damaged_if_it_fails("Parquet file"), suppress(MemoryError, OutOfMemoryException):
        found = fetch(connection, selected, source, [name])
        return {j: _unmask(column) for j, column in found.items()}
    raise ValueError("Reading these rows of the Parquet file takes more memory than is left.")


def _as_numbers(name: str, column: NDArray) -> NDArray:
    if column.dtype != object:
        return column
    if not (are_booleans(column) or is_missing(column).all()):
        raise ValueError(f"Column {name!r} should hold numbers, but its type is VARCHAR.")
    return booleans_as_numbers(column)


def _expression(j: int, name: str, stored: str, kind: str | None) -> str:
    if _NESTED.fullmatch(stored):
        raise ValueError(
            f"Column {name!r} holds lists, records or raw bytes, not numbers or text. "
            f"Leave it out with {option('ignore')}."
        )
    if kind != "text" and _NUMERIC.fullmatch(stored):
        return f"CAST(c{j} AS {_KEPT_NARROW.get(stored, 'DOUBLE')})"
    if kind == "number" and stored == "VARCHAR":
        # Other text is refused once it has been read, since it may be booleans.
        return f"c{j}"
    if kind == "number":
        raise ValueError(f"Column {name!r} should hold numbers, but its type is {stored}.")
    if stored == "BOOLEAN":
        return f"CASE WHEN c{j} THEN 'True' WHEN NOT c{j} THEN 'False' END"
    if stored == "TIMESTAMP WITH TIME ZONE":
        # DuckDB would write it in this machine's time zone.
        return f"CAST(make_timestamp(epoch_us(c{j})) AS VARCHAR) || '+00'"
    return f"CAST(c{j} AS VARCHAR)"


def _unmask(column: Any) -> NDArray:
    values, absent = np.ma.getdata(column), np.ma.getmaskarray(column)
    if not absent.any():
        return values
    values = values.astype(np.float32 if values.dtype == np.uint8 else values.dtype)
    values[absent] = None if values.dtype == object else np.nan
    return values
