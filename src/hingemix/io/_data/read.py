"""``read_data``: one file or a pair of them, for training or to suit a fitted model."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from hingemix.io._data.dataset import Dataset
from hingemix.io._data.formats import read_file
from hingemix.io._data.libsvm import FIRST_INDEX_ASSUMED, fit_to_model, share_columns
from hingemix.io._data.request import Layout, Names, Request, option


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
    stream: bool = False,
) -> Dataset:
    """Read samples and labels from a file.

    It reads MATLAB files (v4 to v7.3), NumPy's .npz and .npy, IDX folders, LIBSVM text,
    delimited text and Parquet, plain or compressed with gzip, bzip2 or xz. Plain cases need no
    option. A file that could be read in two ways is refused, with the option that settles it.

    Parameters
    ----------
    path : str or path-like
        A file, a folder of IDX or Parquet files, or "digits" for scikit-learn's embedded digits.
    target : str or False, optional
        The column or variable that holds the labels. False reads no labels.
    features : str or list of str, optional
        The columns to use, or the variable that holds the samples. Two variables are the
        training and test samples, and three the training, validation and test samples;
        ``target`` then lists as many.
    ignore : str or list of str, optional
        Columns or variables to leave out.
    text : str or list of str, optional
        Columns of a table to keep as text, even if they look like numbers.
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
        Whether the first row of delimited text names the columns.
    skip_rows : int, optional
        How many lines stand above the table.
    missing : str or list of str, optional
        Further cell values that mean "missing", such as "-999".
    first_index : {0, 1}, optional
        The index of the first feature in LIBSVM text. By default it is 0 if the file has an
        index 0, and otherwise 1, with a note.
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

    Examples
    --------
    >>> from hingemix import read_data
    >>> read_data("digits").train.X.shape
    (1797, 64)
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
    data = read_file(path, request)
    if request.layout is not None:
        data = _conform(data, request.layout, request, path, "the model")
    if request.test is not None:
        data = _add_test(data, Path(request.test), request)
    if data.first_index == 1 and request.first_index is None and request.layout is None:
        return replace(data, notes=(*data.notes, FIRST_INDEX_ASSUMED))
    return data


def _conform(data: Dataset, layout: Layout, request: Request, path: Path, owner: str) -> Dataset:
    if data.first_index is not None:
        return fit_to_model(data, layout, request.first_index)
    width = data.train.X.shape[1]
    if width != layout.n_features:
        raise ValueError(
            f"{path} has {width:,} numeric features, but {owner} has {layout.n_features:,}."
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
        # What the first file's variables had to spare, the second need not have.
        request = replace(request, ignore=None)
    other = read_file(path, replace(request, layout=layout), is_test_file=True)
    if request.first_index is not None and data.first_index is None and other.first_index is None:
        raise ValueError(f"{option('first_index')} applies to LIBSVM data only.")
    if data.first_index is not None and other.first_index is not None:
        data, other = share_columns(data, other)
    else:
        other = _conform(other, layout, request, path, "the training data")
    if len(other.splits) > 1 and other.test is None:
        raise ValueError(f"{path}, given as {option('test')}, has splits but no test split.")
    test = other.test or other.train
    if y is not None and test.y is not None and (y.dtype.kind == "U") != (test.y.dtype.kind == "U"):
        raise ValueError(f"The labels are text in only one of {path} and the training data.")
    notes = [
        f"The test samples come from {path}" + (", not the first file." if data.test else "."),
        *(f"In {path.name}: {note}" for note in other.notes if note not in data.notes),
    ]
    if y is not None and test.y is None:
        notes.append(f"{path.name} has no labels.")
    return replace(data, test=test, notes=(*data.notes, *notes))
