"""Reads IDX, the format of MNIST.

A file is two zero bytes, a type code, the number of axes, each axis's length as a big-endian
32-bit integer, and then the values, big-endian and in C order.
"""

import math
import re
import struct
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.memory import check_size
from hingemix.io._data.files import CHUNK_BYTES, open_bytes
from hingemix.io._data.request import quoted

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_NAME = re.compile(r"(.+?)(?:(?:[-._]idx\d?|[-._]ubyte)+(?:-\w+)?)(?:\.gz|\.bz2|\.xz)?", re.I)
_MOST_AXES = 8


def is_idx(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _TYPES


def load_folder(folder: Path) -> dict[str, NDArray]:
    """The arrays of a folder's IDX files, under names such as "train-images"."""
    files = idx_files(folder)
    if not files:
        names = sorted(path.name for path in folder.iterdir())
        raise ValueError(
            "This folder has no Parquet files, and no IDX files such as "
            "train-images-idx3-ubyte.gz. "
            + (f"Give one of its files instead: {quoted(names)}." if names else "It is empty.")
        )
    return {name: _load(path) for name, path in files.items()}


def load_with_labels(path: Path) -> dict[str, NDArray]:
    """One file of images, and the labels that lie beside it."""
    name = _short_name(path) or "images"
    arrays = {name: _load(path)}
    partner = name.replace("images", "labels")
    if partner != name and (labels := idx_files(path.parent).get(partner)):
        arrays[partner] = _load(labels)
    return arrays


def _short_name(path: Path) -> str | None:
    match = _IDX_NAME.fullmatch(path.name)
    return match[1] if match and not path.name.startswith(".") else None


def idx_files(folder: Path) -> dict[str, Path]:
    # In this order, a plain file takes the place of its compressed twin.
    paths = sorted(folder.iterdir(), key=lambda path: (-len(path.name), path.name))
    return {name: path for path in paths if (name := _short_name(path)) and path.is_file()}


def _load(path: Path) -> NDArray:
    try:
        with open_bytes(path) as stream:
            return _parse(stream)
    except ValueError as error:
        raise ValueError(f"In {path.name}: {error}") from error


def _parse(stream: IO[bytes]) -> NDArray:
    start = stream.read(4)
    if not is_idx(start) or not start[3]:
        raise ValueError("The IDX header is missing or damaged.")
    if start[3] > _MOST_AXES:
        raise ValueError(f"The IDX header claims {start[3]} axes; the limit is {_MOST_AXES}.")
    lengths = stream.read(4 * start[3])
    if len(lengths) < 4 * start[3]:
        raise ValueError("The IDX header is truncated.")
    shape = struct.unpack(f">{start[3]}I", lengths)
    dtype = np.dtype(_TYPES[start[2]])
    n_bytes = math.prod(shape) * dtype.itemsize
    claim = f"The header claims the shape {shape}"
    check_size(n_bytes, claim)
    if not n_bytes:
        raise ValueError(f"{claim}, which holds no data.")
    # The buffer grows with what is really there, so a false claim costs no memory.
    values = bytearray()
    while chunk := stream.read(min(CHUNK_BYTES, n_bytes - len(values))):
        values += chunk
    if len(values) < n_bytes:
        raise ValueError(
            f"{claim}, but the data is truncated: {len(values):,} of {n_bytes:,} bytes."
        )
    if stream.read(1):
        raise ValueError(f"{claim}, but more data follows.")
    return np.frombuffer(values, dtype).reshape(shape)
