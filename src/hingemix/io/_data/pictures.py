"""Tells whether samples are pictures, and of what shape."""

import math

import numpy as np
from scipy import sparse

from hingemix._compute.rows import Matrix

_SMALLEST_SIDE = 8
_ROWS_INSPECTED = 200


def stack_shape(sample_shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape of a grey or colour picture, if one sample has such a shape."""
    shape = tuple(length for length in sample_shape if length != 1)
    return shape if len(shape) == 2 or (len(shape) == 3 and shape[2] in (3, 4)) else None


def square_shape(X: Matrix) -> tuple[int, int] | None:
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
