"""One view of the rows of a dense or CSR matrix of uint8, float32 or float64."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.native import core
from hingemix._compute.threads import Workers, spans

#: A C-ordered array or a canonical CSR matrix, as ``check_features`` returns it.
Matrix: TypeAlias = Any
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]

_PRODUCTS_PER_TASK = 1 << 21


def native_rows(X: Matrix) -> Any:
    """The native view of ``X``. It shares the values and keeps them alive."""
    if not sparse.issparse(X):
        return core().dense_rows(X)
    return core().sparse_rows(
        np.ascontiguousarray(X.data),
        np.ascontiguousarray(X.indices, dtype=np.int32),
        np.ascontiguousarray(X.indptr, dtype=np.int64),
        X.shape[1],
    )


def row_spans(X: Matrix, passes: int = 1) -> list[slice]:
    """Runs of rows that are each worth one task, if a task reads them ``passes`` times."""
    per_row = max(1, passes * X.size // max(1, X.shape[0]))
    return spans(X.shape[0], max(1, _PRODUCTS_PER_TASK // per_row))


def linear_scores(X: Matrix, weights: Floats, workers: Workers) -> Floats:
    """``X @ weights.T`` in float64, without a float64 copy of ``X``."""
    rows, weights = native_rows(X), np.ascontiguousarray(weights, dtype=np.float64)
    scores = np.empty((X.shape[0], len(weights)))
    workers.map(
        lambda span: rows.dot(weights, span.start, scores[span]), row_spans(X, len(weights))
    )
    return scores


def squared_norms(X: Matrix, workers: Workers) -> Floats:
    """The squared length of each row, in float64."""
    rows, norms = native_rows(X), np.empty(X.shape[0])
    workers.map(lambda span: rows.squared_norms(span.start, norms[span]), row_spans(X))
    return norms
