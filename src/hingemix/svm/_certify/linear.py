"""Recomputes a linear SVM's certificate from the data, with none of the solvers' code.

With costs cᵢ = C × weight, targets tᵢ and dual variables dᵢ = cᵢ aᵢ, the dual objective is

    Σ dᵢ tᵢ − ε Σ |dᵢ| − Σ dᵢ aᵢ / 4 − ‖Σ dᵢ xᵢ‖² / 2.

The third term belongs to the squared losses; the others require |aᵢ| ≤ 1. The L1 penalty replaces
the last term by ‖Σ dᵢ xᵢ‖∞ ≤ 1, and an unpenalised intercept requires Σ dᵢ = 0.

Any multipliers a that satisfy these constraints bound the optimum from below. Those that the model
kept and those that its residuals imply are both forced into the constraints, and the higher bound
counts, so nothing that is stored on the model has to be trusted.

Residuals and Σ dᵢ xᵢ are small differences of large terms when features lie far from zero or costs
are high. They are therefore computed to about 24 digits, from float64 operations alone.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier

from hingemix._compute.blocks import Block, Largest, Sum, add, comes_in_blocks
from hingemix._compute.rows import Floats, Matrix
from hingemix._compute.threads import Workers, checkpoint, spans
from hingemix._streaming import block_weights, check_blocks, load_together, require_weight
from hingemix._validation import (
    check_features,
    check_matrix,
    check_target,
    check_weights,
    class_multipliers,
)
from hingemix.svm._certificate import Certificate, relative_gap, worst_certificate

_VALUES_PER_RUN = 1 << 18
_PROBLEMS_TOGETHER = 32
# The product of two integers of this many bits is exact in float64.
_BITS = 26
# The relative error that is allowed for in the products which are not exact.
_ROUNDING = 2.0**-50
# Objectives with a cost under this are multiplied by a power of two, so that they do not underflow.
_TINY_COST, _MAGNIFICATION = 1e-150, 2.0**500


def certify_linear(
    model: Any, X: Any, y: ArrayLike | None, sample_weight: ArrayLike | None = None
) -> Certificate:
    """The certificate of a fitted ``LinearSVC`` or ``LinearSVR`` on these data."""
    if not comes_in_blocks(X):
        X, y, sample_weight = load_together(X, y, sample_weight)
        X = check_features(model, X, reset=False)
        y = check_target(model, X, y, numeric=not is_classifier(model))
        whole = Block(0, X, y, check_weights(sample_weight, len(y)))
        return certify_checked(model, lambda function: function(whole), len(y))
    with Workers(model.n_jobs) as workers:
        blocks = check_blocks(model, X, y, sample_weight, workers, reset=False)
        blocks.sum(partial(_check_block, model))
        return certify_checked(model, blocks.sum, blocks.shape[0])


def certify_checked(model: Any, total: Sum, n_rows: int) -> Certificate:
    """The same for valid data. ``total`` adds up a function's results over their blocks."""
    checkpoint()
    problems, found = list(_problems(model, n_rows, total)), []
    with np.errstate(all="ignore"):
        for group in spans(len(problems), _PROBLEMS_TOGETHER):
            found += _certify_together(problems[group], total)
    return worst_certificate(found or [Certificate(0.0, 0.0, 0.0, 0.0, True)])


def _check_block(model: Any, block: Block) -> None:
    check_target(model, check_matrix(block.X), block.y, numeric=not is_classifier(model))


@dataclass(frozen=True)
class _DoubleDouble:
    """The numbers ``high + low``. Addition keeps its rounding error (Knuth's two-sum)."""

    high: Any
    low: Any = 0.0

    def __add__(self, other: "_DoubleDouble") -> "_DoubleDouble":
        high = self.high + other.high
        part = high - self.high
        error = (self.high - (high - part)) + (other.high - part)
        return _DoubleDouble(high, error + self.low + other.low)


def _unit(largest: Any) -> Any:
    """A power of two, in whose multiples the values up to ``largest`` need ``_BITS`` bits."""
    return np.ldexp(1.0, np.maximum(np.frexp(largest)[1] - _BITS, -1074))


def _split(vectors: Floats) -> tuple[Floats, Floats]:
    unit = _unit(np.abs(vectors).sum(axis=-1, keepdims=True))
    leading = np.rint(vectors / unit) * unit
    return leading, vectors - leading


