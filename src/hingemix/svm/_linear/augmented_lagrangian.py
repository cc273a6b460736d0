"""The augmented Lagrangian method, which lets the Newton methods take a loss with kinks.

Problem: that of ``problem``, with either penalty and any loss.

Method: each round subtracts (σ / 2) cᵢ (aᵢ − previous aᵢ)² from the dual. In the primal, that
replaces each kink by a parabola of width σ, the smoothing, so a Newton method can take the round.
The multipliers converge to the exact dual solution, and σ need not reach zero. A smooth loss needs
no rounds, except to approach a very large C gradually.

Stopping rule: a round ends when its error is small beside its change of the multipliers. The rounds
end when the relative duality gap of the original problem is at most ``tol``.

Rockafellar, "Augmented Lagrangians and applications of the proximal point algorithm in convex
programming" (1976).
"""

from collections.abc import Callable

import numpy as np

from hingemix._compute.native import core
from hingemix._compute.rows import Floats
from hingemix.svm._linear.newton import Method, Newton, NewtonLoop, NewtonSystem, RowObjective
from hingemix.svm._linear.problem import BestSoFar, Point, Problem, SquaredNorm
from hingemix.svm._linear.proximal_newton import ProximalNewton

_MANY_FEATURES = 64
_EASY_CONDITION = 300
# One native call cannot be interrupted, so it takes no more steps than this.
_MOST_NATIVE_STEPS = 80


def initial_smoothing(n_features: int, condition: Callable[[], float]) -> float:
    """The smoothing that makes the first round easy, for a start with few support vectors.

    With high costs a step ends at the first few rows that reach their margins, so the steps
    needed grow with the number of features. Much smoothing acts like low costs.
    """
    return condition() / _EASY_CONDITION if n_features >= _MANY_FEATURES else 0.0


def _first_smoothing(problem: Problem, multipliers: Floats) -> float:
    if problem.design.n_features < _MANY_FEATURES or not problem.has_few_support_vectors(
        multipliers
    ):
        return 0.0
    return initial_smoothing(problem.design.n_features, problem.condition)


def run_natively(best: BestSoFar[Problem], gram: Floats | None) -> tuple[Floats, Floats]:
    """The parameters and multipliers after many steps from ``best``, taken in one native call.

    For the L2 penalty and few features. ``gram`` may hold the Gram matrix of all rows with their
    costs. The result is only a start: it has no certificate, and need not be within ``tol``.
    """
    problem, limits, design = best.problem, best.limits, best.problem.design
    theta, multipliers = best.point.theta.copy(), best.bound.multipliers.copy()
    is_free = problem.penalty.free_intercept
    best.n_iter += core().linear_narrow_newton(
        *(design.rows, design.selection, design.scale, design.constant, problem.loss.native),
        *(is_free, design.gram_centre(is_free), gram, _first_smoothing(problem, multipliers)),
        *(0.9 * limits.tol, min(limits.max_iter - best.n_iter, _MOST_NATIVE_STEPS)),
        *(theta, multipliers),
    )
    return theta, multipliers


class AugmentedLagrangian(NewtonLoop):
    """For rows in memory and any loss, from a point and its multipliers."""

    objective: RowObjective

    def __init__(self, problem: Problem, best: BestSoFar, start: Point) -> None:
        self.problem, penalty, stop = problem, problem.penalty, best.limits.out_of_time
        objective = RowObjective(
            problem.design, problem.loss, start.theta, start.scores, centred=penalty.free_intercept
        )
        method: Method
        if isinstance(penalty, SquaredNorm):
            method = Newton(objective, penalty, NewtonSystem(objective, penalty, stop).solve)
        else:
            method = ProximalNewton(objective, penalty, stop)
        super().__init__(objective, method, best)

    def run(self, multipliers: Floats) -> None:
        loss, smoothing = self.problem.loss, _first_smoothing(self.problem, multipliers)
        if loss.is_smooth:
            # Rounds are needed only while their smoothing is well above the loss's own softness.
            self._run_rounds(multipliers, smoothing, 2 * loss.softness, faster_above=0)
            self.objective.use(loss)
            self._run_smooth()
        else:
            residuals = np.abs(loss.targets - self.objective.scores)
            width = 2 * float(residuals @ loss.costs / loss.costs.sum()) or 1.0
            self._run_rounds(multipliers, max(smoothing, width), 0, faster_above=10 * width)

    def _point(self) -> Point:
        return self.problem.point(self.objective.theta, self.objective.scores)

    def _offer_bound(self) -> None:
        objective = self.objective
        self.best.offer_bound(self.problem.bound(objective.multipliers), objective.theta)

    def _run_rounds(
        self, previous: Floats, smoothing: float, last: float, faster_above: float
    ) -> None:
        """Rounds of the augmented Lagrangian method, while the smoothing is above ``last``."""
        objective, loss = self.objective, self.problem.loss
        while smoothing > last and not self._is_over():
            objective.use(loss.smoothed(previous, smoothing))
            gradient, steps = objective.gradient(), 0
            while not self._is_over():
                gradient, steps = self._step(gradient), steps + 1
                if self.steps_without_gain or self._is_settled(gradient, previous):
                    break
            previous = objective.multipliers
            self.best.offer_point(self.problem.scaled_to_margin(self.best.point))
            self.best.offer_bound(self.problem.bound(previous))
            # Less smoothing makes a round gain more, but take more steps.
            speedup = 2 if smoothing > faster_above else 1
            smoothing /= speedup * (3 if steps <= 3 else 1.25)

    def _is_settled(self, gradient: Floats, previous: Floats) -> bool:
        """Whether a round's error is small beside the change that it made to the multipliers."""
        loss, moves = self.objective.loss, np.abs(self.objective.multipliers - previous)
        if self.problem.penalty.free_intercept and abs(gradient[-1]) > 0.1 * (loss.costs @ moves):
            return False
        return self.method.suboptimality(gradient) <= 10 * loss.softness * (loss.costs @ moves**2)
