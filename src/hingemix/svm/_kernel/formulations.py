"""Each machine as the dual problem of problem.py, and its model from the solution.

A formulation takes a batch of binary problems, a weight for each row and perhaps a guess at each
row's coefficient. A row's cost is C times its weight.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Floats
from hingemix.svm._kernel.batch import (
    DUAL,
    FIRST_LEVEL,
    INTERCEPT,
    LAST_LEVEL,
    PRIMAL,
    STEPS,
    STOP,
    USABLE_NU,
    VIOLATION,
    Batch,
    Duals,
    Solutions,
)
from hingemix.svm._kernel.problem import BETA, SHIFT, table_at_zero
from hingemix.svm._kernel.stopping import Goal, Stop
from hingemix.svm._kernel.views import KernelView

_INFINITE_C = 1e10
_USUAL_CS = (1.0, 10.0, 100.0)
# Dividing by a smaller margin could overflow.
_LEAST_MARGIN = 1e-200
# A margin under the KKT violation is still real if the gap is this small.
_SMALL_GAP = 0.01
# A larger shift could overflow, and its row has no effect on the model anyway.
_LARGEST_SHIFT = 1e200
_DENSITY_SAMPLE = 96


class Formulation(Protocol):
    #: Dual variables for each row.
    copies: ClassVar[int]

    def fit(self, batch: Batch, weights: Floats, guess: Floats | None) -> Solutions: ...


def finite(C: float) -> float:
    """The number that C stands for. An infinite one would leave no gap to measure."""
    return _INFINITE_C if np.inf == C else float(C)


def _signed_box(target: Floats, bounds: Floats) -> Floats:
    """Variables between zero and a bound that has the sign of their class."""
    return table_at_zero(target, np.minimum(bounds, 0), np.maximum(bounds, 0))


@dataclass(frozen=True)
class Hinge:
    """min ½‖w‖² + Σ costᵢ max(0, 1 − yᵢ f(xᵢ)) (Cortes and Vapnik 1995)."""

    C: float
    copies: ClassVar[int] = 1

    def fit(self, batch: Batch, weights: Floats, guess: Floats | None) -> Solutions:
        costs = finite(self.C) * weights
        found = batch.solve(Duals(_signed_box(batch.y, batch.y * costs)), guess)
        if found.outcomes[:, STOP].any():
            _certify_hard_margins(batch, found, costs)
        return found


def _certify_hard_margins(batch: Batch, found: Solutions, costs: Floats) -> None:
    """At a huge C, rounding alone makes most of the loss of a model that has no margin errors.

    A slightly larger multiple of that model has every row beyond its margin, and no loss at all.
    """
    goal, outcomes, sizes = batch.settings.goal, found.outcomes, np.abs(found.beta)
    growth = min(goal.tol, goal.max_gap, 1e-3) / 10
    can_grow = batch.sums(((1 + growth) * sizes >= costs) & (sizes > 0)) == 0
    stalled = outcomes[:, STOP] == Stop.STALLED
    chosen = stalled & can_grow & (outcomes[:, VIOLATION] <= growth / 2)
    # In an objective near underflow, even this product has lost its digits.
    chosen &= batch.sums(sizes) > _LEAST_MARGIN
    _multiply(batch, found, np.where(chosen, 1 + growth, 1.0))
    half_norms = batch.sums(found.beta * found.outputs) / 2
    outcomes[chosen, PRIMAL] = half_norms[chosen]
    outcomes[chosen, DUAL] = (batch.sums(np.abs(found.beta)) - half_norms)[chosen]
    outcomes[chosen, VIOLATION] += 2 * growth
    outcomes[chosen, STOP] = Stop.CONVERGED


def _multiply(batch: Batch, found: Solutions, factors: Floats) -> None:
    """Multiply each problem's function f by a factor."""
    by_row = batch.by_row(factors)
    found.beta, found.outputs = found.beta * by_row, found.outputs * by_row
    found.outcomes[:, INTERCEPT] *= factors


@dataclass(frozen=True)
class SquaredHinge:
    """min ½‖w‖² + Σ costᵢ max(0, 1 − yᵢ f(xᵢ))²: a hard margin with 1/(2 cost) on the diagonal."""

    C: float
    copies: ClassVar[int] = 1

    def fit(self, batch: Batch, weights: Floats, guess: Floats | None) -> Solutions:
        costs = finite(self.C) * weights
        table = _signed_box(batch.y, np.where(costs > 0, batch.y * np.inf, 0.0))
        table[SHIFT] = np.where(costs > 0, np.minimum(0.5 / costs, _LARGEST_SHIFT), 0.0)
        return batch.solve(Duals(table), guess)


