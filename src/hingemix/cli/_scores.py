"""How well a model does on a split, for ``fit`` and ``predict``."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_outlier_detector, is_regressor

from hingemix._compute.rows import Matrix
from hingemix._compute.threads import spans
from hingemix._progress import progress_bar
from hingemix.cli._output import print_notes
from hingemix.io import PreparedModel, quoted

# The progress bar moves after so many rows.
_ROWS_PER_STEP = 20_000
Say = Callable[[list[str]], None]
#: By key: the name and the form in which a score is printed.
_FORMS = {
    "accuracy": ("accuracy", "{:.2f}%"),
    "r2": ("R²", "{:.4f}"),
    "rmse": ("RMS error", "{:.5g}"),
    "outliers": ("outliers", "{:.2f}%"),
    "log_density": ("mean log-density", "{:.5g}"),
}


def answers(model: PreparedModel, method: str, X: Matrix) -> NDArray:
    """What a method gives for prepared rows, under a progress bar."""
    parts = []
    with progress_bar(X.shape[0] > _ROWS_PER_STEP, "Predicting", X.shape[0]) as advance:
        for span in spans(X.shape[0], _ROWS_PER_STEP):
            parts.append(model.call(method, X[span]))
            advance(span.stop - span.start)
    return np.concatenate(parts)


def score(
    model: PreparedModel,
    X: Matrix,
    y: NDArray | None,
    predicted: NDArray | None = None,
    say: Say = print_notes,
) -> dict[str, float]:
    """Shares are in percent. A classifier or regressor has no score without targets."""
    estimator = model.estimator
    if is_mixture(estimator):
        return {"log_density": float(answers(model, "score_samples", X).mean(dtype=np.float64))}
    if y is None and not is_outlier_detector(estimator):
        return {}
    predicted = answers(model, "predict", X) if predicted is None else predicted
    if y is None or is_outlier_detector(estimator):
        return {"outliers": 100 * float(np.mean(predicted < 0))}
    if is_classifier(estimator):
        return _accuracy(y, predicted, estimator.classes_, say)
    if y.dtype.kind == "U" or predicted.ndim > 1:
        say(["The targets do not suit this regressor, so there is no score."])
        return {}
    error, spread = float(np.mean(np.square(predicted - y))), float(np.var(y))
    return ({"r2": 1 - error / spread} if spread else {}) | {"rmse": error**0.5}


def is_mixture(estimator: Any) -> bool:
    supervised = is_classifier(estimator) or is_regressor(estimator)
    return not (supervised or is_outlier_detector(estimator))


def _accuracy(y: NDArray, predicted: NDArray, classes: NDArray, say: Say) -> dict[str, float]:
    if not (y.dtype.kind in "iuf" and classes.dtype.kind in "biuf"):
        y, predicted, classes = y.astype(str), predicted.astype(str), classes.astype(str)
    if len(unknown := np.setdiff1d(y, classes)):
        say([f"The model has no class for the labels {quoted(unknown)}: they are errors."])
    return {"accuracy": 100 * int(np.sum(predicted == y)) / len(y)}


def score_facts(scores: dict[str, float]) -> list[tuple[str, str]]:
    facts = []
    for key, value in scores.items():
        kind = next(kind for kind in _FORMS if key.endswith(kind))
        name, form = _FORMS[kind]
        label = key.removesuffix(kind).replace("train", "training").replace("_", " ") + name
        facts.append((label[0].upper() + label[1:], form.format(value)))
    return facts
