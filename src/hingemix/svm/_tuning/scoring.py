"""Scores the fits of a path, and lays all the scores out as ``GridSearchCV`` does."""

import time
import warnings
from copy import copy
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, r2_score
from sklearn.utils.metaestimators import available_if

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
from hingemix._sklearn_private import BaseScorer, safe_indexing
from hingemix.svm._kernel.base import decide_together, store_models
from hingemix.svm._kernel.classifiers import SVC
from hingemix.svm._kernel.samples import TrainingSamples, check_samples
from hingemix.svm._kernel.scheduler import Fit, Targets
from hingemix.svm._tuning.paths import Path

#: Beside the scores of one binary problem: its decisions on the test rows, in the targets' units.
TEST_DECISIONS = "decisions"


class _ClassifierOfDecisions(ClassifierMixin, BaseEstimator):
    """A machine that takes its own pairwise decisions for samples, and so needs no kernel."""

    def __init__(self, machine: SVC) -> None:
        self.machine = machine
        self.classes_ = machine.classes_

    def predict(self, decisions: Floats) -> NDArray:
        return self.classes_[self.machine._codes_from(decisions)]

    def decision_function(self, decisions: Floats) -> Floats:
        return self.machine._scores_from(decisions)

    @available_if(lambda self: self.machine.probability)
    def predict_proba(self, decisions: Floats) -> Floats:
        return self.machine._probabilities_from(decisions)


class Rescaled(RegressorMixin, BaseEstimator):
    """A regressor in the targets' own units. Without one, it takes its predictions for samples."""

    def __init__(self, machine: Any, offset: float, unit: float) -> None:
        self.machine, self.offset, self.unit = machine, offset, unit

    def predict(self, X: Any) -> Floats:
        found = X[:, 0] if self.machine is None else self.machine.predict(X)
        return self.offset + self.unit * found


def named_scorers(machine: Any, scoring: Any) -> dict[str, Any]:
    """Each metric's scorer. A single one is named "score"; None stands for accuracy or R²."""
    if isinstance(scoring, list | tuple | set | dict):
        # This refuses a collection that is empty or has repeats. Its scorer hides the single ones.
        check_scoring(machine, scoring)
        named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
        scorers = {name: check_scoring(machine, one) for name, one in named.items()}
    else:
        scorers = {"score": None if scoring is None else check_scoring(machine, scoring)}
    for scorer in scorers.values():
        methods = np.atleast_1d(getattr(scorer, "_response_method", "predict"))
        if not any(hasattr(machine, method) for method in methods):
            remedy = "set probability=True" if hasattr(machine, "probability") else "this has none"
            raise ValueError(f"scoring={scoring!r} needs probabilities; {remedy}.")
    return scorers


def takes_weights(scorer: Any) -> bool:
    function = scorer._score_func if isinstance(scorer, BaseScorer) else scorer
    return scorer is None or "sample_weight" in signature(function).parameters


