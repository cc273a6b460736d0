"""Reads Parquet files."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.memory import check_size
from hingemix.io._data.database import connect, fetch
from hingemix.io._data.dataset import Dataset
from hingemix.io._data.files import damaged_if_it_fails
from hingemix.io._data.request import Request, option
from hingemix.io._data.table import Kinds, Table, from_table

_SOURCE = "read_parquet(?, hive_partitioning = false)"
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\)")
_NESTED = re.compile(r".*\]|(STRUCT|MAP|UNION)\(.*|BLOB", re.DOTALL)
_KEPT_NARROW = {"UTINYINT": "UTINYINT", "FLOAT": "FLOAT"}


class Schema(NamedTuple):
    names: list[str]
    types: list[str]


def read_parquet(path: Path, request: Request) -> Dataset:
    with connect(path) as (connection, name):
        schema, n_rows = describe(connection, name), sum(row_groups(connection, name))

        def load(kinds: Kinds, notes: list[str]) -> dict[int, NDArray]:
            check_size(n_rows * len(kinds), f"The file claims {n_rows:,} rows")
            return load_columns(connection, name, schema, kinds)

        return from_table(Table(schema.names, True, load, lambda row: f"row {row + 1:,}"), request)


def describe(connection: Any, name: str) -> Schema:
    with damaged_if_it_fails("Parquet file"):
        schema = connection.execute(f"DESCRIBE SELECT * FROM {_SOURCE}", [name]).fetchall()
        stored = connection.execute("SELECT name FROM parquet_schema(?)", [name]).fetchall()
    # DuckDB renames columns that differ only in case. A flat schema has the true names.
    names = [row[0] for row in (stored[1:] if len(stored) == len(schema) + 1 else schema)]
    return Schema(names, [row[1] for row in schema])


def row_groups(connection: Any, name: str) -> list[int]:
    """The number of rows in each."""
    query = (
        "SELECT row_group_num_rows FROM parquet_metadata(?) WHERE column_id = 0 "
        "ORDER BY row_group_id"
    )
    with damaged_if_it_fails("Parquet file"):
        return [length for (length,) in connection.execute(query, [name]).fetchall()]


def load_columns(
    connection: Any, name: str, schema: Schema, kinds: Kinds, rows: slice | None = None
) -> dict[int, NDArray]:
    from duckdb import OutOfMemoryException

    names, types = schema
    selected = {j: _expression(j, names[j], types[j], kind) for j, kind in kinds.items()}
    source = f"{_SOURCE} AS t({', '.join(f'c{j}' for j in range(len(names)))})"
    if rows is not None:
        source += f" WHERE file_row_number >= {rows.start:d} AND file_row_number < {rows.stop:d}"
    with damaged_if_it_fails("Parquet file"), suppress(MemoryError, OutOfMemoryException):
        found = fetch(connection, selected, source, [name])
        return {j: _unmask(column) for j, column in found.items()}
    raise ValueError("Reading these rows of the Parquet file takes more memory than is left.")


def _expression(j: int, name: str, stored: str, kind: str | None) -> str:
    if _NESTED.fullmatch(stored):
        raise ValueError(
            f"Column {name!r} holds lists, records or raw bytes, not numbers or text. "
            f"Leave it out with {option('ignore')}."
        )
    if kind != "text" and _NUMERIC.fullmatch(stored):
        return f"CAST(c{j} AS {_KEPT_NARROW.get(stored, 'DOUBLE')})"
    if kind == "number":
        raise ValueError(f"Column {name!r} should hold numbers, but its type is {stored}.")
    return f"CAST(c{j} AS VARCHAR)"


def _unmask(column: Any) -> NDArray:
    values, absent = np.ma.getdata(column), np.ma.getmaskarray(column)
    if not absent.any():
        return values
    values = values.astype(np.float32 if values.dtype == np.uint8 else values.dtype)
    values[absent] = None if values.dtype == object else np.nan
    return values
