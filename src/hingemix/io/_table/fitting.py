"""Fits an estimator to a table's rows, and cross-validates it.

Whenever rows are held out, the preparation and the targets' scaling are learnt without them.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier, is_outlier_detector, is_regressor
from sklearn.model_selection import KFold, StratifiedKFold

from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix._progress import progress_bar
from hingemix._validation import check_target, check_weights
from hingemix.io._data import Split
from hingemix.io._data.pieces import take_rows
from hingemix.io._table.calibration import Calibration, most_likely
from hingemix.io._table.preparation import Preparation
from hingemix.io._table.prepared import PreparedModel
from hingemix.svm import PreparedFold, Search, fit_in_prepared_folds

Folds = Sequence[tuple[Indices, Indices]]
N_FOLDS = 5


def is_mixture(estimator: Any) -> bool:
    supervised = is_classifier(estimator) or is_regressor(estimator)
    return not (supervised or is_outlier_detector(estimator))


def has_class_weights(estimator: Any) -> bool:
    """Those of an ensemble's members count too."""
    parameters = estimator.get_params().items()
    return any(name.endswith("class_weight") and value is not None for name, value in parameters)


def fit_prepared(
    estimator: Any,
    preparation: Preparation,
    rows: Split,
    *,
    scale_target: bool = False,
    **parameters: Any,
) -> PreparedModel:
    """Fit ``estimator`` itself. ``preparation`` has been learnt from these rows."""
    model, X, y = _prepare(estimator, preparation, rows, slice(None), scale_target)
    if isinstance(estimator, Search) and (preparation.changes_values or model.target_scaling):
        prepare = partial(_prepare_fold, clone(estimator), preparation, rows, scale_target)
        fit_in_prepared_folds(estimator, X, y, prepare, **parameters)
    else:
        estimator.fit(X, y, **parameters)
    return model


def _prepare(
    estimator: Any, preparation: Preparation, rows: Split, train: Any, scale_target: bool
) -> tuple[PreparedModel, Matrix, Any]:
    """The features and targets of all the rows. The targets' scaling is that of ``train``."""
    y, scaling = rows.y, None
    if scale_target and is_regressor(estimator):
        y = check_target(estimator, rows.X, y, numeric=True)
        # The largest size is taken out first, so that squares cannot overflow.
        size = float(np.abs(y[train]).max()) or 1.0
        scaling = (
            size * float(np.mean(y[train] / size)),
            size * float(np.std(y[train] / size)) or 1.0,
        )
        y = (y - scaling[0]) / scaling[1]
    model = PreparedModel(estimator, preparation, scaling)
    return model, model.features(rows, warn=isinstance(train, slice)), y


def _prepare_fold(
    estimator: Any, preparation: Preparation, rows: Split, scale_target: bool, train: Indices
) -> PreparedFold:
    preparation = preparation.learnt_again(take_rows(rows, train))
    model, X, y = _prepare(estimator, preparation, rows, train, scale_target)
    return PreparedFold(X, y, *(model.target_scaling or ()))


def make_folds(estimator: Any, rows: Split, n_folds: int, seed: Any) -> Folds:
    """Shuffled, since files are often sorted; stratified for a classifier; fewer for few rows."""
    n_rows, splitter = rows.X.shape[0], KFold
    most = n_rows
    if is_classifier(estimator):
        # Every fold must train on two classes.
        counts, splitter = (
            np.sort(np.unique(np.asarray(rows.y), return_counts=True)[1]),
            StratifiedKFold,
        )
        most = counts[-2:][0]
    if most < 2:
        what = "two classes with two rows each" if is_classifier(estimator) else "over one sample"
        raise ValueError(f"Cross-validation needs {what}.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        chosen = splitter(int(min(n_folds, most)), shuffle=True, random_state=seed)
        return list(chosen.split(np.empty(n_rows), rows.y if is_classifier(estimator) else None))


@dataclass(frozen=True, eq=False)
class Answers:
    """What a model says of some rows, beside their targets. None stands for what it lacks."""

    y: NDArray | None
    predicted: NDArray | None
    #: A classifier's decisions, with a column for each class if there are more than two; a
    #: one-class model's decisions; or a mixture's log-densities.
    scores: Floats | None = None
    probabilities: Floats | None = None
    #: In cross-validation, the fold that held each row out.
    folds: Indices | None = None

    @classmethod
    def of(
        cls,
        model: PreparedModel,
        y: NDArray | None,
        ask: Callable[[str], NDArray],
        *,
        with_probabilities: bool = True,
    ) -> Self:
        """``ask`` gives the results of one of the model's methods on the rows."""
        estimator = model.estimator
        if is_mixture(estimator):
            return cls(y, None, ask("score_samples"))
        if is_regressor(estimator) or y is None:
            return cls(y, ask("predict"))
        has_scores = model.has("decision_function") and not decides_by_pairs(estimator)
        wanted = model.has("predict_proba") and (with_probabilities or not has_scores)
        scores = ask("decision_function") if has_scores else None
        return cls(y, ask("predict"), scores, ask("predict_proba") if wanted else None)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if own[0] is None else np.concatenate(own) for own in columns))

    def take(self, rows: Any) -> Self:
        return type(self)(*(None if own is None else own[rows] for own in vars(self).values()))