@dataclass(frozen=True)
class NuClassification:
    """min ½‖w‖² − νWρ + Σ weightᵢ max(0, ρ − yᵢ f(xᵢ)), where W is the total weight.

    Schölkopf, Smola, Williamson and Bartlett 2000. Each class is a group of variables.
    """

    nu: float
    copies: ClassVar[int] = 1

    def fit(self, batch: Batch, weights: Floats, guess: Floats | None) -> Solutions:
        sides = batch.side_sums(weights)
        # A calibration fold may leave a class a little less weight than ν asks of it.
        class_totals = np.minimum(self.nu * sides.sum(axis=1) / 2, sides.min(axis=1))
        found = batch.solve(*_nu_problems(batch, weights, class_totals, guess))
        # The groups' levels are b − ρ and b + ρ. Dividing by ρ puts the margins at ±1.
        outcomes = found.outcomes
        rho = (outcomes[:, LAST_LEVEL] - outcomes[:, FIRST_LEVEL]) / 2
        is_positive = rho > _LEAST_MARGIN * weights.max()
        _multiply(batch, found, 1 / np.where(is_positive, rho, 1.0))
        is_close = outcomes[:, PRIMAL] - outcomes[:, DUAL] <= -_SMALL_GAP * outcomes[:, DUAL]
        is_real = is_positive & ((rho > outcomes[:, VIOLATION]) | is_close)
        stop = outcomes[:, STOP]
        lacks_margin = (stop == Stop.NEAR_ZERO) | (~is_real & (stop < Stop.MAX_ITER))
        if lacks_margin.any():
            stop[lacks_margin] = Stop.NO_MARGIN
            _try_wider_margins(batch, found, weights * batch.by_row(lacks_margin), class_totals)
        return found


def _nu_problems(
    batch: Batch, weights: Floats, class_totals: Floats, guess: Floats | None
) -> tuple[Duals, Floats | None]:
    """The dual problems in which each class's multipliers add up to its total, and a start."""
    if guess is not None:
        sizes = batch.sums(np.abs(guess))
        guess = guess * batch.by_row(2 * class_totals / np.where(sizes > 0, sizes, np.inf))
    table = _signed_box(np.zeros(len(weights)), batch.y * weights)
    return Duals(table, np.outer(class_totals, [1.0, -1.0]), batch.second_sides), guess


def _try_wider_margins(
    batch: Batch, found: Solutions, weights: Floats, class_totals: Floats
) -> None:
    """For the pairs that have weight here, ν left no margin, so their decisions are mostly noise.

    A C-SVM at a usual C is the ν-SVM of a larger ν that does have a margin. The warning names that
    ν, and its model is taken if it makes fewer errors on the training rows. Larger values of C are
    tried while they take less work than the ν problem did.
    """
    mean_diagonal = batch.sums(weights * batch.rounding[1] ** 2) / np.maximum(
        batch.sums(weights > 0), 1
    )
    costs = weights / batch.by_row(np.where(mean_diagonal > 0, mean_diagonal, np.inf))
    steps_left, guess = found.outcomes[:, STEPS].copy(), None
    for C in _USUAL_CS:
        wider = Hinge(C).fit(batch, costs, guess)
        shares = np.nan_to_num(batch.sums(np.abs(wider.beta)) / batch.sums(C * costs))
        found.outcomes[:, USABLE_NU] = np.maximum(found.outcomes[:, USABLE_NU], shares)
        errors = [
            batch.sums(weights * (batch.y * batch.decisions(one) <= 0)) for one in (wider, found)
        ]
        is_better = (shares * batch.sums(weights) >= 2 * class_totals) & (errors[0] < errors[1])
        if is_better.any():
            _replace_models(batch, found, wider, is_better, weights, class_totals)
        # Ten times the C takes about four times the steps.
        steps_left -= 4 * wider.outcomes[:, STEPS]
        costs = costs * batch.by_row(steps_left > 0)
        if not costs.any():
            return
        guess = guess_after(Hinge(C), Hinge(10 * C), wider.beta, costs)


def _replace_models(
    batch: Batch,
    found: Solutions,
    wider: Solutions,
    chosen: NDArray[np.bool_],
    weights: Floats,
    class_totals: Floats,
) -> None:
    """A multiple of each wider model is feasible for ν. The certificate is that of this point."""
    problems, start = _nu_problems(batch, weights, class_totals * chosen, wider.beta)
    outcomes = batch.solve(problems, start, replace(batch.settings, max_steps=0)).outcomes
    rho = 2 * class_totals / batch.sums(np.abs(wider.beta))
    slack = np.maximum(0, 1 - batch.y * batch.decisions(wider))
    outcomes[:, PRIMAL] = rho * (batch.sums(weights * slack) - 2 * class_totals) - outcomes[:, DUAL]
    found.outcomes[chosen, : DUAL + 1] = outcomes[chosen, : DUAL + 1]
    found.outcomes[chosen, INTERCEPT] = wider.outcomes[chosen, INTERCEPT]
    rows = batch.by_row(chosen)
    found.beta[rows], found.outputs[rows] = wider.beta[rows], wider.outputs[rows]


