"""Recognises a file's format from its contents, and hands the file to that format's reader."""

from pathlib import Path

import numpy as np

from hingemix.io._data import containers, idx
from hingemix.io._data.arrays import from_arrays
from hingemix.io._data.dataset import Dataset, Split, describe_columns, find_cells
from hingemix.io._data.delimited import read_delimited
from hingemix.io._data.files import open_bytes, unpacked
from hingemix.io._data.libsvm import is_libsvm, read_libsvm
from hingemix.io._data.parquet import parquet_files, read_parquet, stream_parquet
from hingemix.io._data.request import Request, option
from hingemix.io._data.streamed_arrays import stream_arrays

_MAGIC = {b"MATLAB ": "MATLAB", b"PK\x03\x04": ".npz", b"\x93NUMPY": ".npy", b"PAR1": "Parquet"}
# MATLAB v4 has no magic number, and a damaged file may have lost its own.
_SUFFIXES = {".mat": "MATLAB", ".npz": ".npz", ".npy": ".npy", ".parquet": "Parquet"}
_UNSUPPORTED = {
    (b"# Created by Octave", b"Octave-1-"): "Octave's own format (save it with -v7)",
    (b"\x89HDF",): "HDF5 that MATLAB did not write",
    (b"\xd0\xcf\x11\xe0",): "an Excel workbook (save it as CSV)",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which could run code",
    (b"\x28\xb5\x2f\xfd",): "compressed with Zstandard (unpack it first)",
    (b"version https://git-lfs",): "a Git LFS pointer (fetch the data with git lfs pull)",
    (b'{"', b"{\n", b"{\r", b"[{", b"[[", b"[\n", b"[\r"): "JSON",
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml"): "a web page or XML",
    (b"@relation", b"@RELATION"): "ARFF",
}

_ARRAY_OPTIONS = {"target", "features", "ignore", "samples_in"}
_TABLE_OPTIONS = {"target", "features", "ignore", "text"}
_TEXT_OPTIONS = {"separator", "decimal", "encoding", "header", "skip_rows", "missing"}
_OPTIONS = {
    "embedded": set(),
    "LIBSVM": {"encoding", "first_index"},
    "Parquet": _TABLE_OPTIONS,
    "delimited": _TABLE_OPTIONS | _TEXT_OPTIONS,
}


def read_file(path: Path, request: Request, *, is_test_file: bool = False) -> Dataset:
    """One file's data. Every refusal names the file.

    A test file shares the first file's options, so those that do not suit it are passed over.
    """
    if not path.exists() and str(path) != "digits":
        raise FileNotFoundError(f"There is no file or folder {str(path)!r}.")
    try:
        if request.stream and (streamed := _stream(path, request, is_test_file)):
            return streamed
        if kind := _kind_read_in_place(path):
            data = _read(kind, path, request, is_test_file)
        else:
            with unpacked(path) as plain:
                data = _read(_recognise(plain, path, request), plain, request, is_test_file)
        _refuse_infinity(data)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from error
    return data


def _stream(path: Path, request: Request, is_test_file: bool) -> Dataset | None:
    """None for a test file that has to be loaded."""
    kind = "Parquet" if path.is_dir() and parquet_files(path) else None
    if path.is_file():
        with path.open("rb") as stream:
            start = stream.read(512)
        kind = next((kind for magic, kind in _MAGIC.items() if start.startswith(magic)), None)
    if kind not in ("Parquet", ".npy", ".npz"):
        if is_test_file:
            return None
        raise ValueError(
            f"{option('stream')} takes a Parquet file, a folder of them, or an uncompressed .npy "
            "or .npz file. Convert the data, or read them whole."
        )
    if not is_test_file:
        _refuse_idle_options(kind, request)
    if kind == "Parquet":
        return stream_parquet(path, request)
    return stream_arrays(path, request, is_archive=kind == ".npz")


def _kind_read_in_place(path: Path) -> str | None:
    if not path.exists():
        return "embedded"
    if path.is_file():
        with open_bytes(path) as stream:
            return "IDX" if idx.is_idx(stream.read(4)) else None
    if not path.is_dir():
        return None
    return "Parquet" if not idx.idx_files(path) and parquet_files(path) else "IDX"


def _recognise(plain: Path, original: Path, request: Request) -> str:
    with plain.open("rb") as stream:
        start = stream.read(512)
    if not start:
        raise ValueError("The file is empty.")
    for magic, what in _UNSUPPORTED.items():
        if start.startswith(magic):
            raise ValueError(f"The file is {what}: that format is not read.")
    if start[257:262] == b"ustar":
        raise ValueError("The file is a tar archive. Unpack it first.")
    for prefix, kind in _MAGIC.items():
        # A table's first column may be called "MATLAB version" or "PAR1", but text has no NUL.
        if start.startswith(prefix) and b"\0" in start:
            return kind
    for suffix in original.suffixes[-1 if plain == original else -2 :]:
        if suffix.lower() in _SUFFIXES:
            return _SUFFIXES[suffix.lower()]
    return "LIBSVM" if request.separator is None and is_libsvm(plain, request) else "delimited"


def _read(kind: str, path: Path, request: Request, is_test_file: bool) -> Dataset:
    if not is_test_file:
        _refuse_idle_options(kind, request)
    if kind == "embedded":
        return _digits(request)
    if kind == "IDX":
        load = idx.load_folder if path.is_dir() else idx.load_with_labels
        return from_arrays(load(path), request)
    if kind == "MATLAB":
        return from_arrays(containers.load_matlab(path, request), request, matlab=True)
    if kind in (".npz", ".npy"):
        load = containers.load_npz if kind == ".npz" else containers.load_npy
        return from_arrays(load(path), request)
    readers = {"LIBSVM": read_libsvm, "Parquet": read_parquet, "delimited": read_delimited}
    return readers[kind](path, request)


def _refuse_idle_options(kind: str, request: Request) -> None:
    # The test file may be LIBSVM text even if the first file is not.
    libsvm_options = {"first_index"} if request.test is None else set()
    for name in sorted(_ARRAY_OPTIONS | _TABLE_OPTIONS | _TEXT_OPTIONS | libsvm_options):
        value = getattr(request, name)
        idle = name not in _OPTIONS.get(kind, _ARRAY_OPTIONS)
        if idle and value is not None and not (name == "target" and value is False):
            raise ValueError(f"{option(name)} does not apply to {kind} data.")


def _digits(request: Request) -> Dataset:
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    labelled = request.target is not False
    return Dataset(
        Split(X.astype(np.uint8), y.astype(np.int64) if labelled else None),
        target_name="digit" if labelled else None,
        image_shape=(8, 8),
        notes=("These are scikit-learn's embedded digits: 8 × 8 pixels, from 0 to 16.",),
    )


def _refuse_infinity(data: Dataset) -> None:
    for split in data.splits.values():
        rows, columns = find_cells(split.X, np.isinf)
        if len(rows):
            raise ValueError(
                f"There is an infinite value in {describe_columns(data, columns)}, first in "
                f"sample {rows[0] + 1:,}."
            )
