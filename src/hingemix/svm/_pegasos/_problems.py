"""The binary problems that a run solves."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Matrix, native_rows, row_spans, squared_norms
from hingemix._compute.threads import Workers


@dataclass
class Problems:
    """Problems on the same rows: problem k has y = +1 for the class ``positives[k]``."""

    X: Matrix
    codes: NDArray[np.integer]
    positives: range
    lamda: float
    #: None when all are 1.
    weights: Floats | None = None
    #: The value of one more feature, whose term is the intercept. Zero for none.
    constant: float = 0.0


def positive_classes(n_classes: int) -> range:
    """Two classes make one problem; more make one each."""
    return range(1, 2) if n_classes == 2 else range(n_classes)


def one_vs_rest(
    X: Matrix,
    codes: NDArray[np.integer],
    n_classes: int,
    lamda: float,
    weights: Floats,
    constant: float,
) -> Problems:
    positives = positive_classes(n_classes)
    return Problems(
        X, codes, positives, float(lamda), None if (weights == 1).all() else weights, constant
    )


def typical_value(squares: float, count: float) -> float:
    """The root mean square of the values other than zero, or 1 if there are none.

    A constant feature of this size is learnt as fast as the others. One of size 1 would hardly
    move beside pixels up to 255, and would swamp the small values of normalised text.
    """
    with np.errstate(invalid="ignore"):
        return float(np.sqrt(squares / count)) if squares else 1.0


def sum_values(X: Matrix, weights: Floats, workers: Workers) -> tuple[float, float]:
    """Weighted sums of the squares of the values, and of the number that are not zero."""
    rows, counts = native_rows(X), np.empty(X.shape[0])
    workers.map(lambda span: core().count_nonzeros(rows, span.start, counts[span]), row_spans(X))
    with np.errstate(over="ignore", invalid="ignore"):
        return (weights * squared_norms(X, workers)).sum(), (weights * counts).sum()