@dataclass(frozen=True)
class OneClass:
    """min ½‖w‖² + νWb + Σ weightᵢ max(0, −f(xᵢ)) (Schölkopf et al. 2001).

    Only rows whose multiplier is at its bound may lie outside, and they have at most the share ν
    of the weight. The intercept is chosen so that this holds exactly, and not only within ``tol``.
    """

    nu: float
    copies: ClassVar[int] = 1

    def fit(self, batch: Batch, weights: Floats, guess: Floats | None) -> Solutions:
        table = table_at_zero(np.zeros(len(weights)), 0.0, weights)
        totals = np.array([[self.nu * weights.sum(), 0.0]])
        if guess is None and batch.view is not None:
            guess = _least_typical_rows(batch.view[0], weights, totals[0, 0])
        return batch.solve(Duals(table, totals, is_one_sided=True), guess)


def _least_typical_rows(view: KernelView, weights: Floats, total: float) -> Floats:
    """A start for one class: the rows least like a sample of the others are at their bound."""
    weighted = weights.nonzero()[0]
    sample = weighted[:: len(weighted) // _DENSITY_SAMPLE + 1].copy()
    density = np.zeros(len(weights))
    view.add_products(sample, weights[sample] / weights[sample].max(), density)
    order, guess = density.argsort(kind="stable"), np.zeros(len(weights))
    before = weights[order].cumsum() - weights[order]
    guess[order] = (total - before).clip(0, weights[order])
    return guess


@dataclass(frozen=True)
class EpsilonRegression:
    """min ½‖w‖² + Σ costᵢ max(0, |yᵢ − f(xᵢ)| − ε) (Vapnik 1995).

    Each row has two variables: the first n pull f up, and the second n pull it down.
    """

    C: float
    epsilon: float
    copies: ClassVar[int] = 2

    def fit(self, batch: Batch, weights: Floats, guess: Floats | None) -> Solutions:
        return batch.solve(_tube(batch.y, finite(self.C) * weights, self.epsilon), _twice(guess))


@dataclass(frozen=True)
class NuRegression:
    """ε-regression in which ε is a variable, at a price of ν Σ costᵢ (Schölkopf et al. 2000)."""

    C: float
    nu: float
    copies: ClassVar[int] = 2

    def fit(self, batch: Batch, weights: Floats, guess: Floats | None) -> Solutions:
        costs = finite(self.C) * weights
        duals, half = _tube(batch.y, costs, 0.0), self.nu * costs.sum() / 2
        duals.totals, duals.splits = np.array([[half, -half]]), np.array([len(costs)])
        found = batch.solve(duals, _twice(guess))
        up, down = duals.table[BETA].reshape(2, -1)
        if found.outcomes[0, STOP] or not (up * down).any():
            return found
        # The tube has no width, and a row pulls both ways. The model keeps only the sum, whose KKT
        # violation can be three times that of the two variables.
        settings, steps = batch.settings, found.outcomes[0, STEPS]
        goal = Goal(settings.goal.tol / 3, settings.goal.max_gap)
        stricter = replace(settings, goal=goal, max_steps=settings.max_steps - int(steps))
        found = batch.solve(duals, duals.table[BETA].copy(), stricter)
        found.outcomes[0, VIOLATION] *= 3
        found.outcomes[0, STEPS] += steps
        return found


def _tube(y: Floats, costs: Floats, epsilon: float) -> Duals:
    # Targets far from zero would lose their digits in the residuals. Within a factor of two of
    # each other, they can be moved without any rounding.
    low, high = float(y.min()), float(y.max())
    offset = (low + high) / 2 if high - low < min(abs(low), abs(high)) else 0.0
    centred, zeros = y - offset, np.zeros(len(y))
    target = np.concatenate([centred - epsilon, centred + epsilon])
    lower, upper = np.concatenate([zeros, -costs]), np.concatenate([costs, zeros])
    return Duals(table_at_zero(target, lower, upper), offset=offset)


def _twice(guess: Floats | None) -> Floats | None:
    """Both variables of a row start at its coefficient; their bounds then keep one of them."""
    return None if guess is None else np.tile(guess, 2)


def guess_after(last: Formulation, following: Formulation, beta: Floats, weights: Floats) -> Floats:
    """A start for the next C. Multipliers at their bound move with it, and free ones stay."""
    if isinstance(last, Hinge | EpsilonRegression) and isinstance(following, type(last)):
        old, new = finite(last.C), finite(following.C)
        return np.where(np.abs(beta) >= old * weights, beta * (new / old), beta)
    return beta
