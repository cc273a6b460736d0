"""Recomputes a linear SVM's certificate from the data, with none of the solvers' code.

Any multipliers that satisfy the dual's constraints bound the optimum from below. Those that the
model kept and those that its residuals imply are both forced into the constraints, and the higher
bound counts, so nothing that is stored on the model has to be trusted.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier

from hingemix._compute.blocks import Block, Largest, add, comes_in_blocks
from hingemix._compute.lockstep import Sum, in_lockstep
from hingemix._compute.rows import Floats, Matrix
from hingemix._compute.threads import Workers, spans
from hingemix._streaming import block_weights, check_blocks, load_together, require_weight
from hingemix._validation import (
    check_features,
    check_matrix,
    check_target,
    check_weights,
    class_multipliers,
)
from hingemix.svm._certificate import Certificate, relative_gap, worst_certificate

_VALUES_PER_BLOCK = 1 << 20
_PROBLEMS_TOGETHER = 32


def certify_linear(
    model: Any, X: Any, y: ArrayLike | None, sample_weight: ArrayLike | None = None
) -> Certificate:
    """The certificate of a fitted ``LinearSVC`` or ``LinearSVR`` on these data."""
    if not comes_in_blocks(X):
        X, y, sample_weight = load_together(X, y, sample_weight)
        X = check_features(model, X, reset=False)
        y = check_target(model, X, y, numeric=not is_classifier(model))
        whole = Block(0, X, y, check_weights(sample_weight, len(y)))
        problems = _problems(model, len(y), lambda function: function(whole))
        found = [problem.certify(lambda function: function(whole)) for problem in problems]
    else:
        with Workers(model.n_jobs) as workers:
            blocks = check_blocks(model, X, y, sample_weight, workers, reset=False)
            blocks.sum(partial(_check_block, model))
            solvers = [problem.certify for problem in _problems(model, blocks.shape[0], blocks.sum)]
            groups = spans(len(solvers), _PROBLEMS_TOGETHER)
            found = [each for group in groups for each in in_lockstep(blocks, solvers[group])]
    return worst_certificate(found or [Certificate(0.0, 0.0, 0.0, 0.0, True)])


def _check_block(model: Any, block: Block) -> None:
    check_target(model, check_matrix(block.X), block.y, numeric=not is_classifier(model))


def _class_totals(classes: Any, block: Block) -> np.ndarray:
    if not np.isin(block.y, classes).all():
        raise ValueError("y holds labels that the model was not fitted on.")
    return np.bincount(np.searchsorted(classes, block.y), block_weights(block), len(classes))


def _problems(model: Any, n_rows: int, total: Sum) -> Iterator["_Problem"]:
    """One for each row of ``coef_`` that has a problem behind it."""
    coef = np.atleast_2d(model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_)
    if not (np.isfinite(coef).all() and np.isfinite(model.intercept_).all()):
        raise ValueError("The model's coef_ or intercept_ holds NaN or infinity.")
    kept = getattr(model, "_multipliers", None)
    if kept is not None and kept.shape != (len(coef), n_rows):
        kept = None

    def problem(k: int, label: Any, own: float, other: float) -> _Problem:
        if not model.fit_intercept and model.intercept_[k] != 0:
            raise ValueError("The model has fit_intercept=False, but its intercept_ is not zero.")
        return _Problem(
            *(model.get_params(), coef[k], float(model.intercept_[k])),
            *(None if kept is None else kept[[k]], label, own, other),
        )

    if not is_classifier(model):
        yield problem(0, None, 1, 1)
        return
    classes, binary = model.classes_, len(model.classes_) == 2
    totals = total(partial(_class_totals, classes))
    require_weight(totals.sum())
    factors = class_multipliers(model.class_weight, classes, np.arange(len(classes)), totals)
    for k, own in enumerate([1] if binary else range(len(classes))):
        other = factors[0] if binary else 1
        if factors[own] * totals[own] > 0 and other * np.count_nonzero(np.delete(totals, own)) > 0:
            yield problem(k, classes[own], factors[own], other)


class _Rows(NamedTuple):
    """What a problem makes of some rows. A row's dual variable is its cost times its multiplier."""

    X: Matrix
    targets: Floats
    costs: Floats
    residuals: Floats
    errors: Floats
    low: Floats
    high: Floats
    #: The multipliers that the residuals imply, and those that the model kept, within their limits.
    candidates: Floats

    def multipliers(self, shares: Floats) -> Floats:
        """``shares`` has, for each candidate, a factor for each sign."""
        return self.candidates * np.where(self.candidates > 0, shares[:, :1], shares[:, 1:])


