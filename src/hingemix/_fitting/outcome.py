"""A fitted model with its evidence: scores on rows that it has not seen."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

from hingemix._fitting.scores import Assessment, assess
from hingemix.io import (
    Answers,
    Dataset,
    Folds,
    PreparedModel,
    Split,
    cross_validate,
    is_streamed,
    make_folds,
)

# Past this many rows, one fold gives a score that is steady enough.
_MOST_ROWS_FOR_ALL_FOLDS = 20_000


@dataclass
class Outcome:
    """What ``fit`` prints, saves and reports."""

    model: PreparedModel
    #: What the model's file holds: the same, or a `TableModel` around it.
    saved: Any
    data: Dataset
    #: The search that chose the model's parameters, and any that lost to it.
    search: Any = None
    rivals: list[Any] = field(default_factory=list)
    #: The answers of cross-validation, if they are known already.
    held_out: Answers | None = None
    #: Those that the search's own folds gave. They are used if no split gives a score.
    search_answers: Answers | None = None
    #: The most trustworthy one comes first.
    assessments: list[Assessment] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def candidates(self) -> list[dict[str, Any]]:
        """Each model that was tried, with its cross-validated score, in JSON's types."""
        return [
            {
                "kernel": getattr(getattr(search, "estimator", search), "kernel", "linear"),
                "parameters": parameters,
                "score": float(score) if np.isfinite(score) else None,
            }
            for search in (self.search, *self.rivals)
            for parameters, score in zip(
                search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True
            )
        ]


def scoring_folds(estimator: Any, rows: Split, n_folds: int, seed: int) -> Folds:
    folds = make_folds(estimator, rows, n_folds, seed)
    return folds[:1] if rows.X.shape[0] > _MOST_ROWS_FOR_ALL_FOLDS else folds


def assess_splits(
    outcome: Outcome,
    assess_rows: Callable[[Split, str], Assessment],
    n_folds: int,
    seed: int,
    *,
    with_training: bool,
) -> None:
    """Score the held-out splits or, if they give no score, cross-validate.

    In the second case the training rows are scored too, if that fails or ``with_training``.
    """
    model, splits = outcome.model, outcome.data.splits
    names = [name for name in ("test", "validation") if name in splits]
    found = [one for name in names if (one := assess_rows(splits[name], name)).scores]
    if outcome.held_out is not None:
        found.append(assess(model.estimator, outcome.held_out, "cv"))
    elif not found:
        try:
            found.append(_from_training_rows(outcome, n_folds, seed))
        except ValueError as error:
            outcome.notes.append(f"There is no held-out score. {error}")
        if with_training or not found:
            found.append(assess_rows(splits["train"], "train"))
    outcome.assessments = [_with_density_baseline(outcome, one, n_folds, seed) for one in found]


def _from_training_rows(outcome: Outcome, n_folds: int, seed: int) -> Assessment:
    model, rows = outcome.model, outcome.data.train
    estimator = model.estimator
    if hasattr(estimator, "oob_score_"):
        return assess(estimator, _out_of_bag(estimator, rows), "oob")
    if outcome.search_answers is not None:
        return assess(estimator, outcome.search_answers, "cv")
    if is_streamed(rows) or not n_folds:
        raise ValueError("--test FILE gives one.")
    has_limit = getattr(estimator, "max_time", None) is not None
    if has_limit and not estimator.certificate_.converged:
        raise ValueError("Cross-validation would take several times --max-time.")
    with warnings.catch_warnings():
        # The fit to all rows has given these already.
        warnings.simplefilter("ignore", ConvergenceWarning)
        folds = scoring_folds(estimator, rows, n_folds, seed)
        return assess(estimator, cross_validate(model, rows, folds, verbose=True), "cv")


def _out_of_bag(ensemble: Any, rows: Split) -> Answers:
    if is_classifier(ensemble):
        shares = ensemble.oob_decision_function_
        predicted, is_known = ensemble.classes_[shares.argmax(axis=1)], ~np.isnan(shares[:, 0])
        found = Answers(rows.y, predicted, probabilities=shares)
    else:
        found = Answers(rows.y, ensemble.oob_prediction_)
        is_known = ~np.isnan(ensemble.oob_prediction_)
    if not is_known.any():
        raise ValueError("Every member was fitted to every row.")
    return found.take(is_known)


def _with_density_baseline(
    outcome: Outcome, found: Assessment, n_folds: int, seed: int
) -> Assessment:
    """A mixture's baseline is one component of the same family, fitted and scored as it was."""
    model, data = outcome.model, outcome.data
    if "log_density" not in found.scores or is_streamed(data.train):
        return found
    single = replace(model, estimator=clone(model.estimator).set_params(n_components=1))
    if found.source == "cv":
        folds = scoring_folds(single.estimator, data.train, n_folds, seed)
        densities = cross_validate(single, data.train, folds).scores
    else:
        single.estimator.fit(single.features(data.train))
        densities = single.score_samples(data.splits[found.source])
    baseline, warning = float(np.mean(np.asarray(densities), dtype=np.float64)), found.warning
    if model.estimator.n_components > 1 and found.scores["log_density"] <= baseline:
        warning = "The model is no better than the baseline: one Gaussian has as high a density."
    return replace(found, baselines=found.baselines | {"log_density": baseline}, warning=warning)
