"""Finds the offset and the divisor of each feature, for every command's ``--scale``."""

from enum import StrEnum

import numpy as np
from scipy import sparse

from hingemix._compute.rows import Floats, Matrix

# Subtracting an offset makes a sparse matrix dense, so one of lower density is only divided.
_LEAST_DENSITY_TO_SHIFT = 1 / 4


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
