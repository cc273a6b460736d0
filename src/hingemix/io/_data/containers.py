"""Loads the variables of MATLAB and NumPy files, as one flat dictionary."""

import math
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from hingemix._compute.memory import TooLargeError, check_size
from hingemix.io._data.files import damaged_if_it_fails
from hingemix.io._data.mat5 import check_structure
from hingemix.io._data.request import Request, split_names
from hingemix.io._data.variables import Variables, may_be_wanted

_MOST_CELLS_LISTED = 100


def load_matlab(path: Path, request: Request) -> Variables:
    """Variables by name. A struct's fields are "name.field", and a cell's items "name{1}"."""
    from pymatreader import read_mat

    with damaged_if_it_fails("MATLAB file"), warnings.catch_warnings():
        # Objects that cannot be read draw a warning; they are listed if they turn out to matter.
        warnings.simplefilter("ignore")
        with path.open("rb") as stream:
            version = io.matlab.matfile_version(stream)[0]
        if version == 1:
            check_structure(path)
        found = _load_v73(path, request) if version == 2 else read_mat(path)
        names = sorted(name for name in found if not name.startswith(("__", "#")))
        return {key: value for name in names for key, value in _flatten(name, found[name])}


def _load_v73(path: Path, request: Request) -> dict[str, Any]:
    """Each variable is read alone, so that one that is not used cannot spoil the others."""
    import h5py
    from pymatreader import read_mat

    found: dict[str, Any] = {}
    with h5py.File(path, "r") as file:
        # The contents of all cell arrays are stored in this group.
        _check_sizes(_datasets(file["#refs#"]) if "#refs#" in file else [])
        for name in (name for name in file if not name.startswith("#")):
            found[name], is_wanted = None, may_be_wanted(name, request)
            datasets = _datasets(file[name])
            try:
                _check_sizes(datasets)
            except TooLargeError:
                if is_wanted or not (request.features or name in split_names(request.ignore, [])):
                    raise
                continue
            # pymatreader refuses characters in more than two dimensions, which are never labels.
            skipped = [
                one.name.rpartition("/")[2] for one in datasets if _is_text(one) and one.ndim > 2
            ]
            try:
                value = read_mat(path, [name], skipped).get(name)
                found[name] = _with_text_as_in_v7(file[name], value)
            except (RuntimeError, TypeError, ValueError, AttributeError):
                if is_wanted:
                    raise
    return found


def _datasets(item: Any) -> list[Any]:
    """The HDF5 arrays that a variable consists of."""
    if hasattr(item, "shape"):
        return [item]
    names: list[str] = []
    item.visit(names.append)
    return [part for name in names if hasattr(part := item[name], "shape")]


def _check_sizes(datasets: list[Any]) -> None:
    """HDF5 can store a vast array of zeros in no space."""
    for one in datasets:
        claim = f"Variable {one.name[1:]!r} claims the shape {one.shape[::-1]}"
        check_size(math.prod(one.shape) * one.dtype.itemsize, claim)


def _is_text(item: Any) -> bool:
    return item.attrs.get("MATLAB_class") == b"char" and "MATLAB_empty" not in item.attrs


def _with_text_as_in_v7(item: Any, value: Any) -> Any:
    """pymatreader joins a column of characters into one word. Each row is a word of its own."""
    if not hasattr(item, "shape"):
        is_struct = isinstance(value, dict)
        return (
            {k: _with_text_as_in_v7(item[k], v) for k, v in value.items()} if is_struct else value
        )
    if _is_text(item) and item.ndim == 2:
        words = [row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in item[()].T]
        return words if len(words) > 1 else words[0]
    if item.dtype == object and 0 < item.size <= _MOST_CELLS_LISTED:
        cells = [item.file[reference] for reference in item[()].flat]
        if len(cells) == 1 and item.attrs.get("MATLAB_class") == b"cell":
            return _with_text_as_in_v7(cells[0], value)
        if isinstance(value, list):
            return [_with_text_as_in_v7(*pair) for pair in zip(cells, value, strict=True)]
    return value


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
