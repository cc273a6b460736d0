"""The dual problem that every kernel machine is written as:

    maximise    targetᵀβ − ½ βᵀ(K + diag(shift))β
    subject to  lower ≤ β ≤ upper, and a fixed sum of β in each of one or two groups.

β is the textbook's α with its sign, so the model is f(x) = Σ βᵢ K(xᵢ, x) + b. The gradient,
target − (K + diag(shift))β, is called the residual. At the optimum each group has a level that no
variable with room to rise exceeds, and that none with room to fall is under. The KKT violation is
how far those two sets overlap, and the level gives the intercept.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix.svm._certificate import relative_gap
from hingemix.svm._kernel.views import KernelView

EPSILON = float(np.finfo(np.float64).eps)
#: The lines of a table of variables, as cpp/dual/variables.hpp reads them.
TARGET, LOWER, UPPER, SHIFT, BETA, RESIDUAL = range(6)


def table_at_zero(target: Floats, lower: ArrayLike, upper: ArrayLike) -> Floats:
    """The variables at β = 0, with no shift."""
    table = np.zeros((6, len(target)))
    table[TARGET] = table[RESIDUAL] = target
    table[LOWER], table[UPPER] = lower, upper
    return table


class Optimality(NamedTuple):
    """The primal and dual objectives and the largest KKT violation at a point."""

    violation: float
    primal: float
    dual: float
    #: Σ|β| and Σβ².
    beta_sum: float
    beta_squared: float
    #: Of the first and the last group.
    levels: list[float]

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)


class DualProblem:
    """A problem and a feasible point of it. Variables from ``split`` on are the second group.

    With ``is_one_sided``, the level is the highest residual that may rise. Then no row whose
    multiplier is under its bound has a negative decision.
    """

    def __init__(self, table: Floats, split: int, *, is_one_sided: bool = False) -> None:
        self.table, self.split, self.is_one_sided = table, split, is_one_sided
        self.target, self.lower, self.upper, self.shift, self.beta, self.residual = table
        #: Since the residuals were last taken afresh: each variable's moves in all, and their
        #: count.
        self.distance_moved, self.n_moves = np.zeros(table.shape[1]), 0

    def __len__(self) -> int:
        return self.table.shape[1]

    @cached_property
    def has_shift(self) -> bool:
        return bool(self.shift.any())

    def optimality(self, errors: Floats | None = None) -> Optimality:
        """Given a bound on each residual's error, this is the worst that the bounds allow."""
        return Optimality(
            *core().dual_optimality(self.table, self.split, errors, self.is_one_sided)
        )

    def worst_violators(self, count: int) -> Indices:
        """Up to ``count`` variables, the worst violators: half should rise and half fall."""
        found = np.empty(count, np.int64)
        return found[: core().worst_violators(self.table, self.split, found)]

    def is_free(self) -> NDArray[np.bool_]:
        return (self.lower < self.beta) & (self.beta < self.upper)

    def unsettled(self, slack: float = 0.0) -> Indices:
        """The variables that are free, or at a bound and within ``slack`` of a violating pair."""
        found = np.empty(len(self), np.int64)
        return found[: core().unsettled_variables(self.table, self.split, slack, found)]

    def union(self, some: Indices, others: Indices) -> Indices:
        """The variables of both lists, in order. ``np.union1d`` takes many times longer."""
        is_listed = np.zeros(len(self), bool)
        is_listed[some] = is_listed[others] = True
        return is_listed.nonzero()[0]

    def restricted_to(self, variables: Indices) -> "DualProblem":
        """The problem in some variables, given in order, while the others stay where they are."""
        split = int(np.searchsorted(variables, self.split))
        return DualProblem(self.table.take(variables, axis=1), split)

    @contextmanager
    def steeper(self, variables: Indices, factor: float) -> Iterator[None]:
        """For a while, these variables have ``factor`` times their residuals.

        For a factor under 2, their optimum then also improves the true problem.
        """
        targets, residuals = self.target[variables], self.residual[variables]
        try:
            self.target[variables] = targets + (factor - 1) * residuals
            self.residual[variables] = factor * residuals
            yield
        finally:
            self.target[variables], self.residual[variables] = targets, residuals

    def move(
        self, variables: Indices, values: Floats, view: KernelView, *, may_recur: bool = True
    ) -> int:
        """Give variables new values and update every residual. Returns how many changed."""
        fall = self.beta[variables] - values
        changed = fall.nonzero()[0]
        variables, values, fall = variables[changed], values[changed], fall[changed]
        # On a copy, so that the point stays whole if time runs out.
        residual = self.residual.copy()
        residual[variables] += self.shift[variables] * fall
        # A variable that is still free will most likely move again.
        is_free = (self.lower[variables] < values) & (values < self.upper[variables])
        view.add_products(variables, fall, residual, is_free & may_recur)
        self.beta[variables], self.residual[:] = values, residual
        self.distance_moved[variables] += np.abs(fall)
        self.n_moves += len(changed)
        return len(changed)

    def take_over(self, variables: Indices, part: "DualProblem", view: KernelView) -> int:
        """``move`` to the point of ``restricted_to(variables)``, whose own residuals are known."""
        fall = self.beta[variables] - part.beta
        changed = fall.nonzero()[0]
        others = np.delete(np.arange(len(self)), variables)
        self.residual[others] += view.products_at(variables[changed], fall[changed], others)
        self.beta[variables], self.residual[variables] = part.beta, part.residual
        self.distance_moved[variables] += part.distance_moved
        self.n_moves += part.n_moves
        return len(changed)

    def recompute(self, view: KernelView, nearby: tuple[Floats, Floats] | None = None) -> None:
        """Take the residuals afresh from the view, dropping the rounding that they carry.

        ``nearby`` is another β with its Kβ. If it is nearer than zero, only the difference is
        computed. Its own errors are then left out of ``error_bounds``.
        """
        fall, residual = -self.beta, self.target - self.shift * self.beta
        if nearby and np.count_nonzero(nearby[0] - self.beta) < np.count_nonzero(fall):
            fall, residual = nearby[0] - self.beta, residual - nearby[1]
        if len(changed := fall.nonzero()[0]):
            view.add_products(changed, fall[changed], residual)
        self.residual[:], self.distance_moved = residual, np.abs(self.beta)
        self.n_moves = int(np.count_nonzero(self.beta))

    def outputs(self) -> Floats:
        """Kβ: the model's value at each variable's row, less the intercept."""
        return self.target - self.residual - self.shift * self.beta

    def error_bounds(self, rounding: Floats) -> Floats:
        """For each residual, the error that the moves since ``recompute`` may have added.

        ``rounding`` is that of the kernel's source. The first term bounds the errors of the kernel
        values. The second is for adding them up in float64, where the error of n additions is
        taken to grow as √n (Higham and Mary, "A new approach to probabilistic rounding error
        analysis", 2019).
        """
        by_error, by_magnitude = (rounding * self.distance_moved).sum(axis=1)
        terms = rounding[1] * by_magnitude + np.abs(self.target)
        return rounding[0] * by_error + EPSILON * math.sqrt(self.n_moves) * terms