def decides_by_pairs(estimator: Any) -> bool:
    machine = getattr(estimator, "estimator_", estimator)
    is_pairwise = getattr(machine, "decision_function_shape", None) == "ovo"
    return is_pairwise and len(estimator.classes_) > 2


def cross_validate(
    model: PreparedModel,
    rows: Split,
    folds: Folds,
    *,
    sample_weight: Floats | None = None,
    verbose: bool = False,
) -> Answers:
    """The answers for each fold's test rows, from a model like this one that has not seen them.

    Of a search, only the best candidate is fitted.
    """
    template, parts = getattr(model.estimator, "best_estimator_", model.estimator), []
    with progress_bar(verbose, "Cross-validating", len(folds)) as advance:
        for number, (train, test) in enumerate(folds):
            seen, held = take_rows(rows, train), take_rows(rows, test)
            own = fit_prepared(
                clone(template),
                model.preparation.learnt_again(seen),
                seen,
                scale_target=model.target_scaling is not None,
                **({} if sample_weight is None else {"sample_weight": sample_weight[train]}),
            )
            found = Answers.of(
                own, held.y, partial(own.call, features=own.features(held, warn=False))
            )
            if is_classifier(template) and len(own.classes_) < len(model.classes_):
                found = _with_all_classes(found, model.classes_.searchsorted(own.classes_), model)
            parts.append(replace(found, folds=np.full(len(test), number)))
            advance(1)
    return Answers.joined(parts)


def _with_all_classes(found: Answers, places: Indices, model: PreparedModel) -> Answers:
    """A class that a fold did not train on gets the lowest score, and no probability."""

    def widened(values: Floats | None, is_score: bool) -> Floats | None:
        if values is None:
            return None
        values = values if values.ndim == 2 else np.column_stack([-values, values])
        wide = np.full((len(values), len(model.classes_)), values.min() * is_score)
        wide[:, places] = values
        return wide

    return replace(
        found, scores=widened(found.scores, True), probabilities=widened(found.probabilities, False)
    )


def calibrated(
    model: PreparedModel, held_out: Answers, weights: Floats | None = None
) -> tuple[PreparedModel, Answers]:
    """The model with intervals or probabilities, and the held-out answers as it would give them."""
    estimator, y = model.estimator, np.asarray(held_out.y)
    weights = check_weights(weights, len(y))
    if is_regressor(estimator):
        return replace(model, residuals=np.sort((y - held_out.predicted)[weights > 0])), held_out
    if not is_classifier(estimator) or getattr(estimator, "probability", False):
        return model, held_out
    if (scores := held_out.scores) is None:
        raise ValueError("calibrate=True needs a decision_function with a score for each class.")
    codes = estimator.classes_.searchsorted(y)
    found = Calibration.learn(
        scores, codes, weights, moves_boundary=not has_class_weights(estimator)
    )
    moved = found.moved(scores)
    predicted = (
        estimator.classes_[most_likely(moved)] if found.moves_boundary else held_out.predicted
    )
    answers = Answers(y, predicted, moved, found.probabilities(scores), held_out.folds)
    return replace(model, calibration=found), answers
