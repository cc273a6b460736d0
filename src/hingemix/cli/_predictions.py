"""Predictions and scores for ``fit`` and ``predict``, from rows in memory or streamed ones."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import typer
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from hingemix._compute.rows import Matrix
from hingemix._compute.threads import spans
from hingemix._fitting import SCORE_NAMES, Assessment, assess
from hingemix._progress import progress_bar
from hingemix.cli._output import print_notes
from hingemix.io import (
    Answers,
    Dataset,
    PreparedModel,
    Split,
    decides_by_pairs,
    is_mixture,
    is_streamed,
    map_pieces,
    refuse_missing,
    with_kept,
)

_Table = dict[str, NDArray]
# The progress bar moves after so many rows.
_ROWS_PER_STEP = 20_000
# Of rows that come in pieces, about so many answers are kept for the scores that do not add up.
_MOST_KEPT_ANSWERS = 2_000_000
_SCORES_THAT_ADD_UP = ("accuracy", "mae", "outliers", "log_density")
_MOST_CLASSES_SHOWN = 10
_SOURCES = {"cv": "CV ", "oob": "out-of-bag ", "train": "training ", "": ""}


class _Piece(NamedTuple):
    """What some rows add to the scores."""

    #: All of their answers, or a sample.
    answers: Answers
    n_rows: int
    #: If it is a sample: the means over all the rows.
    means: dict[str, float]


@dataclass
class Predictions:
    """``tables`` gives the predictions piece by piece. Then ``assessment`` covers all rows."""

    model: PreparedModel
    split: Split
    methods: dict[str, str]
    #: What to add to a prediction for the ends of its interval.
    ends: tuple[float, float] | None = None
    #: Whether the assessment needs probabilities even where it has decisions.
    with_probabilities: bool = False
    _pieces: list[_Piece] = field(default_factory=list)

    def tables(self, *, in_pieces: bool = True) -> Iterator[_Table]:
        size = self.split.X.shape[0] * len(getattr(self.model.estimator, "classes_", [0]))
        share = min(1.0, _MOST_KEPT_ANSWERS / size) if in_pieces else 1.0
        options = self.methods, self.ends, self.with_probabilities, share
        predict, split = partial(_predict_piece, self.model, *options), self.split
        for table, piece in (
            map_pieces(predict, split, "Predicting") if in_pieces else [predict(split)]
        ):
            self._pieces.append(piece)
            yield table

    def assessment(self, source: str = "") -> Assessment:
        if not self._pieces:
            for _ in self.tables(in_pieces=is_streamed(self.split)):
                pass
        pieces = self._pieces
        found = assess(self.model.estimator, Answers.joined([p.answers for p in pieces]), source)
        if not (found.scores and pieces[0].means):
            return found
        mean = partial(np.average, weights=[piece.n_rows for piece in pieces])
        columns = {key: np.array([piece.means[key] for piece in pieces]) for key in pieces[0].means}
        exact = {key: float(mean(columns[key])) for key in _SCORES_THAT_ADD_UP if key in columns}
        if "rmse" in columns:
            error, centres = float(mean(columns["rmse"] ** 2)), columns["mean"]
            variance = float(mean(columns["variance"] + (centres - mean(centres)) ** 2))
            exact |= ({"r2": 1 - error / variance} if variance else {}) | {"rmse": error**0.5}
        note = f"Baselines, AUC and scores by class are those of {found.n_rows:,} random rows."
        return replace(found, scores=found.scores | exact, notes=(*found.notes, note))

    def coverage(self, found: Assessment) -> dict[str, float]:
        """The percentage of the targets that lie in their intervals, if there are both."""
        if self.ends is None or "rmse" not in found.scores:
            return {}
        errors = np.asarray(found.answers.y) - np.asarray(found.answers.predicted)
        return {
            "coverage": 100 * float(np.mean((self.ends[0] <= errors) & (errors <= self.ends[1])))
        }


def _predict_piece(
    model: PreparedModel,
    methods: dict[str, str],
    ends: tuple[float, float] | None,
    with_probabilities: bool,
    share: float,
    piece: Split,
) -> tuple[_Table, _Piece]:
    preparation = model.preparation
    if preparation.fills is None and not get_tags(model.estimator).input_tags.allow_nan:
        names = tuple(preparation.layout.feature_names or ()) or None
        refuse_missing(Dataset(piece, feature_names=names))
    ask = cache(partial(_call_in_steps, model, X=model.transform(piece)))
    table = _prediction_table(model, ask, methods)
    if ends is not None:
        table |= {"lower": ask("predict") + ends[0], "upper": ask("predict") + ends[1]}
    return with_kept(piece.kept, table), _answers(model, piece, ask, with_probabilities, share)


def _answers(
    model: PreparedModel, piece: Split, ask: Callable, with_probabilities: bool, share: float
) -> _Piece:
    y, n_rows = piece.y, piece.X.shape[0]
    is_supervised = is_classifier(model.estimator) or is_regressor(model.estimator)
    if y is None and is_supervised:
        return _Piece(Answers(None, np.empty(0)), 0, {})
    labels = None if y is None else np.ma.getdata(y)
    answers = Answers.of(model, labels, ask, with_probabilities=with_probabilities)
    if y is not None and np.ma.is_masked(y):
        # Rows without a target are predicted, but not scored.
        answers, n_rows = answers.take(~np.ma.getmaskarray(y)), int(np.ma.count(y))
    if share == 1:
        return _Piece(answers, n_rows, {})
    means = dict(assess(model.estimator, answers, "").scores)
    if "rmse" in means:
        means |= {"mean": float(np.mean(np.asarray(y))), "variance": float(np.var(np.asarray(y)))}
    means = {key: value for key, value in means.items() if key not in ("r2", "auc")}
    return _Piece(answers.take(np.random.default_rng(0).random(n_rows) < share), n_rows, means)


def join_tables(tables: Iterable[_Table]) -> _Table:
    parts = list(tables)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def wanted_methods(
    model: PreparedModel, decisions: bool, probabilities: bool, interval: float | None
) -> tuple[dict[str, str], tuple[float, float] | None]:
    """By the name of its column or columns, each method to call; and the intervals' ends."""
    name, causes, ends = type(model.estimator).__name__, [], None
    if not model.has("predict"):
        raise ValueError(f"This {name} makes no predictions.")
    methods = {"prediction": "predict"} | ({"decision": "decision_function"} if decisions else {})
    methods |= {"probability": "predict_proba"} if probabilities else {}
    if is_mixture(model.estimator):
        methods = {"component": "predict", "responsibility": "predict_proba"}
        methods |= {"log_density": "score_samples"} if decisions else {}
    if "decision" in methods and not model.has("decision_function"):
        causes.append(f"This {name} has no decision values. Leave out --decisions.")
    if probabilities and not model.has("predict_proba"):
        causes.append(
            f"This {name} has no probabilities. A classifier has them if it was fitted with "
            "--auto, and an svc or nu-svc with --probability."
        )
    try:
        ends = None if interval is None else model.interval_ends(interval)
    except ValueError as error:
        causes.append(str(error))
    if causes:
        raise ValueError(" ".join(causes))
    return methods, ends


