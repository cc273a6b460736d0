"""Predictions and scores for ``fit`` and ``predict``, from rows in memory or streamed ones."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_outlier_detector, is_regressor
from sklearn.utils import get_tags

from hingemix._compute.rows import Matrix
from hingemix._compute.threads import spans
from hingemix._progress import progress_bar
from hingemix.cli._output import print_notes
from hingemix.io import (
    Dataset,
    PreparedModel,
    Split,
    is_streamed,
    map_pieces,
    quoted,
    refuse_missing,
    respell_booleans,
)

_Table = dict[str, NDArray]
# What a piece reports only so that scores can be combined.
_PARTIAL_STATISTICS = ("rows", "mean", "variance")
# The progress bar moves after so many rows.
_ROWS_PER_STEP = 20_000
_Notify = Callable[[list[str]], None]
#: By key: the name and the form in which a score is printed.
_SCORE_FORMATS = {
    "accuracy": ("accuracy", "{:.2f}%"),
    "r2": ("R²", "{:.4f}"),
    "rmse": ("RMS error", "{:.5g}"),
    "outliers": ("outliers", "{:.2f}%"),
    "log_density": ("mean log-density", "{:.5g}"),
}


@dataclass
class Predictions:
    """``tables`` gives the predictions piece by piece. After that, ``scores`` covers all rows."""

    model: PreparedModel
    split: Split
    methods: dict[str, str]
    _piece_scores: list[dict[str, float]] = field(default_factory=list)

    def tables(self, *, in_pieces: bool = True) -> Iterator[_Table]:
        printed: set[str] = set()
        predict = partial(_predict_piece, self.model, self.methods)
        split = self.split
        found = map_pieces(predict, split, "Predicting") if in_pieces else [predict(split)]
        for table, scores, notes in found:
            print_notes(note for note in notes if note not in printed)
            printed.update(notes)
            self._piece_scores.append(scores)
            yield table

    def scores(self) -> dict[str, float]:
        if not self._piece_scores:
            for _ in self.tables():
                pass

        if len(self._piece_scores) == 1:
            return {
                key: value
                for key, value in self._piece_scores[0].items()
                if key not in _PARTIAL_STATISTICS
            }

        def column(key: str) -> NDArray:
            return np.array([piece[key] for piece in self._piece_scores])

        mean, known = partial(np.average, weights=column("rows")), self._piece_scores[0]
        if "rmse" not in known:
            return {
                key: float(mean(column(key))) for key in known if key not in _PARTIAL_STATISTICS
            }
        error, centres = float(mean(column("rmse") ** 2)), column("mean")
        variance = float(mean(column("variance") + (centres - mean(centres)) ** 2))
        return ({"r2": 1 - error / variance} if variance else {}) | {"rmse": error**0.5}


def _predict_piece(model: PreparedModel, methods: dict[str, str], piece: Split) -> tuple:
    preparation = model.preparation
    if preparation.fills is None and not get_tags(model.estimator).input_tags.allow_nan:
        names = tuple(preparation.layout.feature_names or ()) or None
        refuse_missing(Dataset(piece, feature_names=names))
    X, notes = model.transform(piece), list[str]()
    table = _prediction_table(model, X, methods)
    scores: dict[str, Any] = _score(model, X, piece.y, table.get("prediction"), notes.extend)
    if "rmse" in scores and piece.y is not None:
        scores |= {"mean": piece.y.mean(), "variance": piece.y.var()}
    return table, scores | {"rows": X.shape[0]}, notes


def score_splits(model: PreparedModel, data: Dataset) -> dict[str, float]:
    """The scores of the held-out splits or, if they have none, of the training split."""

    def score_split(split: Split) -> dict[str, float]:
        if is_streamed(split):
            return Predictions(model, split, {}).scores()
        return _score(model, model.transform(split), split.y)

    def scores_of(*names: str) -> dict[str, float]:
        return {
            f"{name}_{key}": value
            for name, split in data.splits.items()
            if name in names
            for key, value in score_split(split).items()
        }

    return scores_of("validation", "test") or scores_of("train")


def join_tables(tables: Iterable[_Table]) -> _Table:
    parts = list(tables)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def wanted_methods(estimator: Any, decisions: bool, probabilities: bool) -> dict[str, str]:
    """By the name of its column or columns, each method to call."""
    name = type(estimator).__name__
    if not hasattr(estimator, "predict"):
        raise ValueError(f"This {name} makes no predictions.")
    if is_mixture(estimator):
        density = {"log_density": "score_samples"} if decisions else {}
        return {"component": "predict", "responsibility": "predict_proba"} | density
    if decisions and not hasattr(estimator, "decision_function"):
        raise ValueError(f"This {name} has no decision values. Leave out --decisions.")
    if probabilities and not hasattr(estimator, "predict_proba"):
        raise ValueError(
            f"This {name} has no probabilities. An svc or nu-svc has them if it was fitted with "
            "--probability."
        )
    methods = {"prediction": "predict"} | ({"decision": "decision_function"} if decisions else {})
    return methods | ({"probability": "predict_proba"} if probabilities else {})


def _prediction_table(
    model: PreparedModel, X: Matrix, methods: dict[str, str]
) -> dict[str, NDArray]:
    table = {}
    for title, method in methods.items():
        values = _call_in_steps(model, method, X)
        if values.ndim == 1:
            # Labels such as dates have no form of their own in JSON.
            table[title] = values if values.dtype.kind in "biuf" else values.astype(str)
            continue
        names = getattr(model.estimator, "classes_", range(values.shape[1]))
        if title == "decision" and _decides_by_pairs(model.estimator):
            names = [f"{first}_vs_{second}" for first, second in combinations(names, 2)]
        table |= {f"{title}_{name}": column for name, column in zip(names, values.T, strict=True)}
    return table


def _decides_by_pairs(estimator: Any) -> bool:
    machine = getattr(estimator, "estimator_", estimator)
    return getattr(machine, "decision_function_shape", None) == "ovo"


def _call_in_steps(model: PreparedModel, method: str, X: Matrix) -> NDArray:
    """A method's results for prepared rows, under a progress bar."""
    parts = []
    with progress_bar(X.shape[0] > _ROWS_PER_STEP, "Predicting", X.shape[0]) as advance:
        for span in spans(X.shape[0], _ROWS_PER_STEP):
            parts.append(model.call(method, X[span]))
            advance(span.stop - span.start)
    return np.concatenate(parts)


