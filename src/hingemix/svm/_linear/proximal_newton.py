"""The proximal Newton method, for the L1 penalty.

Problem: minimise ‖θ‖₁ + Σ cᵢ lossᵢ(xᵢᵀθ), for a loss that is smooth and piecewise quadratic.

Method: each step minimises the loss's quadratic model plus the exact penalty, over the features
that are in use and those most likely to enter, and then backtracks until the objective falls. The
model is damped as in Levenberg and Marquardt's method, because few rows may be curved.
That subproblem is a lasso. Coordinate loop finds its signs quickly, but its values slowly when
features are correlated. So it alternates with exact steps for fixed signs (feature-sign search).

Stopping rule: the relative duality gap is at most ``tol``; see ``newton.NewtonLoop``.

Lee, Sun and Saunders, "Proximal Newton-type methods for minimizing composite functions" (2014).
Lee, Battle, Raina and Ng, "Efficient sparse coding algorithms" (2007).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices, Matrix, native_rows
from hingemix.svm._linear import work
from hingemix.svm._linear.design import MAX_ORDER, Design, factorise
from hingemix.svm._linear.newton import RowObjective
from hingemix.svm._linear.problem import AbsoluteNorm

_ROUNDS = 20
_SWEEPS_PER_ROUND = 30
_VALUES_PER_CALL = 1e8
# A budget for the cubes of the orders that one round factorises.
_FACTORISATION_WORK = 3e7
_LEAST_NEW_FEATURES = 32
# Up to this many features, updating the whole Hessian is cheaper than forming parts of it.
_FEW_FEATURES = 1000
_SUFFICIENT_DECREASE = 0.01
_SHORTEST_STEP = 1e-12
_TINY_CHANGE = 1e-10


@dataclass
class Lasso:
    """Each method takes the quadratic's gradient at ``start``, and returns the best point found."""

    thresholds: Floats
    #: The largest error in a slope at which to stop.
    tolerance: float
    stop: Callable[[], bool]

    def on_hessian(self, hessian: Floats, gradient: Floats, start: Floats) -> Floats:
        point, slopes, sweeps = start.copy(), gradient.copy(), _sweeps(hessian)
        for done in range(_ROUNDS):
            error = core().lasso_on_hessian(
                hessian, self.thresholds, point, slopes, sweeps, self.tolerance
            )
            # With correlated features, slopes can be small far from the minimum, so step once.
            if (done and error <= self.tolerance) or self.stop():
                break
            self._descend_with_fixed_signs(hessian, point, slopes)
        return point

    def on_columns(
        self, columns: Matrix, damping: Floats, gradient: Floats, start: Floats
    ) -> tuple[Floats, bool]:
        """For the Hessian ``columns @ columns.T + diag(damping)``; also whether it converged."""
        point, slopes, image = start.copy(), gradient.copy(), np.zeros(columns.shape[1])
        rows, diagonal = native_rows(columns), np.empty(len(start))
        rows.squared_norms(0, diagonal)
        diagonal += damping
        for _ in range(_ROUNDS // 2):
            error = core().lasso_on_columns(
                *(rows, diagonal, damping, self.thresholds, point, slopes, image),
                *(_sweeps(columns), self.tolerance),
            )
            if error <= self.tolerance or self.stop():
                break
        return point, error <= self.tolerance

    def _descend_with_fixed_signs(self, hessian: Floats, point: Floats, slopes: Floats) -> None:
        """Step until no value crosses zero, or the factorisations have cost enough."""
        for _ in range(1 + int(_FACTORISATION_WORK / (1 + np.count_nonzero(point)) ** 3)):
            count = np.count_nonzero(point)
            self._step_with_fixed_signs(hessian, point, slopes)
            if np.count_nonzero(point) == count:
                return

    def _step_with_fixed_signs(self, hessian: Floats, point: Floats, slopes: Floats) -> None:
        """Move towards the minimum for the present signs, leaving crossing values at zero."""
        used = np.flatnonzero((point != 0) | (self.thresholds == 0))
        if not len(used):
            return
        old, rows = point[used], hessian[used]
        signs, block = self.thresholds[used] * np.sign(old), rows.take(used, axis=1)
        gradient = slopes[used] + signs
        newton = -factorise(block, np.zeros(len(used)))(gradient)
        # Stopping at the first crossing always gains; going further often gains more.
        crossing = signs * newton < 0
        first = np.min(-old[crossing] / newton[crossing], initial=1.0)
        changes = np.outer(first ** np.linspace(0, 1, 6), newton)
        changes = np.where(signs * (old + changes * (1 + 1e-12)) < 0, -old, changes)
        values = changes @ gradient + ((changes @ block) * changes).sum(axis=1) / 2
        if values.min() < 0:
            change = changes[values.argmin()]
            point[used] += change
            slopes += change @ rows


def _sweeps(matrix: Matrix) -> int:
    return int(np.clip(_VALUES_PER_CALL / max(1, matrix.size), 1, _SWEEPS_PER_ROUND))


class ProximalNewton:
    def __init__(
        self, objective: RowObjective, penalty: AbsoluteNorm, stop: Callable[[], bool]
    ) -> None:
        self.objective, self.penalty, self.stop = objective, penalty, stop
        self.thresholds = penalty.strengths(len(objective.theta))
        self.damping = 1e-8
        self._needs_hessian = False
        scales = objective.design.combine_squares(objective.loss.costs)
        self.scales = np.where(scales > 0, scales, 1)

    def _errors(self, gradient: Floats) -> Floats:
        """How far each slope is from those that the penalty allows; negative if well inside."""
        theta, thresholds = self.objective.theta, self.thresholds
        in_use = np.abs(gradient + thresholds * np.sign(theta))
        return np.where(theta == 0, np.abs(gradient) - thresholds, in_use)

    def suboptimality(self, gradient: Floats) -> float:
        size = self.penalty.value(self.objective.theta) + abs(self.objective.value())
        return max(float(self._errors(gradient).max()), 0.0) * size

    def step(self, gradient: Floats) -> float:
        objective, errors = self.objective, self._errors(gradient)
        theta, chosen = objective.theta, self._choose(errors)
        lasso = Lasso(self.thresholds[chosen], 0.05 * max(errors.max(), 0), self.stop)
        direction = np.zeros(len(theta))
        direction[chosen] = self._minimise_model(lasso, chosen, gradient[chosen])

        def penalty_change(step: float) -> float:
            return float(self.thresholds @ (np.abs(theta + step * direction) - np.abs(theta)))

        promised = float(gradient @ direction) + penalty_change(1)
        if not np.isfinite(promised):
            return 0.0
        objective.along(direction)
        before, step = objective.value(), 1.0
        rounding = 1e-14 * (abs(before) + self.penalty.value(theta))
        while not (
            objective.value_along(step) - before + penalty_change(step)
            <= _SUFFICIENT_DECREASE * step * promised + rounding
        ):
            if (step := step / 2) < _SHORTEST_STEP:
                self.damping = min(1.0, self.damping * 1e4)
                return 0.0
        self.damping = np.clip(self.damping * (0.2 if step == 1 else 2 / step), 1e-16, 1)
        objective.advance(step)
        return -promised * step / 2

    def _choose(self, errors: Floats) -> Indices:
        """The features in use, the worst of the others, and last the intercept."""
        in_use = self.objective.theta != 0
        in_use[-1] = True
        others = np.flatnonzero((errors > 0) & ~in_use)
        # With more features than curved rows the model is singular, and slow to minimise.
        count, curved = int(np.count_nonzero(in_use)), int(np.count_nonzero(self.objective.curved))
        room = max(_LEAST_NEW_FEATURES, min(count, (curved - count) // 2))
        if len(others) > room:
            others = others[np.argpartition(-errors[others], room)[:room]]
        in_use[others] = True
        return np.flatnonzero(in_use)

    def _minimise_model(self, lasso: Lasso, chosen: Indices, gradient: Floats) -> Floats:
        """The change in the chosen parameters."""
        objective = self.objective
        theta, centre = objective.theta[chosen], objective.centre[chosen]
        damping = self.damping / objective.loss.softness * self.scales[chosen]
        design, curvatures = objective.curved_part()
        if design.n_features <= _FEW_FEATURES:
            hessian = objective.hessian().take(chosen, axis=0).take(chosen, axis=1)
        else:
            design = design.compact(chosen[:-1])
            is_thin = design.is_sparse and len(chosen) ** 2 > 2 * design.X.size
            affordable = work.factorisation(len(chosen)) < 300 * len(design) * work.row(design)
            if len(chosen) > MAX_ORDER or (is_thin and not (self._needs_hessian and affordable)):
                columns = _weighted_columns(design, np.sqrt(curvatures))
                point, converged = lasso.on_columns(columns, damping, gradient, theta)
                self._needs_hessian = not converged
                return point - theta
            centre = centre * design.needs_centring
            hessian = np.zeros((len(chosen),) * 2)
            design.add_gram(hessian, curvatures, centre)
        hessian = np.triu(hessian)
        hessian += hessian.T
        np.fill_diagonal(hessian, np.maximum(hessian.diagonal() / 2, 0) + damping)
        # The Hessian is for centred rows, whose intercept is b + centre . w.
        gradient = gradient - gradient[-1] * centre
        change = lasso.on_hessian(hessian, gradient, theta) - theta
        if np.abs(change).max() < (tiny := _TINY_CHANGE * np.abs(theta).max()):
            # That difference is rounded to the last bit of theta, which on features far from zero
            # is too coarse for the multipliers. So solve for the change itself.
            used = np.flatnonzero((theta != 0) | (lasso.thresholds == 0))
            slopes = (gradient + lasso.thresholds * np.sign(theta))[used]
            finer = -factorise(hessian[np.ix_(used, used)], np.zeros(len(used)))(slopes)
            if np.abs(finer).max() < tiny:
                change[used] = finer
        change[-1] -= centre @ change
        return change


def _weighted_columns(design: Design, factors: Floats) -> Matrix:
    """The transpose of a compact design, constant included, with each row times its factor."""
    columns = sparse.csr_array(design.X.T).astype(np.float64, copy=False)
    values = np.append(
        design.scale * columns.data * factors[columns.indices], design.constant * factors
    )
    indices = np.append(columns.indices, np.arange(len(factors), dtype=np.int32))
    starts = np.append(columns.indptr, len(values))
    return sparse.csr_array((values, indices, starts), shape=(design.n_features + 1, len(factors)))
