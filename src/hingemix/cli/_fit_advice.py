"""Notes for a fit that will converge, and yet is unlikely to be the model that the user wants."""

from typing import Any

import numpy as np
from sklearn.base import is_regressor

from hingemix.cli._scores import is_mixture
from hingemix.io import Dataset, is_streamed

_UNLIKE_RANGES = 100
_WIDE_TARGETS = 10
_NARROW_TARGETS = 2


def unit_notes(
    data: Dataset, estimator: Any, given: dict[str, Any], *, is_scaled: bool
) -> list[str]:
    """An SVM's defaults suit features and targets of about unit size."""
    if is_streamed(data.train) or is_mixture(estimator):
        return []
    notes = [] if is_scaled else _feature_notes(data)
    return notes + (_target_notes(data, estimator, given) if is_regressor(estimator) else [])


def _feature_notes(data: Dataset) -> list[str]:
    X, names = data.train.X, data.feature_names
    if not names or data.image_shape:
        return []
    ranges = np.fmax.reduce(X).astype(np.float64) - np.fmin.reduce(X)
    varying = np.flatnonzero(ranges > 0)
    if not len(varying):
        return []
    narrow, wide = varying[ranges[varying].argmin()], varying[ranges[varying].argmax()]
    if ranges[wide] / _UNLIKE_RANGES < ranges[narrow]:
        return []
    return [
        f"Column {names[wide]!r} spans {ranges[wide]:g} and {names[narrow]!r} only "
        f"{ranges[narrow]:g}. If their units differ, add --scale standard."
    ]


def _target_notes(data: Dataset, estimator: Any, given: dict[str, Any]) -> list[str]:
    deviation = float(np.std(np.asarray(data.train.y)))
    start = f"The targets' deviation is {deviation:.3g}, so the default"
    # With a squared loss, C has no unit.
    is_squared = given.get("loss", "").startswith("squared")
    if "C" not in given and not is_squared and deviation > _WIDE_TARGETS * estimator.C:
        return [f"{start} C may fit too loosely. Try --C {float(f'{deviation:.0e}'):g}."]
    epsilon = getattr(estimator, "epsilon", 0)
    if "epsilon" not in given and 0 < deviation < _NARROW_TARGETS * epsilon:
        return [f"{start} ε ignores much of it. Try --epsilon {deviation / 10:.1g}."]
    return []


def edge_notes(search: Any, *, is_scaled: bool) -> list[str]:
    """Where the score still rises at the end of the grid, the best value may lie beyond it."""
    scores, notes = search.cv_results_["mean_test_score"], []
    for name, best in search.best_params_.items():
        tried = search.cv_results_[f"param_{name}"]
        if tried.dtype == object or len(set(tried)) < 3 or tried.min() < best < tried.max():
            continue
        if scores[tried != best].max() < search.best_score_:
            advice = "" if is_scaled else ", or add --scale standard if the columns' units differ"
            notes.append(f"The best {name} is at the edge of the grid. Widen --{name}{advice}.")
    return notes