def _prediction_table(model: PreparedModel, ask: Callable, methods: dict[str, str]) -> _Table:
    table = {}
    for title, method in methods.items():
        values = ask(method)
        if values.ndim == 1:
            # Labels such as dates have no form of their own in JSON.
            table[title] = values if values.dtype.kind in "biuf" else values.astype(str)
            continue
        names = getattr(model.estimator, "classes_", range(values.shape[1]))
        if title == "decision" and decides_by_pairs(model.estimator):
            names = [f"{first}_vs_{second}" for first, second in combinations(names, 2)]
        table |= {f"{title}_{name}": column for name, column in zip(names, values.T, strict=True)}
    return table


def _call_in_steps(model: PreparedModel, method: str, X: Matrix) -> NDArray:
    """A method's results for prepared rows, under a progress bar."""
    parts = []
    with progress_bar(X.shape[0] > _ROWS_PER_STEP, "Predicting", X.shape[0]) as advance:
        for span in spans(X.shape[0], _ROWS_PER_STEP):
            parts.append(model.call(method, X[span]))
            advance(span.stop - span.start)
    return np.concatenate(parts)


def score_facts(found: Assessment, *, by_class: bool = True) -> list[tuple[str, str]]:
    """A line for each score with its baseline, and one for each class."""
    facts, source = [], _SOURCES.get(found.source, found.source + " ")
    if found.source == "cv":
        how = f"in {found.n_folds} folds, ± their deviation" if found.n_folds > 1 else "held out"
        facts.append(("Cross-validated", f"{found.n_rows:,} rows, {how}"))
    for key in found.scores:
        label, (score, baseline) = source + SCORE_NAMES[key], found.described(key)
        facts.append(
            (label[0].upper() + label[1:], f"{score}  ({baseline})" if baseline else score)
        )
    classes: list[Any] = found.by_class() if by_class else []
    if (n_classes := len(classes)) > _MOST_CLASSES_SHOWN:
        classes = sorted((one for one in classes if one[1]), key=lambda one: one[2])
        classes = classes[: _MOST_CLASSES_SHOWN // 2]
        facts.append(("Lowest recall", f"{len(classes)} of {n_classes:,} classes; --json has all"))
    for label, size, *shares in classes:
        recall, precision = ("none" if share is None else f"{share:.2f}%" for share in shares)
        facts.append(("Class", f"{label!r}: recall {recall}, precision {precision}, {size:,} rows"))
    return facts


def print_remarks(found: Assessment) -> None:
    print_notes(found.notes)
    if found.warning:
        typer.echo(f"Warning: {found.warning}", err=True)
