"""Recomputes a linear SVM's certificate from the data, with none of the solvers' code.

Any multipliers that satisfy the dual's constraints bound the optimum from below. Those that the
model kept and those that its residuals imply are both forced into the constraints, and the higher
bound counts, so nothing that is stored on the model has to be trusted.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier

from hingemix._compute.rows import Floats, Matrix
from hingemix._validation import check_features, check_target, check_weights, class_multipliers
from hingemix.svm._certificate import Certificate, relative_gap, worst_certificate

_VALUES_PER_BLOCK = 1 << 20


def certify_linear(
    model: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> Certificate:
    """The certificate of a fitted ``LinearSVC`` or ``LinearSVR`` on these data."""
    X = check_features(model, X, reset=False)
    targets = check_target(model, X, y, numeric=not is_classifier(model))
    weights = check_weights(sample_weight, len(targets))
    coef = np.atleast_2d(model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_)
    if not (np.isfinite(coef).all() and np.isfinite(model.intercept_).all()):
        raise ValueError("The model's coef_ or intercept_ holds NaN or infinity.")
    kept = getattr(model, "_multipliers", None)
    if kept is not None and kept.shape != (len(coef), len(targets)):
        kept = None
    certificates = [
        _Problem(model, X, signs, costs).certify(
            coef[k], float(model.intercept_[k]), None if kept is None else kept[[k]].toarray()[0]
        )
        for k, signs, costs in _binary_problems(model, targets, weights)
    ]
    return worst_certificate(certificates or [Certificate(0.0, 0.0, 0.0, 0.0, True)])


def _binary_problems(model: Any, y: Any, weights: Floats) -> Iterator[tuple[int, Floats, Floats]]:
    """Each row of ``coef_`` that has a problem behind it, with its targets and costs."""
    if not is_classifier(model):
        yield 0, y, model.C * weights
        return
    classes = model.classes_
    if not np.isin(y, classes).all():
        raise ValueError("y holds labels that the model was not fitted on.")
    codes = np.searchsorted(classes, y)
    factors = class_multipliers(model.class_weight, classes, codes, weights)
    binary = len(classes) == 2
    for k, positive in enumerate([1] if binary else range(len(classes))):
        own = codes == positive
        costs = model.C * weights * np.where(own | binary, factors[codes], 1)
        if costs[own].any() and costs[~own].any():
            yield k, np.where(own, 1.0, -1.0), costs


@dataclass
class _Problem:
    """One problem. The dual variable of a row is its cost times its multiplier."""

    model: Any
    X: Matrix
    targets: Floats
    costs: Floats

    def __post_init__(self) -> None:
        model = self.model
        self.squared = model.loss.startswith("squared")
        self.l1 = getattr(model, "penalty", "l2") == "l1"
        self.epsilon = getattr(model, "epsilon", 0.0)
        self.free = model.fit_intercept and model.intercept_scaling is None
        self.constant = model.intercept_scaling if model.fit_intercept and not self.free else 0.0
        cap = np.where(self.costs > 0, np.inf if self.squared else 1.0, 0.0)
        one_sided = is_classifier(model)
        self.low = np.where(one_sided & (self.targets > 0), 0.0, -cap)
        self.high = np.where(one_sided & (self.targets < 0), 0.0, cap)

    def blocks(self) -> Iterator[tuple[slice, Any]]:
        n_rows = self.X.shape[0]
        length = max(1, _VALUES_PER_BLOCK * n_rows // max(1, self.X.size))
        for start in range(0, n_rows, length):
            rows = slice(start, start + length)
            yield rows, (self.X if length >= n_rows else self.X[rows]).astype(float, copy=False)

    def outside_tube(self, values: Floats) -> Floats:
        return np.sign(values) * np.maximum(np.abs(values) - self.epsilon, 0)

    def certify(self, coef: Floats, intercept: float, kept: Floats | None) -> Certificate:
        if not self.model.fit_intercept and intercept != 0:
            raise ValueError("The model has fit_intercept=False, but its intercept_ is not zero.")
        residuals = self.targets - intercept
        for rows, block in self.blocks():
            residuals[rows] -= block @ coef
        errors = self.outside_tube(residuals)
        errors[((errors > 0) & (self.high == 0)) | ((errors < 0) & (self.low == 0))] = 0
        theta = np.append(coef, intercept / self.constant if self.constant else 0.0)
        penalty = np.abs(theta).sum() if self.l1 else theta @ theta / 2
        primal = float(penalty + self.costs @ (errors**2 if self.squared else np.abs(errors)))

        candidates = [2 * errors if self.squared else np.sign(errors)]
        if kept is not None:
            candidates.append(np.nan_to_num(kept, posinf=0, neginf=0))
        dual, multipliers, sums = max(map(self.bound, candidates), key=lambda found: found[0])

        stepped = self.outside_tube(multipliers + residuals) / (1.5 if self.squared else 1)
        stationary = np.clip(theta + sums, -1, 1) if self.l1 else theta
        violation = max(
            np.abs(multipliers - np.clip(stepped, self.low, self.high)).max(),
            np.abs(stationary - sums).max(),
        )
        gap = relative_gap(primal, dual)
        return Certificate(primal, dual, gap, float(violation), bool(gap <= self.model.tol))

    def bound(self, multipliers: Floats) -> tuple[float, Floats, Floats]:
        """The dual objective, the multipliers made feasible, and the rows' sum that they give."""
        multipliers = np.clip(multipliers, self.low, self.high)
        if self.free:
            signs = [multipliers > 0, multipliers < 0]
            totals = [abs(self.costs[sign] @ multipliers[sign]) for sign in signs]
            if max(totals) > 0:
                multipliers[signs[np.argmax(totals)]] *= min(totals) / max(totals)
        duals = self.costs * multipliers
        sums = np.zeros(self.X.shape[1] + 1)
        for rows, block in self.blocks():
            sums[:-1] += block.T @ duals[rows]
        sums[-1] = self.constant * duals.sum()

        # Shrinking all multipliers keeps them feasible, and the dual is a parabola in the share.
        slope = duals @ self.targets - self.epsilon * np.abs(duals).sum()
        bend = (duals @ multipliers / 2 if self.squared else 0) + (0 if self.l1 else sums @ sums)
        share = 1 / max(1, np.abs(sums).max()) if self.l1 else 1.0
        if slope < share * bend:
            share = slope / bend if slope > 0 else 0.0
        return float(share * slope - share**2 * bend / 2), share * multipliers, share * sums
