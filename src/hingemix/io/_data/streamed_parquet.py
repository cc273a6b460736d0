"""Opens a Parquet file, or a folder of them, as arrays that are read a block at a time."""

import glob
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.stored import StoredArray, rows_per_block
from hingemix.io._data.database import connect
from hingemix.io._data.dataset import Dataset, Split, as_targets
from hingemix.io._data.parquet import Schema, describe, load_columns, row_groups
from hingemix.io._data.request import Request
from hingemix.io._data.table import Kinds, Table, default_name, from_table
from hingemix.io._data.target import absent

# The columns' roles are chosen from this many values at each end of the data.
_SAMPLE_VALUES = 1 << 19


@dataclass(frozen=True)
class _Part:
    """One file, and the number that its first row has among all."""

    path: Path
    first: int


@dataclass(frozen=True)
class _Files:
    """Holds no connection, so threads and other processes can read at the same time."""

    parts: list[_Part]
    schema: Schema

    def load(self, kinds: Kinds, rows: slice) -> dict[int, NDArray]:
        pieces = []
        for part in self.parts[bisect_right(self.parts, rows.start, key=lambda p: p.first) - 1 :]:
            if part.first >= rows.stop:
                break
            own = slice(max(0, rows.start - part.first), rows.stop - part.first)
            with connect(part.path, threads=1) as (connection, name):
                pieces.append(load_columns(connection, name, self.schema, kinds, own))
        if len(pieces) == 1:
            return pieces[0]
        return {j: np.concatenate([piece[j] for piece in pieces]) for j in kinds}

    def numbers(self, columns: list[int], rows: slice) -> NDArray:
        found = self.load(dict.fromkeys(columns, "number"), rows)
        if not columns:
            return np.empty((rows.stop - rows.start, 0))
        return np.ascontiguousarray(np.array([found.pop(j) for j in columns]).T)

    def text(self, column: int, rows: slice) -> NDArray:
        return self.load({column: "text"}, rows)[column]

    def labels(self, column: int, kind: str, rows: slice) -> NDArray:
        values, source = self.load({column: kind}, rows)[column], self.schema.names[column]
        if len(gaps := np.flatnonzero(absent(values))):
            raise ValueError(
                f"Column {source!r} lacks its label in row {rows.start + gaps[0] + 1:,}. Fill or "
                "remove such rows."
            )
        return as_targets(values, f"Column {source!r}")


def parquet_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.parquet") if not path.name.startswith((".", "_")))


def stream_parquet(path: Path, request: Request) -> Dataset:
    files, groups = _open(parquet_files(path) if path.is_dir() else [path])
    n_rows, names = sum(map(sum, groups)), files.schema.names
    sample = from_table(_sample(files, n_rows), request)
    position = {name or default_name(j): j for j, name in enumerate(names)}
    columns = [position[name] for name in sample.feature_names or ()]
    X, y, text = sample.train.X, sample.train.y, sample.train.text
    length = rows_per_block((n_rows, X.shape[1] + 8 * len(text)), X.itemsize)
    ends = accumulate((size for each in groups for size in _block_sizes(each, length)), initial=0)
    stored = partial(StoredArray, spans=[slice(*pair) for pair in pairwise(ends)])
    split = {
        "X": stored(partial(files.numbers, columns), (n_rows, len(columns)), X.dtype),
        "text": {
            name: stored(partial(files.text, position[name]), (n_rows,), np.dtype(object))
            for name in text
        },
    }
    if y is not None:
        kind, dtype = ("text", np.dtype(str)) if y.dtype.kind == "U" else ("number", y.dtype)
        read = partial(files.labels, position[str(sample.target_name)], kind)
        split["y"] = stored(read, (n_rows,), dtype)
    return replace(sample, train=Split(**split))  # type: ignore[arg-type]


def _open(paths: list[Path]) -> tuple[_Files, list[list[int]]]:
    """The files that have rows, and the lengths of each one's row groups."""
    parts, groups, schemas, first = [], [], [], 0
    for path in paths:
        if glob.has_magic(path.resolve().as_posix()):
            raise ValueError("A file whose path holds *, ? or [ cannot be streamed. Rename it.")
        with connect(path, threads=1) as (connection, name):
            schemas.append(describe(connection, name))
            lengths = row_groups(connection, name)
        if schemas[-1] != schemas[0]:
            raise ValueError(f"{path.name} and {paths[0].name} differ in their columns or types.")
        if n_rows := sum(lengths):
            parts.append(_Part(path.resolve(), first))
            groups.append(lengths)
            first += n_rows
    if not parts:
        raise ValueError("The table has no rows of data.")
    return _Files(parts, schemas[0]), groups


def _sample(files: _Files, n_rows: int) -> Table:
    """The first and the last rows, which differ in class even if the rows are sorted."""
    count = min((n_rows + 1) // 2, max(500, _SAMPLE_VALUES // len(files.schema.names)))
    ends = [slice(0, count), slice(max(count, n_rows - count), n_rows)][: min(2, n_rows)]

    def load(kinds: Kinds, notes: list[str]) -> dict[int, NDArray]:
        pieces = [files.load(kinds, rows) for rows in ends]
        columns = {j: np.concatenate([piece[j] for piece in pieces]) for j in kinds}
        for column in columns.values():
            # A column that is empty at both ends may have values between them.
            if 2 * count < n_rows and absent(column).all():
                column[:] = "" if column.dtype == object else 0
        return columns

    def locate(row: int) -> str:
        return f"row {row + 1 + (0 if row < count else ends[-1].start - count):,}"

    return Table(files.schema.names, True, load, locate)


def _block_sizes(groups: list[int], length: int) -> list[int]:
    """Join small row groups and cut large ones evenly, so that few are decoded twice."""
    joined = [0]
    for size in groups:
        if joined[-1] and joined[-1] + size > length:
            joined.append(0)
        joined[-1] += size
    counts = [(size, -(-size // (3 * length // 2 + 1))) for size in joined]
    return [(size + i) // count for size, count in counts for i in range(count)]
