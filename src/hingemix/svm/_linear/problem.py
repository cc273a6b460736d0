"""The problem that every linear solver takes, its dual, and the best solutions found so far.

With rows xᵢ, costs cᵢ and parameters θ = (w, b), the primal problem is

    minimise   P(θ) = penalty(θ) + Σ cᵢ lossᵢ(xᵢᵀθ).

The penalty is ½‖θ‖² or ‖θ‖₁, and leaves out b if the intercept is free. In the terms of ``loss``,
the dual has a multiplier aᵢ for each row. With ``sums`` = Σ cᵢ aᵢ xᵢ, it is

    maximise   D(a) = Σ cᵢ (aᵢ tᵢ − ε |aᵢ| − softness aᵢ² / 2) − ½‖sums‖².

For the L1 penalty, ‖sums‖∞ ≤ 1 replaces the last term. A free intercept requires Σ cᵢ aᵢ = 0.
Every D(a) is a lower bound on every P(θ), so all solvers stop when (P − D) / P ≤ tol.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.svm._certificate import Certificate, relative_gap
from hingemix.svm._linear.design import Design
from hingemix.svm._linear.limits import Limits
from hingemix.svm._linear.loss import Loss

# A fit has stalled when this many iterations take less than this share off the gap.
_STALL_ITERATIONS = 150
_LEAST_PROGRESS = 0.01


@dataclass(frozen=True)
class Penalty:
    free_intercept: bool

    def penalised(self, vector: Floats) -> Floats:
        return vector[:-1] if self.free_intercept else vector

    def strengths(self, size: int) -> Floats:
        """One for each penalised parameter, and zero for a free intercept."""
        strengths = np.ones(size)
        strengths[-1] = not self.free_intercept
        return strengths


class SquaredNorm(Penalty):
    """Half the squared Euclidean norm."""

    def value(self, theta: Floats) -> float:
        weights = self.penalised(theta)
        return float(weights.dot(weights)) / 2

    def gradient(self, theta: Floats) -> Floats:
        gradient = theta.copy()
        gradient[-1] *= not self.free_intercept
        return gradient

    def best_bound(self, sums: Floats, linear: float, quadratic: float) -> tuple[float, float]:
        """The best k up to 1 by which to multiply all multipliers, and the dual objective there.

        The loss's part of that objective is ``k * linear - k² * quadratic / 2``.
        """
        return _best_multiple(linear, quadratic + 2 * self.value(sums), 1.0)

    def violation(self, theta: Floats, sums: Floats) -> float:
        return float(np.abs(self.penalised(theta - sums)).max())


class AbsoluteNorm(Penalty):
    """The sum of absolute values."""

    def value(self, theta: Floats) -> float:
        return float(np.abs(self.penalised(theta)).sum())

    def best_bound(self, sums: Floats, linear: float, quadratic: float) -> tuple[float, float]:
        largest = float(np.abs(self.penalised(sums)).max())
        return _best_multiple(linear, quadratic, 1 / max(1.0, largest))

    def violation(self, theta: Floats, sums: Floats) -> float:
        return float(np.abs(self.penalised((theta + sums).clip(-1, 1) - sums)).max())


def _best_multiple(linear: float, quadratic: float, limit: float) -> tuple[float, float]:
    if not linear > 0:
        return 0.0, 0.0
    multiple = limit if linear >= limit * quadratic else linear / quadratic
    return multiple, multiple * (linear - multiple * quadratic / 2)


class Point(NamedTuple):
    """Parameters, with their scores and their objective."""

    theta: Floats
    scores: Floats
    value: float


class Bound(NamedTuple):
    """Feasible multipliers, their Σ cᵢ aᵢ xᵢ, and their dual objective."""

    multipliers: Floats
    sums: Floats
    value: float


class Certifiable(Protocol):
    """What ``BestSoFar`` needs of a problem, in memory or in blocks."""

    def origin(self) -> Point: ...

    def zero_bound(self) -> Bound: ...

    def violation(self, point: Point, bound: Bound) -> float: ...


AnyProblem = TypeVar("AnyProblem", bound=Certifiable)


@dataclass(frozen=True)
class Problem:
    """Minimise ``penalty(theta) + loss(design.dot(theta))``."""

    design: Design
    loss: Loss
    penalty: SquaredNorm | AbsoluteNorm

    def point(self, theta: Floats, scores: Floats | None = None) -> Point:
        if scores is None:
            scores = self.design.dot(theta)
        return Point(theta, scores, self.penalty.value(theta) + self.loss.value(scores))

    def scaled_to_margin(self, point: Point) -> Point:
        """The point multiplied until it has no loss, if it separates the classes.

        Where costs are high, that is far closer to the optimum than one that just misses margins.
        """
        if not self.loss.sides[0]:
            return point
        least = float((self.loss.sides * point.scores).min())
        if not 0.5 < least < 1:
            return point
        stretch = (1 + 1e-13) / least
        return self.point(stretch * point.theta, stretch * point.scores)

    def bound(self, multipliers: Floats) -> Bound:
        """Make allowed multipliers feasible for the dual, which bounds the optimum from below."""
        if self.penalty.free_intercept:
            multipliers = self.loss.balance(multipliers)
        sums = self.design.combine(self.loss.costs * multipliers)
        multiple, value = self.penalty.best_bound(sums, *self.loss.native.dual_terms(multipliers))
        return Bound(multiple * multipliers, multiple * sums, value)

    def condition(self) -> float:
        """A rough condition number: the mean cost times the mean squared norm of a row."""
        design = self.design
        spread = design.squared_norms.sum() / len(design)
        if self.penalty.free_intercept:
            spread -= design.centre @ design.centre
        return float(spread * self.loss.costs.sum() / len(design))

    def has_few_support_vectors(self, multipliers: Floats) -> bool:
        """Whether support vectors hardly outnumber features, as when classes nearly separate."""
        return bool(np.count_nonzero(multipliers) < 2 * self.design.n_features)

    def origin(self) -> Point:
        """The model without weights."""
        theta, loss = np.zeros(self.design.n_features + 1), self.loss
        if self.penalty.free_intercept and not loss.sides[0]:
            low, high = loss.targets.min(), loss.targets.max()
            fits_tube = high - low <= 2 * loss.epsilon
            theta[-1] = (
                (low + high) / 2 if fits_tube else loss.targets @ loss.costs / loss.costs.sum()
            )
        scores = np.empty(len(loss.costs))
        scores.fill(theta[-1])
        return Point(theta, scores, loss.value(scores))

    def zero_bound(self) -> Bound:
        return Bound(np.zeros(len(self.design)), np.zeros(self.design.n_features + 1), 0.0)

    def violation(self, point: Point, bound: Bound) -> float:
        """The largest violation of the optimality conditions."""
        return max(
            self.loss.largest_violation(point.scores, bound.multipliers),
            self.penalty.violation(point.theta, bound.sums),
        )


class BestSoFar(Generic[AnyProblem]):
    """The lowest objective and the highest bound so far, which is what a fit returns.

    Solvers offer each point and bound that they find, and go on until ``stop_reason`` is set.
    """

    def __init__(
        self, problem: AnyProblem, limits: Limits, advance: Callable[[float], None] | None = None
    ) -> None:
        self.problem, self.limits = problem, limits
        self._advance, self._progress = advance, 0.0
        self.point, self.bound = problem.origin(), problem.zero_bound()
        #: The parameters from whose scores the bound's multipliers follow, if any.
        self.bound_source: Floats | None = None
        self.n_iter = 0
        self._last_gain = (0, np.inf)

    def offer_point(self, point: Point) -> None:
        # Close to the optimum objectives tie to rounding, and the later point is the better one.
        if point.value <= self.point.value * (1 + 1e-14):
            self.point = point

    def offer_bound(self, bound: Bound, source: Floats | None = None) -> None:
        if bound.value >= self.bound.value * (1 - 1e-14):
            self.bound, self.bound_source = bound, source

    def count_iteration(self) -> None:
        self.n_iter += 1
        distance = self.point.value - self.bound.value
        if distance < (1 - _LEAST_PROGRESS) * self._last_gain[1]:
            self._last_gain = (self.n_iter, distance)
        if self.limits.tol < (gap := self.gap) < 1:
            self.report(math.log(gap) / math.log(self.limits.tol))

    def report(self, progress: float) -> None:
        """Move this problem's part of a progress bar, from zero to one."""
        if self._advance is not None:
            self._advance(progress - self._progress)
            self._progress = progress

    @property
    def gap(self) -> float:
        return relative_gap(self.point.value, self.bound.value)

    @property
    def stop_reason(self) -> str | None:
        if self.gap <= self.limits.tol:
            return "converged"
        if self.limits.out_of_time():
            return "max_time"
        if self.n_iter >= self.limits.max_iter:
            return "max_iter"
        return "stalled" if self.n_iter - self._last_gain[0] >= _STALL_ITERATIONS else None

    def own_multipliers(self: "BestSoFar[Problem]") -> Floats | None:
        """The bound's multipliers, unless they follow from the point's residuals."""
        follow = self.problem.loss.is_smooth and self.bound_source is self.point.theta
        # The L1 penalty's bound is too sensitive to the rounding of recomputed residuals.
        follow = follow and isinstance(self.problem.penalty, SquaredNorm)
        return None if follow else self.bound.multipliers

    def certificate(self) -> Certificate:
        point, bound, gap = self.point, self.bound, self.gap
        violation = self.problem.violation(point, bound)
        return Certificate(point.value, bound.value, gap, violation, gap <= self.limits.tol)
