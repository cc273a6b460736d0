"""Reads NumPy's .npy and .npz files: whole, or mapped a block of rows at a time."""

import math
import struct
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.memory import check_size
from hingemix._compute.stored import StoredArray, rows_per_block
from hingemix._compute.threads import spans
from hingemix.io._data.arrays import (
    Source,
    as_rows,
    choose_sources,
    describe_source,
    error_with_variables,
)
from hingemix.io._data.dataset import Dataset, Split, as_targets, checked_sparse
from hingemix.io._data.files import damaged_if_it_fails
from hingemix.io._data.request import Request, option

# A zip member's own header: 26 bytes, then the lengths of its name and of its extra field.
_ZIP_HEADER = struct.Struct("<26xHH")


def load_npy(path: Path) -> dict[str, Any]:
    with damaged_if_it_fails("NumPy file"), path.open("rb") as stream:
        return {"data": _read_array(stream)}


def load_npz(path: Path) -> dict[str, Any]:
    """The arrays of ``numpy.savez``, or the matrix of ``scipy.sparse.save_npz``."""
    with damaged_if_it_fails(".npz file"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if not members:
        raise ValueError(
            "This is a zip archive or a spreadsheet, not an .npz file. Unpack it, or save the "
            "sheet as CSV."
        )
    check_size(sum(member.file_size for member in members), "The archive claims too much data")
    with damaged_if_it_fails(".npz file"), zipfile.ZipFile(path) as archive:
        if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            return {"data": checked_sparse(sparse.load_npz(path))}
        arrays = {}
        for member in members:
            with archive.open(member) as stream:
                arrays[member.filename.removesuffix(".npy")] = _read_array(stream)
        return arrays


def _read_array(stream: Any) -> np.ndarray:
    try:
        return np.lib.format.read_array(stream, allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        # Python objects are never unpickled, but the file's other arrays can still be used.
        return np.empty((), object)


def stream_arrays(path: Path, request: Request, *, is_archive: bool) -> Dataset:
    if request.samples_in == "columns":
        raise ValueError(f"With {option('stream')}, the samples must lie in rows.")
    offsets = _members(path) if is_archive else {"data": 0}
    variables = {name: _open(path, name, offset) for name, offset in offsets.items()}
    sources = choose_sources(variables, request)
    splits = {name: _split(variables, source) for name, source in sources.items()}
    return Dataset(
        splits["train"],
        splits.get("validation"),
        splits.get("test"),
        target_name=sources["train"].labels,
        notes=tuple(describe_source(name, each, len(sources)) for name, each in sources.items()),
    )


def _members(path: Path) -> dict[str, int]:
    """Where each array starts."""
    with damaged_if_it_fails(".npz file"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if any(m.compress_type != zipfile.ZIP_STORED or m.filename == "indptr.npy" for m in members):
        raise ValueError("Only dense arrays, uncompressed as numpy.savez writes them, can stream.")
    offsets = {}
    with damaged_if_it_fails(".npz file"), path.open("rb") as stream:
        for member in members:
            stream.seek(member.header_offset)
            skipped = sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size)))
            offsets[member.filename.removesuffix(".npy")] = stream.tell() + skipped
    return offsets


def _open(path: Path, name: str, offset: int) -> StoredArray:
    with damaged_if_it_fails("NumPy file"), path.open("rb") as stream:
        stream.seek(offset)
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        formats = np.lib.format
        read = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
        (shape, by_columns, dtype), start = read(stream), stream.tell()
        if dtype.hasobject:
            # Python objects are never unpickled, but the file's other arrays can still be used.
            shape = ()
        elif min(shape, default=0) < 0 or start + math.prod(shape) * dtype.itemsize > (
            path.stat().st_size
        ):
            raise EOFError(f"its header claims the shape {shape}")
    if by_columns and len(shape) > 1:
        raise ValueError(
            f"{name!r} is stored column by column. Save numpy.ascontiguousarray of it."
        )
    return StoredArray(partial(_map, path.resolve(), start, shape, dtype), shape, dtype, [])


def _map(path: Path, start: int, shape: tuple[int, ...], dtype: np.dtype, rows: slice) -> NDArray:
    offset = start + rows.start * math.prod(shape[1:]) * dtype.itemsize
    return np.asarray(np.memmap(path, dtype, "r", offset, (rows.stop - rows.start, *shape[1:])))


def _split(variables: dict[str, StoredArray], source: Source) -> Split:
    if len(source.samples) > 1:
        raise error_with_variables(variables, "One matrix for each class cannot be streamed.")
    X = _converted(variables[source.samples[0]], partial(as_rows, axis=0))
    X = replace(X, spans=spans(len(X), rows_per_block(X.shape, X.dtype.itemsize)))
    if source.labels is None:
        return Split(X)
    y: Any = variables[source.labels]
    if y.shape not in (X.shape[:1], (len(X), 1)):
        raise error_with_variables(
            variables, f"{source.labels!r} is not one label for each of {len(X):,} rows."
        )
    y = replace(_converted(y, partial(_labels, repr(source.labels))), spans=X.spans)
    return Split(X, y)


def _labels(source: str, values: NDArray) -> NDArray:
    return as_targets(values.ravel(), source)


def _converted(array: StoredArray, convert: Callable[[NDArray], NDArray]) -> StoredArray:
    first = convert(array[:1])
    read = partial(_read_and_convert, array.read, convert)
    return replace(array, read=read, shape=(len(array), *first.shape[1:]), dtype=first.dtype)


def _read_and_convert(
    read: Callable[[slice], NDArray], convert: Callable[[NDArray], NDArray], rows: slice
) -> NDArray:
    return convert(read(rows))
