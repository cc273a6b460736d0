"""Checks the structure of a MATLAB v5 to v7 file, because SciPy crashes on a damaged one.

After a 128-byte header the file is a tree of elements, each with a tag that gives its type and
length. An array's parts are its flags, shape and name, and then its values or its children.
SciPy ignores an array's length and reads the parts that its class calls for, so exactly those must
be there, or it would go on into bytes that were not checked.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from hingemix._compute.memory import check_size

_HEADER_BYTES = 128
_ARRAY, _COMPRESSED = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _CHARACTERS, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 4, 5, 16, 17
_COMPLEX_FLAG = 0x800
# The parts that come before the children, in the classes that have children.
_LEADING_PARTS = {_CELL: 3, _STRUCT: 5, _OBJECT: 6, _FUNCTION: 3, _OPAQUE: 4}
# A struct without fields takes no room in the file, but takes some in memory.
_MOST_EMPTY_ITEMS = 1 << 20


def check_structure(path: Path) -> None:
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
