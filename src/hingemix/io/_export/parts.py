"""What both formats need of a model: the estimator that predicts, and the way to its features."""

from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.rows import Floats
from hingemix.io._data.request import quoted
from hingemix.io._table.dates import Dates
from hingemix.io._table.prepared import PreparedModel
from hingemix.io._table.text import Words
from hingemix.mixture import GaussianMixture
from hingemix.svm import NO_SCORE, KernelMachine, LinearSVC, LinearSVR, PegasosClassifier

LINEAR = (LinearSVC, LinearSVR, PegasosClassifier)
# A sparse model may claim billions of features, and each takes a few numbers here.
MAX_FEATURES = 2**26


@dataclass(frozen=True)
class Parts:
    """The estimator sees ``(x - offsets) / divisors``, where ``fills`` has replaced NaN in x."""

    estimator: Any
    offsets: Floats
    divisors: Floats
    fills: Floats | None
    feature_names: list[str]
    #: The number of the first feature in the LIBSVM file that the model was fitted to.
    first_index: int

    @classmethod
    def of(cls, model: PreparedModel) -> Self:
        estimator, preparation = model.estimator, model.preparation
        if hasattr(estimator, "best_params_") and not hasattr(estimator, "best_estimator_"):
            raise ValueError("This search was made with refit=False, so it has no model to export.")
        estimator = getattr(estimator, "best_estimator_", estimator)
        if not isinstance(estimator, (KernelMachine, GaussianMixture, *LINEAR)):
            raise ValueError(
                "Only single SVMs and GaussianMixture can be exported, and this is a "
                f"{type(estimator).__name__}."
            )
        if (width := estimator.n_features_in_) > MAX_FEATURES:
            raise ValueError(f"The model has {width:,} features; export takes {MAX_FEATURES:,}.")
        if names := quoted(name for name, _ in preparation.named(Dates | Words)):
            raise ValueError(
                f"Dates and free text cannot be exported, and the model uses them: {names}. Fit it "
                "without those columns, or use it through hingemix.load."
            )
        if preparation.log_units is not None:
            raise ValueError(
                "The logarithms of --log cannot be exported. Fit the model without them, or use it "
                "through hingemix.load."
            )

        def padded(values: Floats | None, idle: float) -> Floats:
            """The indicators of text columns come last, and pass unchanged."""
            values = np.empty(0) if values is None else values
            return np.append(values, np.full(width - len(values), idle))

        first_index = preparation.layout.first_index
        return cls(
            _with_output(estimator, *model.output_map),
            padded(preparation.offsets, 0.0),
            padded(preparation.divisors, 1.0),
            None if preparation.fills is None else padded(preparation.fills, 0.0),
            preparation.feature_names,
            1 if first_index is None else first_index,
        )

    @property
    def name(self) -> str:
        return type(self.estimator).__name__


def _with_output(estimator: Any, shift: Any, factor: Any) -> Any:
    """An estimator whose decisions are ``shift + factor *`` those of this one."""
    if np.all(factor == 1) and not np.any(shift):
        return estimator
    is_kernel, changed = isinstance(estimator, KernelMachine), copy(estimator)
    if is_kernel and len(estimator.intercept_) > 1:
        raise ValueError(
            "This model's calibration changes the votes of its pairs of classes, which cannot be "
            "exported. Fit it with probability=True instead of calibrate=True."
        )
    weights = "dual_coef_" if is_kernel else "coef_"
    setattr(changed, weights, _rows_times(getattr(estimator, weights), factor))
    changed.intercept_ = shift + factor * estimator.intercept_
    return changed


def _rows_times(weights: Any, factor: Any) -> Any:
    return weights * float(np.mean(factor)) if np.size(factor) == 1 else factor[:, None] * weights


def linear_function(estimator: Any) -> tuple[Floats, Floats]:
    """A row of weights and an intercept for each score of a linear model."""
    weights, intercepts = np.atleast_2d(dense(estimator.coef_)), estimator.intercept_
    if isinstance(estimator, PegasosClassifier) and len(weights) > 1:
        intercepts = np.where(estimator._class_totals == 0, NO_SCORE, intercepts)
    return weights, intercepts


def dense(matrix: Any) -> NDArray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