class PathScorer(NamedTuple):
    """Scores fits on their folds' rows.

    ``given`` is X as the caller passed it, which is what a scorer of their own expects.
    """

    scorers: dict[str, Any]
    given: Any
    samples: TrainingSamples
    targets: Targets
    weights: Floats | None
    #: A regressor's scores are those of offset + unit × y, for this offset and unit.
    scaling: tuple[float, float] = (0.0, 1.0)

    @property
    def shows_models(self) -> bool:
        """Whether some scorer gets the fitted machines, and not only their decisions."""
        return not all(map(_needs_decisions_only, self.scorers.values()))

    def on(self, machine: Any, fold: Any, workers: Workers) -> "PathScorer":
        """For a ``PreparedFold``. Its machine learns the number of features."""
        X = check_samples(machine, machine.kernel, fold.X, reset=True)
        samples = machine._training_samples(X, workers)
        targets = self.targets if self.targets.n_classes else machine._read_targets(X, fold.y)
        return PathScorer(self.scorers, X, samples, targets, self.weights, (fold.offset, fold.unit))

    def is_on(self, fold: Any) -> bool:
        """Whether a ``PreparedFold`` has the very features and targets that this scorer has."""
        X, targets = self.samples.X, self.targets
        has_same_targets = targets.n_classes > 0 or (
            (fold.offset, fold.unit) == self.scaling and np.array_equal(fold.y, targets.y)
        )
        return has_same_targets and fold.X.shape == X.shape and not (fold.X != X).sum()

    def score(self, path: Path, fits: list[Fit]) -> dict[float, dict[str, Any]]:
        """For each C, the times and scores under their names in ``cv_results_``."""
        started, fold = time.perf_counter(), path.fold
        machines = [copy(machine) for machine in path.machines]
        store_models(machines, self.samples, self.targets, [path.job] * len(fits), fits)
        sign = getattr(machines[0]._model, "sign", 1.0)
        known = [sign * fit.decisions for fit in fits if fit.decisions is not None]
        if len(known) < len(fits):
            is_needed = any(map(_needs_decisions_only, self.scorers.values()))
            known = (
                decide_together(machines, safe_indexing(self.given, fold.scored))
                if is_needed
                else []
            )
        results: dict[float, dict[str, Any]] = {
            one.C: {"fit_time": sum(fit.seconds)} for one, fit in zip(machines, fits, strict=True)
        }
        start = 0
        for part, rows in fold.parts.items():
            for position, machine in enumerate(machines):
                decisions = known[position][start : start + len(rows)] if known else None
                for name, score in self._score_rows(machine, decisions, rows).items():
                    results[machine.C][f"{part}_{name}"] = score
                if part == "test" and decisions is not None and len(self.targets) == 1:
                    offset, unit = self.scaling
                    results[machine.C][TEST_DECISIONS] = offset + unit * decisions[:, 0]
            start += len(rows)
        seconds = (time.perf_counter() - started) / len(machines)
        return {C: {**scores, "score_time": seconds} for C, scores in results.items()}

    def _score_rows(self, machine: Any, decisions: Any, rows: Indices) -> dict[str, float]:
        y, scores, (offset, unit) = self.targets.y[rows], {}, self.scaling
        weights = None if self.weights is None else self.weights[rows]
        for name, scorer in self.scorers.items():
            if weights is not None and not weights.any():
                scores[name] = np.nan
            elif scorer is None and self.targets.n_classes:
                scores[name] = np.average(machine._codes_from(decisions) == y, weights=weights)
            elif scorer is None:
                scores[name] = r2_score(y, decisions[:, 0], sample_weight=weights)
            else:
                weighted = weights is not None and takes_weights(scorer)
                extra = {"sample_weight": weights} if weighted else {}
                labels = machine.classes_[y] if self.targets.n_classes else offset + unit * y
                score = scorer(*self._shown_to(scorer, machine, decisions, rows), labels, **extra)
                scores |= score if isinstance(score, dict) else {name: score}
        return scores

    def _shown_to(self, scorer: Any, machine: Any, decisions: Any, rows: Indices) -> tuple:
        """The model and the samples that a scorer gets."""
        if not _needs_decisions_only(scorer):
            model = machine if self.scaling == (0, 1) else Rescaled(machine, *self.scaling)
            return model, safe_indexing(self.given, rows)
        if self.targets.n_classes:
            return _ClassifierOfDecisions(machine), decisions
        return Rescaled(None, *self.scaling), decisions


def _needs_decisions_only(scorer: Any) -> bool:
    """scikit-learn's own scorers only pass X on. Any other may look at it, or at the model."""
    return scorer is None or isinstance(scorer, BaseScorer)


def results_table(params: list[dict[str, Any]], cells: list[list[dict[str, Any]]]) -> dict:
    """``cells`` has a row for each candidate and a column for each split."""
    table: dict[str, Any] = {"params": params}
    for name in params[0]:
        given = [candidate[name] for candidate in params]
        has_words = any(isinstance(value, str) for value in given)
        table[f"param_{name}"] = np.array(given, object if has_words else float)
    for key in [key for key in cells[0][0] if key != TEST_DECISIONS]:
        values = np.array([[cell[key] for cell in row] for row in cells], float)
        if key not in ("fit_time", "score_time"):
            table |= {f"split{k}_{key}": column.copy() for k, column in enumerate(values.T)}
        means = table[f"mean_{key}"] = values.mean(axis=1)
        with np.errstate(invalid="ignore"):
            table[f"std_{key}"] = values.std(axis=1)
        if not key.startswith("test_"):
            continue
        if not np.isfinite(means).all():
            warnings.warn(
                f"Some values of mean_{key} are not finite. A test set may lack a class, or have "
                "no weight.",
                stacklevel=4,
            )
        ranks = rankdata(np.where(np.isnan(means), np.inf, -means), method="min")
        table[f"rank_{key}"] = ranks.astype(np.int32)
    return table