class _SplitMatrix:
    """A matrix as ``(integers + fractions) * units``, with a unit for each column.

    The product of the integers with the leading bits of a vector has no rounding error, in any
    order of summation, and the other products are 2²⁶ times smaller. See Ozaki, Ogita, Oishi and
    Rump, "Error-free transformations of matrix multiplication" (2012).
    """

    def __init__(self, X: Matrix) -> None:
        self.X = X = X.tocsr().astype(float) if sparse.issparse(X) else np.asarray(X, float)
        if sparse.issparse(X):
            largest = np.zeros(X.shape[1])
            np.maximum.at(largest, X.indices, np.abs(X.data))
            self.units = _unit(largest)
            fractions, integers = np.modf(X.data / self.units[X.indices])
            self.integers, self.fractions = (
                sparse.csr_array((part, X.indices, X.indptr), shape=X.shape)
                for part in (integers, fractions)
            )
        else:
            self.units = _unit(np.abs(X).max(axis=0))
            self.fractions = X / self.units
            self.integers = np.rint(self.fractions)
            self.fractions -= self.integers

    def times(self, vector: Floats) -> _DoubleDouble:
        scaled = vector * self.units
        leading, rest = _split(scaled)
        return _DoubleDouble(
            self.integers @ leading, self.integers @ rest + self.fractions @ scaled
        )

    def combine(self, factors: Floats) -> _DoubleDouble:
        """``factors @ X``."""
        leading, rest = _split(factors)
        low = rest @ self.integers + factors @ self.fractions
        return _DoubleDouble(leading @ self.integers * self.units, low * self.units)


class _Run(NamedTuple):
    """Consecutive rows, few enough to copy as float64."""

    positions: slice
    X: _SplitMatrix
    y: Any
    weights: Floats


class _Rows(NamedTuple):
    """One problem's values for each row of a run."""

    X: _SplitMatrix
    targets: Floats
    costs: Floats
    residuals: Floats
    #: The part of each residual that has a loss.
    errors: Floats
    low: Floats
    high: Floats
    #: The multipliers that the residuals imply, and those that the model kept, within their limits.
    candidates: Floats

    def factors(self, by_sign: Floats) -> Floats:
        """``by_sign`` has two numbers for each candidate: for its positive and negative values."""
        return np.where(self.candidates > 0, by_sign[:, :1], by_sign[:, 1:])


class _DualSums(NamedTuple):
    """Sums over the rows, with a row for each candidate."""

    #: Σ d x, and Σ d (1, t).
    rows: _DoubleDouble
    targets: _DoubleDouble
    #: Σ |d| (x, 1, t).
    absolute: Floats
    #: Σ d a / 2 for a squared loss.
    curvature: Floats
    #: About the most by which Σ d (x, 1) can be wrong.
    error: Floats


