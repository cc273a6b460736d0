"""What the readers return, and the checks on its values and shapes."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.rows import Matrix
from hingemix.io._data.request import option, quoted

# A model has a weight for every column, so a longer side is allowed only with enough values.
_ALLOWED_SPARSE_LENGTH = 2**24
_LENGTH_PER_VALUE = 10
_SMALLEST_SIDE = 8
_ROWS_INSPECTED = 200


@dataclass(frozen=True, eq=False)
class Split:
    """The samples of one part of a data set.

    Attributes
    ----------
    X : ndarray or CSR matrix of shape (n_samples, n_features)
        The numeric features: uint8, float32 or float64. A missing cell is NaN.
    y : ndarray of shape (n_samples,) or None
        The targets: int64 if all are whole, otherwise float64 or str. None if there are none.
    text : dict of str to ndarray
        A table's text columns by name, as object arrays of str. A missing cell is None.
    kept : dict of str to ndarray
        The columns that ``keep`` named, as text, spelt as in the file.

    Notes
    -----
    With ``read_data(..., stream=True)``, the arrays stay in their file. They have ``shape`` and
    ``dtype``, and ``X[start:stop]`` reads some rows.

    Examples
    --------
    >>> from hingemix import read_data
    >>> train = read_data("digits").train
    >>> train.X.dtype.name, train.y[:3].tolist(), train.text
    ('uint8', [0, 1, 2], {})
    """

    X: Matrix
    y: NDArray | None = None
    text: dict[str, NDArray] = field(default_factory=dict)
    # The header of ``X``'s columns, by which a loaded model finds its own.
    _names: tuple[str, ...] | None = field(default=None, repr=False)
    kept: dict[str, NDArray] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The contents of a data file, as `read_data` returns them.

    Attributes
    ----------
    train : Split
        The training samples, or all samples if the file has no splits.
    validation, test : Split or None
        None if the file has no such split.
    feature_names : tuple of str or None
        The name of each column of ``X``. Only tables have them.
    target_name : str or None
        The column or variable that ``y`` came from.
    image_shape : tuple of int or None
        If the samples are pictures, ``row.reshape(image_shape)`` is one, upright.
    notes : tuple of str
        Each choice that the reader made, as a sentence.
    first_index : int or None
        For LIBSVM text, the index that the first column of ``X`` has in the file: 0 or 1.
    missing : tuple of str
        The cell values that the option ``missing`` named. A saved model remembers them.
    splits : dict of str to Split
        The splits that exist, under the keys "train", "validation" and "test".

    Examples
    --------
    >>> from hingemix import read_data
    >>> data = read_data("digits")
    >>> list(data.splits), data.target_name
    (['train'], 'digit')
    >>> data.train.X[0].reshape(data.image_shape).shape
    (8, 8)
    """

    train: Split
    validation: Split | None = None
    test: Split | None = None
    feature_names: tuple[str, ...] | None = None
    target_name: str | None = None
    image_shape: tuple[int, ...] | None = None
    notes: tuple[str, ...] = ()
    first_index: int | None = None
    missing: tuple[str, ...] = ()

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that exist, under the keys "train", "validation" and "test"."""
        every = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in every.items() if split is not None}


def require_target(data: Dataset) -> None:
    """Refuse data whose training samples have no labels."""
    if data.train.y is None:
        columns = [*(data.feature_names or ()), *data.train.text]
        found = f"Columns found: {quoted(columns)}." if columns else " ".join(data.notes)
        raise ValueError(
            f"The data has no labels. {found} Name the labels with {option('target')}."
        )


def refuse_text(data: Dataset) -> None:
    """Refuse a table with text columns, naming them."""
    if data.train.text:
        raise ValueError(
            f"Only numbers can be used here, but these columns hold text: "
            f"{quoted(data.train.text)}. Leave them out with {option('ignore')}."
        )


def refuse_missing(data: Dataset) -> None:
    """Refuse NaN among the numeric features, naming the columns and the first row."""
    for name, split in data.splits.items():
        rows, columns = find_cells(split.X, np.isnan)
        if not len(rows):
            continue
        where = f"sample {rows[0] + 1:,}" + (f" of the {name} split" if name != "train" else "")
        advice = f", or leave the columns out with {option('ignore')}" if data.feature_names else ""
        raise ValueError(
            f"Missing values (NaN) cannot be used here. There are {len(rows):,}, the first in "
            f"{where}, in {describe_columns(data, columns)}. Fill or remove them{advice}."
        )


def find_cells(X: Matrix, test: np.ufunc) -> tuple[NDArray, NDArray]:
    """The rows and columns of the cells that pass ``test``, which only NaN or infinity may."""
    values = X.data if sparse.issparse(X) else X
    # The extremes show NaN and infinity without a mask as large as the data.
    if (
        values.dtype.kind != "f"
        or np.isfinite([values.min(initial=0), values.max(initial=0)]).all()
    ):
        return np.empty(0, int), np.empty(0, int)
    if not sparse.issparse(X):
        rows, columns = np.nonzero(test(X))
        return rows, columns
    found = np.flatnonzero(test(values))
    return np.searchsorted(X.indptr, found, side="right") - 1, X.indices[found]


def describe_columns(data: Dataset, columns: NDArray) -> str:
    """Columns of ``X`` by name, or by number from 1."""
    names = data.feature_names
    labels = [names[j] if names else str(j + 1) for j in np.unique(columns)]
    return f"column{'s' if len(labels) > 1 else ''} {quoted(labels)}"


def as_targets(values: NDArray, source: str) -> NDArray:
    """Labels as int64 if all are whole, otherwise as float64 or str."""
    if values.dtype.kind in "US" or (values.dtype == object and isinstance(values[0], str)):
        # MATLAB pads the rows of a character matrix.
        return np.strings.rstrip(values.astype(str))
    if values.dtype.kind in "biu":
        return values.astype(np.int64)
    if values.dtype.kind != "f":
        raise ValueError(f"{source} holds neither real numbers nor text, so it cannot be labels.")
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise ValueError(f"{source} has NaN or infinity as the label of sample {bad[0] + 1:,}.")
    values = values.astype(np.float64)
    whole = (values == np.trunc(values)).all() and np.abs(values).max(initial=0) <= 2**53
    return values.astype(np.int64) if whole else values


def check_sparse_shape(X: Matrix) -> None:
    """Refuse a sparse matrix whose size is out of all proportion to its values."""
    limit = max(_ALLOWED_SPARSE_LENGTH, _LENGTH_PER_VALUE * X.nnz)
    if max(X.shape) > limit + 1:
        raise ValueError(
            f"An index or header claims a matrix of about {X.shape[0]:,} × {X.shape[1]:,}, with "
            f"only {X.nnz:,} values; the limit for so few is {limit:,} on a side. Renumber the "
            "features if the index is meant."
        )


def checked_sparse(matrix: Matrix) -> Matrix:
    """Refuse invalid indices, which SciPy's compiled routines would trust."""
    if matrix.format in ("csr", "csc", "bsr"):
        # SciPy's own check passes over the offsets of a matrix that claims to have no values.
        if (np.diff(matrix.indptr) < 0).any():
            raise ValueError("a sparse matrix's offsets fall")
        matrix.check_format(full_check=True)
    return matrix


def picture_shape(sample_shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape of a grey or colour picture, if one sample has such a shape."""
    shape = tuple(length for length in sample_shape if length != 1)
    return shape if len(shape) == 2 or (len(shape) == 3 and shape[2] in (3, 4)) else None


def square_picture_shape(X: Matrix) -> tuple[int, int] | None:
    """(side, side) if the rows look like flattened square pictures.

    In a picture, a pixel is more like the one below it than like one half a row further on.
    """
    side = math.isqrt(X.shape[1])
    if sparse.issparse(X) or side < _SMALLEST_SIDE or side * side != X.shape[1]:
        return None
    rows = np.asarray(X[:: max(1, len(X) // _ROWS_INSPECTED)], dtype=np.float64)
    with np.errstate(all="ignore"):
        below, aside = (np.abs(rows[:, k:] - rows[:, :-k]).mean() for k in (side, side // 2))
    return (side, side) if below < 0.75 * aside else None
