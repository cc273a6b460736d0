"""The predictions of a linear model, for the exact solvers and for Pegasos."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Floats, Matrix, linear_scores
from hingemix._compute.threads import Workers, spans
from hingemix._validation import finite_scores

_SCORES_PER_BLOCK = 1 << 20


def affine_scores(X: Matrix, coef: Floats, intercept: Floats, n_jobs: int | None) -> Floats:
    """``X @ coef.T + intercept`` in float64, with no other array of that size."""
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(X, np.ndarray) and X.dtype == np.float64:
            scores = X @ coef.T
        else:
            with Workers(n_jobs) as workers:
                scores = linear_scores(X, coef, workers)
        scores += intercept
    for rows in _blocks(*scores.shape):
        finite_scores(scores[rows], X)
    return scores


def best_classes(X: Matrix, classes: NDArray, scores_of: Callable[[Matrix], Floats]) -> NDArray:
    """The class with the highest score in each row. With two classes, there is one score."""

    def choose(rows: Matrix) -> NDArray:
        scores = scores_of(rows)
        return classes.take(scores[:, 0] > 0 if len(classes) == 2 else scores.argmax(axis=1))

    if len(blocks := _blocks(X.shape[0], len(classes))) == 1:
        return choose(X)
    chosen = np.empty(X.shape[0], classes.dtype)
    for rows in blocks:
        chosen[rows] = choose(X[rows])
    return chosen


def _blocks(n_rows: int, n_scores: int) -> list[slice]:
    return spans(n_rows, max(1, _SCORES_PER_BLOCK // n_scores))