@dataclass
class _Problem:
    """One problem, of the class ``label`` against the rest or, if that is None, a regression.

    The objectives, the costs and the dual variables are all multiplied by ``scale``.
    """

    settings: dict[str, Any]
    coef: Floats
    intercept: float
    kept: Matrix | None
    label: Any
    own_factor: float
    other_factor: float
    scale: float

    def __post_init__(self) -> None:
        settings = self.settings
        self.squared = settings["loss"].startswith("squared")
        self.l1 = settings.get("penalty") == "l1"
        self.epsilon = settings.get("epsilon", 0.0)
        self.free = settings["fit_intercept"] and settings["intercept_scaling"] is None
        self.constant = (settings["fit_intercept"] and settings["intercept_scaling"]) or 0.0

    def rows(self, run: _Run) -> _Rows:
        targets, one_sided = run.y, self.label is not None
        costs = self.scale * float(self.settings["C"]) * run.weights
        if one_sided:
            targets = np.where(targets == self.label, 1.0, -1.0)
            costs *= np.where(targets > 0, self.own_factor, self.other_factor)
        targets = np.asarray(targets, float)
        cap = np.where(costs > 0, np.inf if self.squared else 1.0, 0.0)
        low = np.where(one_sided & (targets > 0), 0.0, -cap)
        high = np.where(one_sided & (targets < 0), 0.0, cap)
        exact = _DoubleDouble(targets) + _DoubleDouble(-self.intercept) + run.X.times(-self.coef)
        errors = np.where(high > 0, np.maximum(exact.high - self.epsilon + exact.low, 0), 0)
        errors += np.where(low < 0, np.minimum(exact.high + self.epsilon + exact.low, 0), 0)
        candidates = [2 * errors if self.squared else np.sign(errors)]
        if one_sided and not self.coef.any():
            # Without weights, a whole class may lie on the margin, and its residuals say nothing.
            candidates.append(np.where(errors == 0, targets, candidates[0]))
        if self.kept is not None:
            candidates.append(self.kept[:, run.positions].toarray()[0])
        allowed = np.clip(np.nan_to_num(candidates, posinf=0, neginf=0), low, high)
        return _Rows(run.X, targets, costs, exact.high + exact.low, errors, low, high, allowed)

    def loss_and_totals(self, run: _Run) -> tuple[float, Floats]:
        """The loss, and the size of each candidate's positive and negative dual variables."""
        rows = self.rows(run)
        sizes = np.abs(rows.errors)
        loss = (rows.costs * sizes) @ sizes if self.squared else rows.costs @ sizes
        totals = [np.maximum(sign * rows.candidates, 0) @ rows.costs for sign in (1, -1)]
        return float(loss), np.column_stack(totals)

    def balancing_factors(self, totals: Floats) -> Floats:
        """For each candidate, shrink the heavier sign until Σ d = 0, if that is required.

        These are the square roots of the factors, which themselves could underflow.
        """
        factors, roots = np.ones(totals.shape), np.sqrt(totals)
        if self.free:
            np.divide(roots.min(axis=1, keepdims=True), roots, out=factors, where=roots > 0)
        return factors

    def dual_sums(self, by_sign: Floats, run: _Run) -> _DualSums:
        rows = self.rows(run)
        factors = rows.factors(by_sign)
        duals = rows.costs * rows.candidates * factors * factors
        extra = _SplitMatrix(np.column_stack([np.ones(len(rows.targets)), rows.targets]))
        absolute = np.hstack([np.abs(duals) @ rows.X.X, np.abs(duals) @ extra.X])
        curvature = self.squared * (duals * rows.candidates * factors**2).sum(axis=1) / 2
        error = np.outer(_ROUNDING * absolute[:, -2], np.append(rows.X.units, extra.units[0]))
        return _DualSums(rows.X.combine(duals), extra.combine(duals), absolute, curvature, error)

    def best_bound(self, found: _DualSums) -> "_Bound":
        signed = np.hstack([each.high + each.low for each in (found.rows, found.targets)])
        parts = zip(signed, found.absolute, found.curvature, found.error, strict=True)
        return max((self._bound(k, *each) for k, each in enumerate(parts)), key=lambda b: b.value)

    def _bound(
        self, candidate: int, signed: Floats, absolute: Floats, curvature: float, error: Floats
    ) -> "_Bound":
        """The dual is a parabola in a common multiple of all multipliers. Take its best point."""
        # Rounding leaves Σ d a little off zero, and far features would magnify that. Subtracting
        # excess × |d| from each d makes the sum exact, and no |d| grows by more than that share.
        excess = signed[-2] / absolute[-2] if self.free and absolute[-2] else 0.0
        signed, growth = signed - excess * absolute, 1 + abs(excess)
        sums = np.append(signed[:-2], self.constant * signed[-2])
        sizes = np.abs(sums) + np.append(error[:-1], self.constant * error[-1])
        slope, multiple = signed[-1] - self.epsilon * absolute[-2], 1 / growth
        curvature *= growth**2
        if self.l1:
            multiple = min(multiple, self.scale / sizes.max())
        else:
            curvature += np.square(sizes / np.sqrt(self.scale)).sum()
        if slope < multiple * curvature:
            multiple = slope / curvature
        value = multiple * (slope - multiple * curvature / 2)
        if not (slope > 0 and 0 < value < np.inf):
            return _Bound(0.0, candidate, 0.0, np.zeros(len(sums)))
        return _Bound(float(value), candidate, multiple, multiple * sums / self.scale)

    def violation(self, by_sign: Floats, bound: "_Bound", run: _Run) -> Largest:
        """How far one projected step of ascent would move a multiplier."""
        rows = self.rows(run)
        multipliers = (
            bound.multiple * (rows.candidates * rows.factors(by_sign) ** 2)[bound.candidate]
        )
        pushed = multipliers + rows.residuals
        stepped = (pushed - pushed.clip(-self.epsilon, self.epsilon)) / (1.5 if self.squared else 1)
        return Largest(np.abs(multipliers - np.clip(stepped, rows.low, rows.high)).max())

    def certificate(self, loss: float, bound: "_Bound", violation: float) -> Certificate:
        theta = np.append(self.coef, self.intercept / self.constant if self.constant else 0.0)
        if self.l1:
            penalty, stationary = self.scale * np.abs(theta).sum(), (theta + bound.sums).clip(-1, 1)
        else:
            penalty, stationary = np.square(np.sqrt(self.scale) * theta).sum() / 2, theta
        primal, dual = float(penalty + loss), bound.value
        if not primal < np.inf:
            return Certificate(np.inf, dual / self.scale, 1.0, np.inf, False)
        violation = float(max(violation, np.abs(stationary - bound.sums).max()))
        gap = relative_gap(primal, dual)
        converged = bool(gap <= self.settings["tol"])
        return Certificate(primal / self.scale, dual / self.scale, gap, violation, converged)