def _score(
    model: PreparedModel,
    X: Matrix,
    y: NDArray | None,
    predicted: NDArray | None = None,
    notify: _Notify = print_notes,
) -> dict[str, float]:
    """Shares are in percent. A classifier or regressor has no score without targets."""
    estimator = model.estimator
    if is_mixture(estimator):
        return {
            "log_density": float(_call_in_steps(model, "score_samples", X).mean(dtype=np.float64))
        }
    if y is None and not is_outlier_detector(estimator):
        return {}
    predicted = _call_in_steps(model, "predict", X) if predicted is None else predicted
    if y is None or is_outlier_detector(estimator):
        return {"outliers": 100 * float(np.mean(predicted < 0))}
    if is_classifier(estimator):
        return _accuracy(y, predicted, estimator.classes_, notify)
    if y.dtype.kind == "U" or predicted.ndim > 1:
        notify(["The targets do not suit this regressor, so there is no score."])
        return {}
    error, variance = float(np.mean(np.square(predicted - y))), float(np.var(y))
    return ({"r2": 1 - error / variance} if variance else {}) | {"rmse": error**0.5}


def is_mixture(estimator: Any) -> bool:
    supervised = is_classifier(estimator) or is_regressor(estimator)
    return not (supervised or is_outlier_detector(estimator))


def _accuracy(
    y: NDArray, predicted: NDArray, classes: NDArray, notify: _Notify
) -> dict[str, float]:
    y = respell_booleans(y, classes.tolist())
    if not (y.dtype.kind in "iuf" and classes.dtype.kind in "biuf"):
        y, predicted, classes = y.astype(str), predicted.astype(str), classes.astype(str)
    if len(unknown := np.setdiff1d(y, classes)):
        notify([f"The model has no class for the labels {quoted(unknown)}: they are errors."])
    return {"accuracy": 100 * int(np.sum(predicted == y)) / len(y)}


def score_facts(scores: dict[str, float]) -> list[tuple[str, str]]:
    facts = []
    for key, value in scores.items():
        kind = next(kind for kind in _SCORE_FORMATS if key.endswith(kind))
        name, form = _SCORE_FORMATS[kind]
        label = key.removesuffix(kind).replace("train", "training").replace("_", " ") + name
        facts.append((label[0].upper() + label[1:], form.format(value)))
    return facts
