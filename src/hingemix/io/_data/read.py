"""``read_data``: recognises a file's format from its contents, and calls that format's reader."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hingemix.io._data import idx
from hingemix.io._data.arff import is_arff, read_arff
from hingemix.io._data.arrays import from_arrays
from hingemix.io._data.booleans import respell_booleans
from hingemix.io._data.dataset import Dataset, Split, describe_columns, find_cells
from hingemix.io._data.delimited import read_delimited
from hingemix.io._data.files import open_bytes, unpacked
from hingemix.io._data.libsvm import (
    FIRST_INDEX_ASSUMED,
    fit_to_model,
    is_libsvm,
    read_libsvm,
    share_columns,
)
from hingemix.io._data.matlab import load_matlab
from hingemix.io._data.npy import load_npy, load_npz, stream_arrays
from hingemix.io._data.parquet import parquet_files, read_parquet, stream_parquet
from hingemix.io._data.request import Layout, Names, Request, option
from hingemix.io._data.workbook import is_workbook, read_workbook

_MAGIC = {b"MATLAB ": "MATLAB", b"PK\x03\x04": ".npz", b"\x93NUMPY": ".npy", b"PAR1": "Parquet"}
# MATLAB v4 has no magic number, and a damaged file may have lost its own.
_SUFFIXES = {".mat": "MATLAB", ".npz": ".npz", ".npy": ".npy", ".parquet": "Parquet"}
_SUFFIXES |= {".xlsx": "workbook", ".xlsm": "workbook", ".arff": "ARFF"}
_UNSUPPORTED = {
    (b"# Created by Octave", b"Octave-1-"): "Octave's own format (save it with -v7)",
    (b"\x89HDF",): "HDF5 that MATLAB did not write",
    (b"\xd0\xcf\x11\xe0",): "an old or encrypted Excel workbook (save it as plain .xlsx)",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which could run code",
    (b"\x28\xb5\x2f\xfd",): "compressed with Zstandard (unpack it first)",
    (b"version https://git-lfs",): "a Git LFS pointer (fetch the data with git lfs pull)",
    (b'{"', b"{\n", b"{\r", b"[{", b"[[", b"[\n", b"[\r"): "JSON",
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml"): "a web page or XML",
}
_ARRAY_OPTIONS = {"target", "features", "ignore", "samples_in"}
_TABLE_OPTIONS = {"target", "features", "ignore", "text", "keep"}
_TEXT_OPTIONS = {"separator", "decimal", "encoding", "header", "skip_rows", "missing"}
_OPTIONS = {
    "embedded": set(),
    "LIBSVM": {"encoding", "first_index"},
    "Parquet": _TABLE_OPTIONS | {"missing"},
    "delimited": _TABLE_OPTIONS | _TEXT_OPTIONS,
    "workbook": _TABLE_OPTIONS | {"sheet", "decimal", "header", "skip_rows", "missing"},
    "ARFF": _TABLE_OPTIONS | {"encoding", "missing"},
}


def read_data(
    path: str | os.PathLike,
    *,
    target: Names | Literal[False] | None = None,
    features: Names | None = None,
    ignore: Names | None = None,
    text: Names | None = None,
    test: str | os.PathLike | None = None,
    samples_in: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    missing: Names | None = None,
    first_index: int | None = None,
    keep: Names | None = None,
    sheet: str | None = None,
    stream: bool = False,
) -> Dataset:
    r"""Read samples and labels from a file.

    It reads MATLAB files (v4 to v7.3), NumPy's .npz and .npy, IDX folders, LIBSVM text,
    delimited text, .xlsx workbooks, ARFF and Parquet, plain or compressed with gzip, bzip2 or xz.
    Plain cases need no option. A file that could be read in two ways is refused, with the option
    that settles it. Names of columns match whatever their case.

    Parameters
    ----------
    path : str or path-like
        A file, a folder of IDX or Parquet files, or "digits" for scikit-learn's embedded digits.
    target : str, list of str or False, optional
        The column or variable that holds the labels. False reads no labels.
    features : str or list of str, optional
        The columns to use, or the variable that holds the samples. Two variables are the
        training and test samples, and three the training, validation and test samples;
        ``target`` then lists as many.
    ignore : str or list of str, optional
        Columns or variables to leave out.
    text : str or list of str, optional
        Columns of a table to keep as text, even if they look like numbers. A target that is
        named here keeps labels such as "NA".
    test : str or path-like, optional
        A second file, which becomes the test split. It is read with the same options.
    samples_in : {"rows", "columns"}, optional
        Which way the samples lie in a MATLAB or NumPy array.
    separator : str, optional
        What separates the cells of delimited text: a character, "tab" or "space".
    decimal : {".", ","}, optional
        The decimal mark of delimited text.
    encoding : str, optional
        The encoding of text, if it is not UTF-8.
    header : bool, optional
        Whether the first row of delimited text or of a sheet names the columns.
    skip_rows : int, optional
        How many lines stand above the table.
    missing : str or list of str, optional
        Further cell values that mean "missing", such as "-999".
    first_index : {0, 1}, optional
        The index of the first feature in LIBSVM text. By default it is 0 if the file has an
        index 0, and otherwise 1, with a note.
    keep : str or list of str, optional
        Columns of a table to copy into each split's ``kept``, such as an identifier. This does
        not change which columns are features.
    sheet : str, optional
        The name of a workbook's sheet. By default it is the first visible one that has values.
    stream : bool, default=False
        Leave a Parquet file, a folder of them, or an uncompressed .npy or .npz file on disk.
        ``X`` and ``y`` are then read in blocks by `LinearSVC`, `PegasosClassifier` and
        `GaussianMixture`, and ``X[start:stop]`` reads some rows.

    Returns
    -------
    Dataset
        ``train``, ``validation`` and ``test`` (each with ``X``, ``y`` and ``text``; the last
        two splits are None if there are none), ``feature_names``, ``target_name``,
        ``image_shape``, and ``notes``, which states each choice that was made.

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous or too large for this machine's memory.
    FileNotFoundError
        If there is no such file or folder.

    See Also
    --------
    load : Read a model, which may take a split of the result as its rows.

    Notes
    -----
    Unless ``target`` names it, a table's target is the column called "label", "class", "target"
    or the like; failing that, the first or last column if it looks like classes. Always name a
    regression target. Empty columns, row names, filler rows and a last row of totals are left out.
    Values are never rescaled.

    Examples
    --------
    >>> from hingemix import read_data
    >>> read_data("digits").train.X.shape
    (1797, 64)

    A table with decimal commas, a text column and a missing cell:

    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     path = Path(folder, "trees.csv")
    ...     _ = path.write_text("height;soil;kind\n1,5;clay;ash\nNA;sand;oak\n2,5;clay;oak\n")
    ...     data = read_data(path, target="kind")
    >>> data.train.X.tolist(), data.train.y.tolist()
    ([[1.5], [nan], [2.5]], ['ash', 'oak', 'oak'])
    >>> data.train.text["soil"].tolist()
    ['clay', 'sand', 'clay']
    >>> data.notes[1]
    'The decimal mark is a comma.'
    """
    request = Request(
        target=target,
        features=features,
        ignore=ignore,
        text=text,
        test=test,
        samples_in=samples_in,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        header=header,
        skip_rows=skip_rows,
        missing=missing,
        first_index=first_index,
        keep=keep,
        sheet=sheet,
        stream=stream,
    )
    return _read(Path(path), request)


def read_for_model(path: str | os.PathLike, layout: Layout, **options: Any) -> Dataset:
    """``read_data`` for prediction: the result has exactly the columns of ``layout``.

    A table's columns are matched by name, and those that were text stay text. LIBSVM rows are
    brought to the model's width. ``y`` is None if the file lacks the target.
    """
    return _read(Path(path), Request(**options, layout=layout))


def _read(path: Path, request: Request) -> Dataset:
    data = replace(_read_file(path, request), missing=tuple(request.missing_words))
    if request.layout is not None:
        data = _match_layout(data, request.layout, request, path, "the model")
    if request.test is not None:
        data = _add_test(data, Path(request.test), request)
    if data.first_index == 1 and request.first_index is None and request.layout is None:
        return replace(data, notes=(*data.notes, FIRST_INDEX_ASSUMED))
    return data


def _match_layout(
    data: Dataset, layout: Layout, request: Request, path: Path, source: str
) -> Dataset:
    if data.first_index is not None:
        return fit_to_model(data, layout, request.first_index)
    width = data.train.X.shape[1]
    if width != layout.n_features:
        raise ValueError(
            f"{path} has {width:,} numeric features, but {source} has {layout.n_features:,}."
        )
    return data


def _add_test(data: Dataset, path: Path, request: Request) -> Dataset:
    y = data.train.y
    layout = Layout(
        n_features=data.train.X.shape[1],
        feature_names=data.feature_names,
        text_names=tuple(data.train.text),
        target_name=data.target_name,
        text_target=y is not None and y.dtype.kind == "U",
        first_index=data.first_index,
    )
    # For a table, the layout now says which column is the target, if the file has it.
    if y is None:
        request = replace(request, target=False)
    elif data.feature_names is not None:
        request = replace(request, target=None)
    if data.feature_names is None:
        # The second file need not have the variables that were ignored in the first.
        request = replace(request, ignore=None)
    other = _read_file(path, replace(request, layout=layout), is_test_file=True)
    if request.first_index is not None and data.first_index is None and other.first_index is None:
        raise ValueError(f"{option('first_index')} applies to LIBSVM data only.")
    if data.first_index is not None and other.first_index is not None:
        data, other = share_columns(data, other)
    else:
        other = _match_layout(other, layout, request, path, "the training data")
    if len(other.splits) > 1 and other.test is None:
        raise ValueError(f"{path}, given as {option('test')}, has splits but no test split.")
    test = other.test or other.train
    if y is not None and test.y is not None and y.dtype.kind == "U":
        test = replace(test, y=respell_booleans(test.y, set(y.tolist())))
    if y is not None and test.y is not None and (y.dtype.kind == "U") != (test.y.dtype.kind == "U"):
        raise ValueError(f"The labels are text in only one of {path} and the training data.")
    notes = [
        f"The test samples come from {path}" + (", not the first file." if data.test else "."),
        *(f"In {path.name}: {note}" for note in other.notes if note not in data.notes),
    ]
    if y is not None and test.y is None:
        notes.append(f"{path.name} has no labels.")
    return replace(data, test=test, notes=(*data.notes, *notes))


def _read_file(path: Path, request: Request, *, is_test_file: bool = False) -> Dataset:
    """One file's data. Every refusal names the file.

    A test file shares the first file's options, so those that do not suit it are passed over.
    """
    if not path.exists() and str(path) != "digits":
        raise FileNotFoundError(f"There is no file or folder {str(path)!r}.")
    try:
        if request.stream and (streamed := _stream(path, request, is_test_file)):
            return streamed
        if kind := _kind_read_in_place(path):
            data = _read_format(kind, path, request, is_test_file)
        else:
            with unpacked(path) as plain:
                data = _read_format(_recognise(plain, path, request), plain, request, is_test_file)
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
        _refuse_inapplicable_options(kind, request)
    if kind == "Parquet":
        return stream_parquet(path, request)
    return stream_arrays(path, request, is_archive=kind == ".npz")


def _kind_read_in_place(path: Path) -> str | None:
    """The format, if it is one that needs no unpacked copy of the file."""
    if not path.exists():
        return "embedded"
    if path.is_file():
        with open_bytes(path) as stream:
            return "IDX" if idx.is_idx(stream.read(4)) else None
    if not path.is_dir():
        return None
    return "Parquet" if not idx.idx_files(path) and parquet_files(path) else "IDX"


def _refuse_unsupported(start: bytes) -> None:
    if not start:
        raise ValueError("The file is empty.")
    for magic, what in _UNSUPPORTED.items():
        if start.startswith(magic):
            raise ValueError(f"The file is {what}: that format is not read.")
    if start[257:262] == b"ustar":
        raise ValueError("The file is a tar archive. Unpack it first.")
    if start.startswith(b"PK") and b"application/vnd.oasis.opendocument" in start:
        raise ValueError("The file is an OpenDocument file. Save it as .xlsx or CSV.")


def _recognise(plain: Path, original: Path, request: Request) -> str:
    with plain.open("rb") as stream:
        start = stream.read(512)
    _refuse_unsupported(start)
    if start.startswith(b"PK") and (original.suffix.lower() == ".xlsx" or is_workbook(plain)):
        return "workbook"
    if is_arff(plain):
        return "ARFF"
    for prefix, kind in _MAGIC.items():
        # A table's first column may be called "MATLAB version" or "PAR1", but text has no NUL.
        if start.startswith(prefix) and b"\0" in start:
            return kind
    for suffix in original.suffixes[-1 if plain == original else -2 :]:
        if suffix.lower() in _SUFFIXES:
            return _SUFFIXES[suffix.lower()]
    return "LIBSVM" if request.separator is None and is_libsvm(plain, request) else "delimited"


def _read_format(kind: str, path: Path, request: Request, is_test_file: bool) -> Dataset:
    if not is_test_file:
        _refuse_inapplicable_options(kind, request)
    if kind == "embedded":
        return _digits(request)
    if kind == "IDX":
        load = idx.load_folder if path.is_dir() else idx.load_with_labels
        return from_arrays(load(path), request)
    if kind == "MATLAB":
        return from_arrays(load_matlab(path, request), request, matlab=True)
    if kind in (".npz", ".npy"):
        load = load_npz if kind == ".npz" else load_npy
        return from_arrays(load(path), request)
    readers = {"LIBSVM": read_libsvm, "Parquet": read_parquet, "delimited": read_delimited}
    readers |= {"workbook": read_workbook, "ARFF": read_arff}
    return readers[kind](path, request)


def _refuse_inapplicable_options(kind: str, request: Request) -> None:
    # The test file may be LIBSVM text or a workbook even if the first file is not.
    others = {"first_index", "sheet"} if request.test is None else set()
    for name in sorted(_ARRAY_OPTIONS | _TABLE_OPTIONS | _TEXT_OPTIONS | others):
        value = getattr(request, name)
        applies = name in _OPTIONS.get(kind, _ARRAY_OPTIONS)
        if not applies and value is not None and not (name == "target" and value is False):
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
