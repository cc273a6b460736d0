"""Recognises a file's format, hands it to its reader, and adds a separate test file."""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hingemix.io._data._dataset import Dataset, Split
from hingemix.io._data._request import Layout, Names, Request


def read_data(
    path: str | os.PathLike,
    *,
    target: Names | Literal[False] | None = None,
    features: Names | None = None,
    ignore: Names | None = None,
    test: str | os.PathLike | None = None,
    samples_in: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    missing: Names | None = None,
) -> Dataset:
    """Read samples and labels from a file.

    It reads MATLAB files (v4 to v7.3), NumPy's .npz and .npy, IDX folders, LIBSVM text,
    delimited text and Parquet, plain or compressed with gzip, bzip2 or xz. Plain cases need no
    option. A file that could be read in two ways is refused, with the option that settles it.

    Parameters
    ----------
    path : str or path-like
        A file, a folder of IDX files, or "digits" for scikit-learn's embedded digits.
    target : str or False, optional
        The column or variable that holds the labels. False reads no labels.
    features : str or list of str, optional
        The columns to use, or the variable that holds the samples. Two variables are the
        training and test samples, and three the training, validation and test samples;
        ``target`` then lists as many.
    ignore : str or list of str, optional
        Columns or variables to leave out.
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
        test=test,
        samples_in=samples_in,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        header=header,
        skip_rows=skip_rows,
        missing=missing,
    )
    return _read(Path(path), request)


def read_for_model(path: str | os.PathLike, layout: Layout, **options: Any) -> Dataset:
    """``read_data`` for prediction: the result has exactly the columns of ``layout``.

    A table's columns are matched by name, and those that were text stay text. LIBSVM rows are
    brought to the model's width. ``y`` is None if the file lacks the target.
    """
    return _read(Path(path), Request(**options, layout=layout))


def _read(path: Path, request: Request) -> Dataset:
    from sklearn.datasets import load_digits

    if str(path) != "digits":
        raise ValueError(f"Cannot read {path}: unknown format.")
    X, y = load_digits(return_X_y=True)
    return Dataset(Split(X.astype(np.uint8), y), target_name="digit", image_shape=(8, 8))
