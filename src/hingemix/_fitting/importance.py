"""How much each of a table's columns moves a model's answers."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hingemix._compute.rows import Floats
from hingemix.io import PreparedModel, Split, is_mixture, take_rows
from hingemix.svm import explain

_MOST_ROWS, _FEWEST_ROWS = 500, 8
# Rows × background rows × support vectors × columns, for an RBF model: about a second.
_KERNEL_WORK = 2e8
_MOST_VALUES = 2e7
_MOST_SHUFFLED_COLUMNS = 100


class Importance(NamedTuple):
    """The columns, with the most important first."""

    names: list[str]
    sizes: Floats
    n_rows: int
    #: Whether the sizes are those of Shapley values, and not of the changes after shuffling.
    is_exact: bool


def column_importance(model: PreparedModel, rows: Split, seed: int) -> Importance | None:
    """On a sample of the rows. None if the model has too many features to examine."""
    estimator = getattr(model.estimator, "best_estimator_", model.estimator)
    preparation, order = model.preparation, np.random.default_rng(seed).permutation(rows.X.shape[0])
    n_columns = len(preparation.column_names) or preparation.width
    is_exact = hasattr(estimator, "intercept_") and getattr(estimator, "kernel", "rbf") in (
        "rbf",
        "linear",
    )
    n_rows = min(
        _MOST_ROWS, int(_MOST_VALUES / n_columns / np.size(getattr(estimator, "intercept_", 1)))
    )
    if getattr(estimator, "kernel", None) == "rbf":
        affordable = math.sqrt(_KERNEL_WORK / n_columns / max(1, len(estimator.support_)))
        n_rows = min(n_rows, max(_FEWEST_ROWS, int(affordable)))
    if min(n_rows, len(order)) < 2 or not (is_exact or n_columns <= _MOST_SHUFFLED_COLUMNS):
        return None
    sample = take_rows(rows, np.sort(order[:n_rows]))
    names = preparation.column_names or [f"feature {j + 1}" for j in range(n_columns)]
    if is_exact:
        values = np.abs(explain(model, sample, sample).values)
        sizes = values.reshape(len(values), n_columns, -1).mean(axis=(0, 2))
    else:
        sizes = _changes_by_shuffling(model, sample, n_columns, seed)
    ranked = np.argsort(-sizes, kind="stable")
    return Importance([names[j] for j in ranked], sizes[ranked], sample.X.shape[0], is_exact)


def _changes_by_shuffling(model: PreparedModel, rows: Split, n_columns: int, seed: int) -> Floats:
    methods = (
        ("score_samples",) if is_mixture(model.estimator) else ("decision_function", "predict")
    )
    method = next(filter(model.has, methods))
    X: Any = model.features(rows)
    X = X.toarray() if sparse.issparse(X) else X
    before, owners = model.call(method, X), model.preparation.feature_columns
    shuffled = X[np.random.default_rng(seed).permutation(len(X))]
    after = (model.call(method, np.where(owners == j, shuffled, X)) for j in range(n_columns))
    return np.array([np.abs(answers - before).mean() for answers in after])