class _Bound(NamedTuple):
    """The dual objective at a multiple of one candidate, and Σ d x there."""

    value: float
    candidate: int
    multiple: float
    sums: Floats


def _certify_together(problems: list[_Problem], total: Sum) -> list[Certificate]:
    """Three passes over the rows serve all the problems."""

    def each(method: Callable, *arguments: Any) -> Any:
        functions = [partial(method, *given) for given in zip(problems, *arguments, strict=True)]
        return total(partial(_sum_over_runs, functions))

    losses, totals = zip(*each(_Problem.loss_and_totals), strict=True)
    factors = list(map(_Problem.balancing_factors, problems, totals))
    bounds = list(map(_Problem.best_bound, problems, each(_Problem.dual_sums, factors)))
    violations = each(_Problem.violation, factors, bounds)
    return list(map(_Problem.certificate, problems, losses, bounds, violations))


def _sum_over_runs(functions: Sequence[Callable[[_Run], Any]], block: Block) -> tuple:
    (n_rows, n_features), weights = block.X.shape, block_weights(block)
    length = max(_VALUES_PER_RUN, 4 * n_features) * n_rows // max(1, block.X.size)

    def results(rows: slice) -> tuple:
        checkpoint()
        X = block.X if rows.stop - rows.start == n_rows else block.X[rows]
        positions = slice(block.start + rows.start, block.start + rows.stop)
        run = _Run(positions, _SplitMatrix(X), block.y[rows], weights[rows])
        return tuple(function(run) for function in functions)

    with np.errstate(all="ignore"):
        return reduce(add, map(results, spans(n_rows, min(length, _VALUES_PER_RUN // 8))))


def _class_weights(classes: Any, block: Block) -> list[Floats]:
    """The total and the largest weight of each class. A regression has one."""
    weights, codes = block_weights(block), np.zeros(len(block.y), np.int64)
    if classes is not None:
        if not np.isin(block.y, classes).all():
            raise ValueError("y holds labels that the model was not fitted on.")
        codes = np.searchsorted(classes, block.y)
    largest = np.zeros(1 if classes is None else len(classes))
    np.maximum.at(largest, codes, weights)
    return [np.stack([np.bincount(codes, weights, len(largest)), largest])]


def _problems(model: Any, n_rows: int, total: Sum) -> Iterator[_Problem]:
    """One for each row of ``coef_`` that has a problem behind it."""
    coef = np.atleast_2d(model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_)
    if not (np.isfinite(coef).all() and np.isfinite(model.intercept_).all()):
        raise ValueError("The model's coef_ or intercept_ holds NaN or infinity.")
    kept = getattr(model, "_multipliers", None)
    if kept is not None and kept.shape != (len(coef), n_rows):
        kept = None

    def problem(k: int, label: Any, own: float, other: float, least_cost: float) -> _Problem:
        if not model.fit_intercept and model.intercept_[k] != 0:
            raise ValueError("The model has fit_intercept=False, but its intercept_ is not zero.")
        scale = _MAGNIFICATION if least_cost < _TINY_COST else 1.0
        intercept, multipliers = float(model.intercept_[k]), None if kept is None else kept[[k]]
        return _Problem(
            model.get_params(), coef[k], intercept, multipliers, label, own, other, scale
        )

    classes = model.classes_ if is_classifier(model) else None
    weights = np.array(total(partial(_class_weights, classes)))
    totals, costs = weights[:, 0].sum(axis=0), model.C * weights[:, 1].max(axis=0)
    require_weight(totals.sum())
    if classes is None:
        yield problem(0, None, 1, 1, costs[0])
        return
    binary = len(classes) == 2
    factors = class_multipliers(model.class_weight, classes, np.arange(len(classes)), totals)
    for k, own in enumerate([1] if binary else range(len(classes))):
        other = factors[0] if binary else 1
        # As in the fit, a class whose costs all round to zero has no weight.
        if least := min(factors[own] * costs[own], other * np.delete(costs, own).max()):
            yield problem(k, classes[own], factors[own], other, least)
