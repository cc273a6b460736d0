"""Scores a model's answers, each beside the score of a baseline that has learnt nothing."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.base import is_classifier, is_regressor

from hingemix._compute.rows import Floats, Indices
from hingemix._fitting.targets import class_codes
from hingemix.io import Answers, has_class_weights, quoted

#: By key: the score's name, its form, and what its baseline is. Shares are in percent.
_SCORES = {
    "accuracy": ("accuracy", "{:.2f}%", "majority class"),
    "balanced_accuracy": ("balanced accuracy", "{:.2f}%", "majority class"),
    "r2": ("R²", "{:.4f}", "the mean"),
    "rmse": ("RMS error", "{:,.5g}", "the mean"),
    "mae": ("MAE", "{:,.5g}", "the mean"),
    "outliers": ("outliers", "{:.2f}%", ""),
    "log_density": ("mean log-density", "{:.5g}", "one Gaussian"),
    "auc": ("AUC", "{:.4f}", "chance"),
}
SCORE_NAMES = {key: name for key, (name, _, _) in _SCORES.items()}
# A score counts as better than chance when it is above it by so many standard errors.
_STANDARD_ERRORS = 2
_LEAST_USEFUL_R2 = 0.01


def format_score(key: str, value: float) -> str:
    is_long = key in ("rmse", "mae") and 1e5 <= value < 1e12
    return f"{value:,.0f}" if is_long else _SCORES[key][1].format(value)


def _format_spread(key: str, spread: float, score: str) -> str:
    """With as many decimals as the score."""
    if "g" not in _SCORES[key][1] or "e" in score:
        return format_score(key, spread)
    return f"{spread:,.{len(score.partition('.')[2])}f}"


@dataclass(frozen=True, eq=False)
class Assessment:
    """The scores of some rows. In cross-validation they are means over the folds."""

    #: "test", "validation", "cv", "oob" or "train"; empty for a file that was predicted.
    source: str
    answers: Answers
    scores: dict[str, float]
    baselines: dict[str, float] = field(default_factory=dict)
    #: The deviation among the folds, if there are several.
    spreads: dict[str, float] = field(default_factory=dict)
    #: For a classifier: its classes, each row's true one, and the counts by true and predicted one.
    classes: NDArray | None = None
    codes: Indices | None = None
    confusion: NDArray | None = None
    notes: tuple[str, ...] = ()
    #: Says that the model is no better than the baseline.
    warning: str | None = None

    @property
    def n_rows(self) -> int:
        return len(next(one for one in vars(self.answers).values() if one is not None))

    @property
    def n_folds(self) -> int:
        return 0 if self.answers.folds is None else int(self.answers.folds.max()) + 1

    def described(self, key: str) -> tuple[str, str]:
        """A score with its spread, and its baseline with its name; empty if it has none."""
        score = format_score(key, self.scores[key])
        if key in self.spreads:
            score += f" ± {_format_spread(key, self.spreads[key], score)}"
        if key not in self.baselines:
            return score, ""
        return score, f"{_SCORES[key][2]}: {format_score(key, self.baselines[key])}"

    def by_class(self) -> list[tuple[Any, int, float | None, float | None]]:
        """Each class with its rows, and its recall and precision in percent where defined."""
        if self.classes is None or self.confusion is None or self.codes is None:
            return []
        right, sizes = self.confusion.diagonal().tolist(), self.confusion.sum(axis=1).tolist()
        called = self.classes.searchsorted(np.asarray(self.answers.predicted))
        calls = np.bincount(called, minlength=len(sizes))
        return [
            (label, size, 100 * hits / size if size else None, 100 * hits / n if n else None)
            for label, size, hits, n in zip(
                self.classes.tolist(), sizes, right, calls.tolist(), strict=True
            )
        ]

    def as_json(self) -> dict[str, float]:
        found = self.scores | {f"baseline_{key}": value for key, value in self.baselines.items()}
        found |= {f"{key}_std": value for key, value in self.spreads.items()}
        for label, _, recall, precision in self.by_class():
            shares = {f"recall_{label}": recall, f"precision_{label}": precision}
            found |= {key: share for key, share in shares.items() if share is not None}
        found |= {"folds": self.n_folds} if self.n_folds else {}
        return {f"{self.source}_{key}".lstrip("_"): value for key, value in found.items()}


def assess(estimator: Any, answers: Answers, source: str) -> Assessment:
    """The baselines are the majority class and the mean of the scored rows themselves."""
    found = _assess_once(estimator, answers, source)
    if found.n_folds > 1:
        parts = [answers.take(answers.folds == fold) for fold in range(found.n_folds)]
        each = [_assess_once(estimator, part, source, answers.y) for part in parts]
        scores, spreads, baselines = dict(found.scores), {}, dict(found.baselines)
        for key in (key for key in scores if all(key in one.scores for one in each)):
            values = [one.scores[key] for one in each]
            scores[key], spreads[key] = float(np.mean(values)), float(np.std(values))
            if key in baselines:
                baselines[key] = float(np.mean([one.baselines[key] for one in each]))
        found = replace(found, scores=scores, spreads=spreads, baselines=baselines)
    return replace(found, warning=_warning(estimator, found))


def _assess_once(
    estimator: Any, answers: Answers, source: str, all_y: NDArray | None = None
) -> Assessment:
    if not (is_classifier(estimator) or is_regressor(estimator)):
        return _assess_density(answers, source, answers.y if all_y is None else all_y)
    y, predicted = answers.y, np.asarray(answers.predicted)
    if y is None or not len(y):
        return Assessment(source, answers, {})
    if is_classifier(estimator):
        return _assess_classes(estimator.classes_, answers, y, source)
    if y.dtype.kind == "U" or predicted.ndim > 1:
        note = "The targets do not suit this regressor, so there is no score."
        return Assessment(source, answers, {}, notes=(note,))
    error, variance = float(np.mean(np.square(predicted - y))), float(np.var(y))
    scores = {"r2": 1 - error / variance} if variance else {}
    scores |= {"rmse": error**0.5, "mae": float(np.mean(np.abs(predicted - y)))}
    baselines = {"r2": 0.0, "rmse": variance**0.5, "mae": float(np.mean(np.abs(y - y.mean())))}
    return Assessment(source, answers, scores, {key: baselines[key] for key in scores})


def _assess_classes(classes: NDArray, answers: Answers, y: NDArray, source: str) -> Assessment:
    codes, k = class_codes(y, classes), len(classes)
    called = classes.searchsorted(np.asarray(answers.predicted))
    known = codes >= 0
    confusion = np.bincount(k * codes[known] + called[known], minlength=k * k).reshape(k, k)
    unknown, others = np.unique(y[~known], return_counts=True)
    sizes = np.append(confusion.sum(axis=1), others)
    right = np.append(confusion.diagonal(), 0 * others)[sizes > 0]
    scores = {
        "accuracy": 100 * int(right.sum()) / len(y),
        "balanced_accuracy": 100 * float(np.mean(right / sizes[sizes > 0])),
    }
    baselines = {"accuracy": 100 * int(sizes.max()) / len(y), "balanced_accuracy": 100 / len(right)}
    ranking = answers.probabilities if answers.scores is None else answers.scores
    if ranking is not None and not math.isnan(area := mean_auc(codes, ranking)):
        scores["auc"], baselines["auc"] = area, 0.5
    note = f"The model has no class for the labels {quoted(unknown)}: they are errors."
    notes = (note,) if len(unknown) else ()
    return Assessment(source, answers, scores, baselines, {}, classes, codes, confusion, notes)


def _assess_density(answers: Answers, source: str, all_y: NDArray | None) -> Assessment:
    """A one-class model or a mixture. Of two labels, −1 or else the rarer marks the outliers."""
    if answers.predicted is None:
        scores = {"log_density": float(np.asarray(answers.scores).mean(dtype=np.float64))}
    else:
        scores = {"outliers": 100 * float(np.mean(answers.predicted < 0))}
    if all_y is None or answers.y is None or answers.scores is None:
        return Assessment(source, answers, scores)
    labels, counts = np.unique(all_y, return_counts=True)
    if len(labels) != 2:
        return Assessment(source, answers, scores)
    outlier = -1 if labels.tolist() == [-1, 1] else labels.tolist()[int(counts[1] <= counts[0])]
    codes = (answers.y == outlier).astype(np.int64)
    if math.isnan(area := mean_auc(codes, -answers.scores)):
        return Assessment(source, answers, scores)
    note = f"For the AUC, rows with the label {outlier!r} count as the outliers."
    return Assessment(
        source, answers, scores | {"auc": area}, {"auc": 0.5}, codes=codes, notes=(note,)
    )


def mean_auc(codes: Indices, scores: Floats) -> float:
    """The area under the ROC curve, by ranks; for more classes, its mean for each against the rest.

    It is NaN if the rows have only one class.
    """
    columns = [(1, scores)] if scores.ndim == 1 else enumerate(scores.T)
    areas = []
    for code, column in columns:
        if 0 < (n_own := int(np.count_nonzero(own := codes == code))) < len(codes):
            wins = rankdata(column)[own].sum() - n_own * (n_own + 1) / 2
            areas.append(wins / (n_own * (len(codes) - n_own)))
    return float(np.mean(areas)) if areas else math.nan


def _ranks_well(found: Assessment) -> bool:
    """Whether the AUC is beyond chance, by the variance of the Mann–Whitney statistic."""
    if "auc" not in found.scores or found.codes is None:
        return False
    sizes = np.unique(found.codes, return_counts=True)[1].astype(float)
    variance = np.mean((sizes.sum() + 1) / (12 * sizes * (sizes.sum() - sizes)))
    return found.scores["auc"] > 0.5 + _STANDARD_ERRORS * math.sqrt(variance / (len(sizes) - 1))


def _warning(estimator: Any, found: Assessment) -> str | None:
    def no_better(key: str, advice: str = "") -> str:
        score, baseline = found.described(key)
        return (
            f"The model is no better than the baseline, as far as these {found.n_rows:,} rows "
            f"show: its {SCORE_NAMES[key]} is {score} ({baseline}).{advice}"
        )

    scores = found.scores
    if "r2" in scores:
        spread = _STANDARD_ERRORS * found.spreads.get("r2", 0) / math.sqrt(found.n_folds or 1)
        return no_better("r2") if scores["r2"] < max(_LEAST_USEFUL_R2, spread) else None
    if found.confusion is None:
        return no_better("auc") if "auc" in scores and not _ranks_well(found) else None
    sizes = found.confusion.sum(axis=1)
    if np.count_nonzero(sizes) < 2:
        return None
    # The error of the balanced accuracy, if the predictions had nothing to do with the classes.
    shares = (found.confusion.sum(axis=0) / sizes.sum())[sizes > 0]
    error = 100 * math.sqrt(np.sum(shares * (1 - shares) / sizes[sizes > 0])) / len(shares)
    chance = found.baselines["balanced_accuracy"] + _STANDARD_ERRORS * error
    # Class weights give up some accuracy on purpose.
    is_weighted, advice = has_class_weights(estimator), ""
    if _ranks_well(found) and not is_weighted:
        advice = " It does rank rows better than chance, so try --class-weight balanced."
    if scores["accuracy"] <= found.baselines["accuracy"] and not is_weighted:
        return no_better("accuracy", advice)
    return (
        no_better("balanced_accuracy", advice)
        if scores["balanced_accuracy"] < chance + 1e-9
        else None
    )
