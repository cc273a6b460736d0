"""A damaged file of arrays is read or refused by name. Nothing else may come of it."""

import gzip
import io
import struct
import zlib
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

from hingemix import read_data
from hingemix.io._data import idx
from tests.stress.mutations import mutate
from tests.stress.seeded import for_seeds, pick

X = np.arange(1, 25).reshape(6, 4) % 7
Y = np.array([0, 1, 0, 1, 1, 0])
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read_or_refuse(path, **options):
    """The data, whose parts agree with one another, or None."""
    try:
        data = read_data(path, **options)
    except ValueError as error:
        assert path.name in str(error)
        return None
    for split in data.splits.values():
        assert split.X.ndim == 2
        assert split.X.dtype in (np.uint8, np.float32, np.float64)
        assert split.y is None or split.y.shape == split.X.shape[:1]
        if sparse.issparse(split.X):
            split.X.check_format(full_check=True)
    return data


def share_read(count, check, *arguments):
    """The share of seeds whose file was read. Refusing every file would pass each check."""
    results = []
    for_seeds(count, lambda *given: results.append(check(*given)), *arguments)
    return np.mean([result is not None for result in results])


def idx_bytes(array, code):
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(IDX_TYPES[code]).tobytes()


def check_idx(rng, name, folder):
    arrays = {"images": pick(rng, X, X.reshape(6, 2, 2), X.reshape(6, 2, 2, 1)), "labels": Y}
    files = {key: idx_bytes(array, pick(rng, *IDX_TYPES)) for key, array in arrays.items()}
    victim, form = pick(rng, *files), pick(rng, "plain", "plain", "zipped", "damaged zip")
    whole = files[victim]
    content = whole if form == "damaged zip" else mutate(rng, whole)
    files[victim] = content if form == "plain" else gzip.compress(content, mtime=0)
    if form == "damaged zip":
        files[victim] = mutate(rng, files[victim])
    for key, stored in files.items():
        (folder / f"train-{key}-idx-ubyte").write_bytes(stored)
    if (data := read_or_refuse(folder)) is not None:
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        expected = np.frombuffer(content, IDX_TYPES[content[2]], offset=4 + 4 * len(shape))
        assert_array_equal(idx.load_folder(folder)[f"train-{victim}"], expected.reshape(shape))
    return data


@cache
def matlab_files(version):
    words = np.array(["ash", "oak"], dtype=object)[Y]
    plain = [{"X": X * 0.5, "y": Y}, {"X": sparse.csc_array(X * 1.0), "y": Y, "note": "text"}]
    nested = [
        {"train": {"X": X.astype(np.uint8), "y": words}, "test": {"X": X * 1.0, "y": words}},
        {"X": X.reshape(6, 2, 2), "y": Y > 0, "z": 1j * Y[:2], "none": {}, "empty": []},
        {"cells": np.array([X, Y, "a", sparse.csc_array(1j * X), [{"deep": 1}]], dtype=object)},
        {"X": X, "y": list(words), "records": np.zeros(2, [("a", "f8"), ("b", "O")])},
    ]
    files = []
    for variables in plain + nested * (version == "5"):
        savemat(stream := io.BytesIO(), variables, format=version)
        files.append(stream.getvalue())
    return files


def compress_variables(content, original):
    """The form of MATLAB v7, cut where the variables of ``original`` end."""
    pieces, at = [content[:128]], 128
    while at < len(original):
        end = at + 8 + int.from_bytes(original[at + 4 : at + 8], "little")
        packed = zlib.compress(content[at:end])
        pieces, at = [*pieces, struct.pack("<II", 15, len(packed)), packed], end
    return b"".join(pieces)


def check_matlab(rng, version, folder):
    original = pick(rng, *matlab_files("4" if version == "v4" else "5"))
    content = mutate(rng, original, start=0 if version == "v4" else 124)
    path = folder / "data.mat"
    path.write_bytes(compress_variables(content, original) if version == "v7" else content)
    return read_or_refuse(path)


def check_numpy(rng, form, folder):
    stream, path = io.BytesIO(), folder / ("data.npy" if form == "npy" else "data.npz")
    if form == "npy":
        np.save(stream, pick(rng, X, X.T, X * 0.5))
    else:
        np.savez(stream, X=X, y=pick(rng, Y, Y.astype(str)))
    tokens = (b"9" * 12, b"0", b"-", b",", b"'<U1'", b"O", b"c", b"M", b"V", b"b", b"(", b"1, ")
    path.write_bytes(mutate(rng, stream.getvalue(), pick(rng, (), tokens)))
    return read_or_refuse(path)


def test_idx(tmp_path):
    assert 0 < share_read(300, check_idx, "idx", tmp_path) < 1


@pytest.mark.parametrize("version", ["v4", "v5", "v7"])
def test_matlab(version, tmp_path):
    assert 0 < share_read(300, check_matlab, version, tmp_path) < 1


def element(kind, *parts):
    body = b"".join(parts)
    return struct.pack("<II", kind, len(body)) + body + bytes(-len(body) % 8)


def array_header(array_class):
    flags, shape = struct.pack("<II", array_class, 0), struct.pack("<ii", 1, 1)
    return element(6, flags) + element(5, shape) + element(1, b"name")


# Values of a type that does not exist, on which SciPy crashes.
POISON = array_header(6) + element(0xFFFF, bytes(8))
FIELD_WIDTH, FIELD_NAME = element(5, struct.pack("<i", 2)), element(1, b"a\0")


@pytest.mark.parametrize(
    ("variable", "fault"),
    [
        (element(14) + POISON, "not an array"),
        (element(14, array_header(2), FIELD_WIDTH) + FIELD_NAME + element(14, POISON), "parts"),
        (element(14, array_header(6), element(9, bytes(8)), element(14)), "parts"),
    ],
    ids=["no length", "struct cut short", "numbers with a child"],
)
def test_scipy_is_kept_from_bytes_past_a_matlab_array(variable, fault, tmp_path):
    packed, path = zlib.compress(variable), tmp_path / "data.mat"
    path.write_bytes(matlab_files("5")[0][:128] + struct.pack("<II", 15, len(packed)) + packed)
    with pytest.raises(ValueError, match=fault):
        read_data(path)


@pytest.mark.parametrize("form", ["npy", "npz"])
def test_numpy(form, tmp_path):
    assert 0 < share_read(200, check_numpy, form, tmp_path) < 1
