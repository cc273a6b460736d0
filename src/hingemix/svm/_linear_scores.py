"""The predictions of a linear model, for the exact solvers and for Pegasos."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.rows import Floats, Matrix, linear_scores
from hingemix._compute.threads import Workers, spans
from hingemix._validation import check_features, finite_scores

_SCORES_PER_BLOCK = 1 << 20


def check_rows_to_predict(model: Any, X: Any) -> Matrix:
    # scikit-learn's check takes longer than predicting one row, so it only raises the error.
    if not hasattr(model, "coef_"):
        check_is_fitted(model)
    return check_features(model, X, reset=False)


def affine_scores(X: Matrix, coef: Floats, intercept: Floats, n_jobs: int | None) -> Floats:
    """``X @ coef.T + intercept`` in float64, with no other array of that size."""
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(X, np.ndarray) and X.dtype == np.float64:
            scores = X @ coef.T
        else:
            with Workers(n_jobs) as workers:
                scores = linear_scores(X, coef, workers)
        scores += intercept
    if scores.size <= _SCORES_PER_BLOCK:
        return finite_scores(scores, X)
    for rows in _blocks(*scores.shape):
        finite_scores(scores[rows], X)
    return scores


def best_classes(X: Matrix, classes: NDArray, scores_of: Callable[[Matrix], Floats]) -> NDArray:
    """The class with the highest score in each row. With two classes, there is one score."""

    def choose(rows: Matrix) -> NDArray:
        scores = scores_of(rows)
        return classes.take(scores[:, 0] > 0 if len(classes) == 2 else scores.argmax(axis=1))

    if X.shape[0] * len(classes) <= _SCORES_PER_BLOCK:
        return choose(X)
    chosen = np.empty(X.shape[0], classes.dtype)
    for rows in _blocks(X.shape[0], len(classes)):
        chosen[rows] = choose(X[rows])
    return chosen


def _blocks(n_rows: int, n_scores: int) -> list[slice]:
    return spans(n_rows, max(1, _SCORES_PER_BLOCK // n_scores))
