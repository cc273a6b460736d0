"""Loads the variables of MATLAB and NumPy files, as one flat dictionary."""

import math
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from hingemix._compute.memory import check_size
from hingemix.io._data.files import damaged_if_it_fails
from hingemix.io._data.mat5 import check_structure

_MOST_CELLS_LISTED = 100


def load_matlab(path: Path) -> dict[str, Any]:
    """Variables by name. A struct's fields are "name.field", and a cell's items "name{1}"."""
    from pymatreader import read_mat

    with damaged_if_it_fails("MATLAB file"):
        claims = _inspect(path)
    for name, shape, item_bytes in claims:
        check_size(math.prod(shape) * item_bytes, f"Variable {name!r} claims the shape {shape}")
    with damaged_if_it_fails("MATLAB file"), warnings.catch_warnings():
        # Objects that cannot be read draw a warning; they are listed if they turn out to matter.
        warnings.simplefilter("ignore")
        found = read_mat(path)
        names = sorted(name for name in found if not name.startswith(("__", "#")))
        return {key: value for name in names for key, value in _flatten(name, found[name])}


def _inspect(path: Path) -> list[tuple[str, tuple[int, ...], int]]:
    """Check what can be checked before loading. Returns the names, shapes and item sizes that
    remain to be compared with memory: v7.3 can store a vast array of zeros in no space."""
    with path.open("rb") as stream:
        version = io.matlab.matfile_version(stream)[0]
    if version == 1:
        check_structure(path)
    return _hdf5_claims(path) if version == 2 else []


def _hdf5_claims(path: Path) -> list[tuple[str, tuple[int, ...], int]]:
    import h5py

    claims = []

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            claims.append((name, item.shape[::-1], item.dtype.itemsize))

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return claims


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for field in sorted(value):
            yield from _flatten(f"{name}.{field}", value[field])
    elif isinstance(value, list) and not _all_alike(value):
        if len(value) > _MOST_CELLS_LISTED:
            yield name, np.empty(len(value), object)
            return
        for position, item in enumerate(value, 1):
            yield from _flatten(f"{name}{{{position}}}", item)
    else:
        yield name, _checked(value) if sparse.issparse(value) else np.asarray(value)


def _all_alike(items: list) -> bool:
    """Whether a cell array is a plain list of words or of numbers."""
    return all(isinstance(item, str) for item in items) or all(
        isinstance(item, int | float | np.number) for item in items
    )


def _checked(matrix: Any) -> Any:
    # SciPy's compiled routines trust the indices.
    if matrix.format in ("csr", "csc", "bsr"):
        # SciPy's own check passes over the offsets of a matrix that claims to have no values.
        if (np.diff(matrix.indptr) < 0).any():
            raise ValueError("a sparse matrix's offsets fall")
        matrix.check_format(full_check=True)
    return matrix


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
            return {"data": _checked(sparse.load_npz(path))}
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
