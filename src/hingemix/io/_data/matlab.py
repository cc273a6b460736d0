"""Loads the variables of a MATLAB file, v4 to v7.3, with pymatreader."""

import math
import struct
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from hingemix._compute.memory import TooLargeError, check_size
from hingemix.io._data.arrays import Variables, may_be_wanted
from hingemix.io._data.dataset import checked_sparse
from hingemix.io._data.files import damaged_if_it_fails
from hingemix.io._data.request import Request, split_names

_MOST_CELLS_LISTED = 100
_HEADER_BYTES = 128
_ARRAY, _COMPRESSED = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _CHARACTERS, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 4, 5, 16, 17
_COMPLEX_FLAG = 0x800
# The parts that come before the children, in the classes that have children.
_LEADING_PARTS = {_CELL: 3, _STRUCT: 5, _OBJECT: 6, _FUNCTION: 3, _OPAQUE: 4}
# A struct without fields takes no room in the file, but takes some in memory.
_MOST_EMPTY_ITEMS = 1 << 20


def load_matlab(path: Path, request: Request) -> Variables:
    """Variables by name. A struct's fields are "name.field", and a cell's items "name{1}"."""
    from pymatreader import read_mat

    with damaged_if_it_fails("MATLAB file"), warnings.catch_warnings():
        # Objects that cannot be read draw a warning; they are listed if they turn out to matter.
        warnings.simplefilter("ignore")
        with path.open("rb") as stream:
            version = io.matlab.matfile_version(stream)[0]
        if version == 1:
            _check_v5_structure(path)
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
        yield name, checked_sparse(value) if sparse.issparse(value) else np.asarray(value)


def _all_alike(items: list) -> bool:
    """Whether a cell array is a plain list of words or of numbers."""
    return all(isinstance(item, str) for item in items) or all(
        isinstance(item, int | float | np.number) for item in items
    )


def _check_v5_structure(path: Path) -> None:
    """Refuse a damaged v5 to v7 file, on which SciPy could crash.

    After a 128-byte header the file is a tree of elements, each with a tag that gives its type and
    length. An array's parts are its flags, shape and name, and then its values or its children.
    SciPy ignores an array's length and reads the parts that its class calls for, so exactly those
    must be there, or it would go on into bytes that were not checked.
    """
    content = memoryview(path.read_bytes())
    order = "<" if content[126:_HEADER_BYTES] == b"IM" else ">"
    for kind, body in _elements(content[_HEADER_BYTES:], order):
        if kind == _COMPRESSED:
            inflated = zlib.decompressobj().decompress(body, 8 + _inflated_length(body, order))
            kind, body = next(_elements(memoryview(inflated), order), (0, body))
        _require(kind == _ARRAY and len(body) > 0, "a variable is not an array")
        _check_array(body, order)


def _inflated_length(compressed: memoryview, order: str) -> int:
    """What the tag of a compressed variable claims, if there is room for it."""
    _, length = struct.unpack(order + "II", zlib.decompressobj().decompress(compressed, 8))
    check_size(length, "A variable claims too much data")
    return length


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _elements(content: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    while content:
        _require(len(content) >= 8, "it ends inside a tag")
        kind, length = struct.unpack_from(order + "II", content)
        if short_length := kind >> 16:  # Up to four bytes share the tag's eight.
            _require(short_length <= 4, "a tag is invalid")
            yield kind & 0xFFFF, content[4 : 4 + short_length]
            content = content[8:]
            continue
        _require(8 + length <= len(content), "an element claims more bytes than there are")
        yield kind, content[8 : 8 + length]
        content = content[8 + length + (0 if kind == _COMPRESSED else -length % 8) :]


def _check_array(content: memoryview, order: str) -> None:
    parts = list(_elements(content, order))
    if not parts:
        return
    _require(len(parts) >= 3 and len(parts[0][1]) == 8, "an array's header is incomplete")
    values = [body for kind, body in parts if kind in _VALUE_TYPES]
    children = [body for kind, body in parts[len(values) :] if kind == _ARRAY]
    _require(len(values) + len(children) == len(parts), "an element has an unknown type")
    for child in children:
        _check_array(child, order)
    (flags,) = struct.unpack_from(order + "I", parts[0][1])
    array_class = flags & 0xFF
    if array_class in _LEADING_PARTS:
        is_whole = len(values) == _LEADING_PARTS[array_class]
    else:
        is_complex = bool(flags & _COMPLEX_FLAG) and array_class != _CHARACTERS
        n_parts = 3 + (3 if array_class == _SPARSE else 1) + is_complex
        is_whole = len(values) == len(parts) == n_parts
    _require(is_whole, "an array does not have the parts of its class")
    if array_class in (_FUNCTION, _OPAQUE):
        _require(len(children) == 1, "an object is incomplete")
        return
    shape = struct.unpack(f"{order}{len(values[1]) // 4}i", values[1])
    _require(len(shape) >= 2 and min(shape) >= 0, "an array's shape is invalid")
    if array_class in (_CELL, _STRUCT, _OBJECT):
        n_items, n_fields = math.prod(shape), _count_fields(array_class, values, order)
        fits = len(children) == n_items * n_fields and (n_fields or n_items <= _MOST_EMPTY_ITEMS)
    else:
        fits = array_class == _SPARSE or math.prod(shape) <= (len(values[3]) or _MOST_EMPTY_ITEMS)
    _require(bool(fits), f"an array claims the shape {shape}, which its contents do not fill")


def _count_fields(array_class: int, values: list[memoryview], order: str) -> int:
    if array_class == _CELL:
        return 1
    (name_bytes,) = struct.unpack(order + "i", values[-2])
    _require(name_bytes > 0, "a struct's field names are invalid")
    return len(values[-1]) // name_bytes