@dataclass
class _Problem:
    """One problem, of the class ``label`` against the rest or, if that is None, a regression."""

    settings: dict[str, Any]
    coef: Floats
    intercept: float
    kept: Matrix | None
    label: Any
    own_factor: float
    other_factor: float

    def __post_init__(self) -> None:
        settings = self.settings
        self.squared = settings["loss"].startswith("squared")
        self.l1 = settings.get("penalty") == "l1"
        self.epsilon = settings.get("epsilon", 0.0)
        self.free = settings["fit_intercept"] and settings["intercept_scaling"] is None
        self.constant = (settings["fit_intercept"] and settings["intercept_scaling"]) or 0.0

    def certify(self, total: Sum) -> Certificate:
        theta = np.append(self.coef, self.intercept / self.constant if self.constant else 0.0)
        penalty = np.abs(theta).sum() if self.l1 else theta @ theta / 2
        loss, sides = total(partial(self._over, self._loss_and_sides))
        shares = np.ones(sides.shape)
        if self.free:
            np.divide(sides.min(axis=1, keepdims=True), sides, out=shares, where=sides > 0)
        terms = total(partial(self._over, partial(self._dual_terms, shares)))
        bounds = [self._bound(*each) for each in zip(*terms, strict=True)]
        best = int(np.argmax([dual for dual, _ in bounds]))
        (dual, share), primal = bounds[best], float(penalty + loss)

        sums = share * terms[0][best]
        stationary = np.clip(theta + sums, -1, 1) if self.l1 else theta
        of_rows = total(partial(self._over, partial(self._violation, share * shares, best)))
        violation = float(max(of_rows, np.abs(stationary - sums).max()))
        gap = relative_gap(primal, dual)
        return Certificate(primal, dual, gap, violation, bool(gap <= self.settings["tol"]))

    def _bound(self, sums: Floats, slope: float, bend: float) -> tuple[float, float]:
        """The best dual from shrinking all multipliers, which is a parabola, and their share."""
        bend += 0 if self.l1 else float(sums @ sums)
        share = 1 / max(1, np.abs(sums).max()) if self.l1 else 1.0
        if slope < share * bend:
            share = slope / bend if slope > 0 else 0.0
        return float(share * slope - share**2 * bend / 2), share

    def _over(self, function: Callable[[_Rows], Any], block: Block) -> Any:
        """The sum of ``function`` over runs of rows that are small enough to copy as float64."""
        n_rows, weights = block.X.shape[0], block_weights(block)
        runs = spans(n_rows, max(1, _VALUES_PER_BLOCK * n_rows // max(1, block.X.size)))
        return reduce(add, (function(self._rows(block, weights, run)) for run in runs))

    def _rows(self, block: Block, weights: Floats, run: slice) -> _Rows:
        X = block.X if run.stop - run.start == len(weights) else block.X[run]
        X, targets = X.astype(float, copy=False), block.y[run]
        costs, one_sided = self.settings["C"] * weights[run], self.label is not None
        if one_sided:
            targets = np.where(targets == self.label, 1.0, -1.0)
            costs *= np.where(targets > 0, self.own_factor, self.other_factor)
        cap = np.where(costs > 0, np.inf if self.squared else 1.0, 0.0)
        low = np.where(one_sided & (targets > 0), 0.0, -cap)
        high = np.where(one_sided & (targets < 0), 0.0, cap)
        residuals = targets - self.intercept - X @ self.coef
        errors = self._outside_tube(residuals)
        errors[((errors > 0) & (high == 0)) | ((errors < 0) & (low == 0))] = 0
        candidates = [2 * errors if self.squared else np.sign(errors)]
        if self.kept is not None:
            kept = self.kept[:, block.start + run.start : block.start + run.stop].toarray()[0]
            candidates.append(np.nan_to_num(kept, posinf=0, neginf=0))
        return _Rows(
            X, targets, costs, residuals, errors, low, high, np.clip(candidates, low, high)
        )

    def _outside_tube(self, values: Floats) -> Floats:
        return np.sign(values) * np.maximum(np.abs(values) - self.epsilon, 0)

    def _loss_and_sides(self, rows: _Rows) -> tuple[float, Floats]:
        """The loss, and the size of each candidate's positive and negative dual variables."""
        loss = rows.costs @ (rows.errors**2 if self.squared else np.abs(rows.errors))
        sides = [np.maximum(sign * rows.candidates, 0) @ rows.costs for sign in (1, -1)]
        return float(loss), np.column_stack(sides)

    def _dual_terms(self, shares: Floats, rows: _Rows) -> tuple[Floats, Floats, Floats]:
        """For each candidate, the rows' sum and the loss's part of the parabola."""
        multipliers = rows.multipliers(shares)
        duals = rows.costs * multipliers
        sums = np.column_stack([(rows.X.T @ duals.T).T, self.constant * duals.sum(axis=1)])
        slopes = duals @ rows.targets - self.epsilon * np.abs(duals).sum(axis=1)
        return sums, slopes, self.squared * (duals * multipliers).sum(axis=1) / 2

    def _violation(self, shares: Floats, candidate: int, rows: _Rows) -> Largest:
        multipliers = rows.multipliers(shares)[candidate]
        stepped = self._outside_tube(multipliers + rows.residuals) / (1.5 if self.squared else 1)
        return Largest(np.abs(multipliers - np.clip(stepped, rows.low, rows.high)).max())
