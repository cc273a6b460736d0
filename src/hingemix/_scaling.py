"""Finds the offset and the divisor of each feature, for every command's ``--scale``.

It also takes the logarithm of skewed columns, for ``cluster --log``.
"""

from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.rows import Floats, Matrix

# Subtracting an offset makes a sparse matrix dense, so one of lower density is only divided.
_LEAST_DENSITY_TO_SHIFT = 1 / 4
# An exponential distribution has a skewness of 2, and a normal one has 0.
_SKEWED = 1.5


class Scale(StrEnum):
    none = "none"
    standard = "standard"
    range = "range"
    max = "max"


def learn_scaling(X: Matrix, scale: str) -> tuple[Floats | None, Floats | None]:
    """What to subtract from each column, and what to divide it by. NaN is passed over."""
    # Imported here, so that --help does not wait for scikit-learn.
    from sklearn.preprocessing import MinMaxScaler, StandardScaler

    if scale == "none":
        return None, None
    if sparse.issparse(X) and X.nnz >= _LEAST_DENSITY_TO_SHIFT * X.shape[0] * X.shape[1]:
        X = X.toarray()
    if scale == "standard":
        scaler = StandardScaler(with_mean=False).fit(_as_floats(X))
        return None if sparse.issparse(X) else scaler.mean_, scaler.scale_.astype(np.float64)
    if sparse.issparse(X):
        sizes = abs(X).max(axis=0).toarray().ravel().astype(np.float64)
    else:
        extremes = MinMaxScaler().fit(_as_floats(X))
        low, high = extremes.data_min_.astype(np.float64), extremes.data_max_.astype(np.float64)
        if scale == "range":
            return low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1.0)
        sizes = np.maximum(-low, high)
    if scale == "max":
        sizes[:] = sizes.max()
    return None, np.where(sizes > 0, sizes, 1.0)


def apply_scaling(X: Matrix, offsets: Floats | None, divisors: Floats) -> Matrix:
    """A new matrix, of float64 if ``X`` is and otherwise of float32."""
    if sparse.issparse(X) and offsets is None:
        X = _as_floats(X).copy()
        X.data /= divisors[X.indices]
        return X
    X = X.toarray() if sparse.issparse(X) else X
    # NumPy works in float64 a buffer at a time, so no wider copy is made.
    scaled = np.empty(X.shape, np.result_type(X.dtype, np.float32))
    np.subtract(X, 0 if offsets is None else offsets, out=scaled)
    return np.divide(scaled, divisors, out=scaled)


def _as_floats(X: Matrix) -> Matrix:
    return X if X.dtype.kind == "f" else X.astype(np.float32)


def log_unit(column: NDArray) -> float:
    """The u of `apply_logs` for a column.

    For positive values it is so small that the result is their logarithm plus a constant. With
    zeros or negative values it is a low quantile of the sizes, so that zero stays near the rest.
    """
    sizes = np.abs(column[np.abs(column) > 0]).astype(np.float64)
    if not len(sizes):
        return 1.0
    unit = np.quantile(sizes, 0.05, method="lower") if (column <= 0).any() else sizes.min() / 1000
    return max(float(unit), sizes.max() * 1e-100)


def is_skewed(column: NDArray) -> bool:
    """Whether a column has a long right tail, which a logarithm would mostly remove."""
    column = column[~np.isnan(column)].astype(np.float64)
    if len(np.unique(column)) < 3 or column.min() < 0:
        return False
    before = _skewness(column)
    return before > _SKEWED and abs(_skewness(signed_log(column, log_unit(column)))) < before / 2


def _skewness(values: Floats) -> float:
    centred = (values - values.mean()) / np.ptp(values)
    return float(np.mean(centred**3) / np.mean(centred**2) ** 1.5)


def signed_log(values: Any, unit: Any) -> Floats:
    """sign(x) ln(1 + |x| / u). Unlike ln x, it takes whatever number a later row may hold."""
    with np.errstate(divide="ignore", invalid="ignore"):
        # In this form, |x| / u cannot overflow.
        return np.sign(values) * np.logaddexp(0, np.log(np.abs(values)) - np.log(unit))


def undo_signed_log(values: Any, unit: Any) -> Floats:
    with np.errstate(over="ignore"):
        return np.sign(values) * np.expm1(np.abs(values)) * unit


def apply_logs(X: Matrix, units: Floats | None) -> Matrix:
    """A matrix of float64 with `signed_log` of each column whose unit is not zero."""
    if units is None:
        return X
    X = X.astype(np.float64)
    if sparse.issparse(X):
        own = units[X.indices] > 0
        X.data[own] = signed_log(X.data[own], units[X.indices[own]])
    else:
        X[:, units > 0] = signed_log(X[:, units > 0], units[units > 0])
    return X
