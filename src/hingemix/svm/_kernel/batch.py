"""Small dual problems side by side in one table, which one native call takes to their optima."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix.svm._certificate import Certificate, relative_gap
from hingemix.svm._kernel.fitting import BinaryFit, Settings
from hingemix.svm._kernel.problem import DualProblem

_MOST_STEPS = 5000
# Steps are cheap here, and going well past `tol` closes the gap of most pairs at once. A wide
# margin has a small objective, and needs the later shares.
_SHARES_OF_TOL = (1e-1, 1e-3, 1e-5, 1e-7)
_ROUNDING = 8 * float(np.finfo(np.float64).eps)


@dataclass
class Solutions:
    """``beta`` and ``decisions`` have a value for each variable, and the rest for each pair."""

    beta: Floats
    decisions: Floats
    intercepts: Floats
    #: One row for each of the two groups; both are the same if there is one.
    levels: Floats
    primal: Floats
    dual: Floats
    violation: Floats
    steps: Indices
    #: Whether the goal is met by more than rounding could account for.
    is_settled: NDArray[np.bool_]
    sigmoids: Floats


@dataclass(frozen=True)
class Batch:
    """Pairs of classes. Each has the rows of its first class, and then those of its second."""

    matrix: NDArray
    #: Each variable's row of the data, and of the kernel matrix.
    rows: Indices
    places: Indices
    #: The number of rows on the two sides of each pair, none of them zero.
    counts: Indices
    settings: Settings

    @cached_property
    def edges(self) -> Indices:
        """Where each side of each pair starts, and where the last one ends."""
        return np.append(0, np.cumsum(self.counts))

    @cached_property
    def starts(self) -> Indices:
        return self.edges[::2].copy()

    @cached_property
    def signs(self) -> Floats:
        return np.tile([1.0, -1.0], len(self.counts)).repeat(self.counts.ravel())

    def by_pair(self, values: NDArray) -> NDArray:
        """For each variable, the value of its pair."""
        return values.repeat(self.counts.sum(axis=1))

    def side_sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.edges[:-1]).reshape(-1, 2)

    def fill_in_order(self, room: Floats, totals: Floats) -> Floats:
        """Deal its pair's total to each side's variables in turn, giving each up to its room."""
        is_variable = np.arange(self.counts.max()) < self.counts.reshape(-1, 1)
        sums = np.zeros((len(is_variable), is_variable.shape[1] + 1))
        sums[:, 1:][is_variable] = room
        left = totals.repeat(2)[:, None] - sums.cumsum(axis=1)
        before, after = left[:, :-1][is_variable], left[:, 1:][is_variable]
        # A variable left within rounding of a bound would pass for a free one.
        rounding = 1e-14 * self.by_pair(totals)
        return np.where(after >= -rounding, room, np.where(before > rounding, before, 0.0))

    def solve(self, problems: DualProblem, *, sides_are_groups: bool = False) -> Solutions:
        """Go on from the problems' ``beta``, which must be feasible. They have no ``shift``."""
        splits = (self.edges[1::2] if sides_are_groups else self.starts[1:]).copy()
        most_steps = int(min(_MOST_STEPS, self.settings.max_steps))
        steps, is_open = np.zeros(len(splits), np.int64), np.ones(len(splits), bool)
        if problems.beta.any():
            self._run_smo(problems, splits, 0.0, steps)
        for share in _SHARES_OF_TOL:
            allowed = is_open * (most_steps - steps)
            steps += self._run_smo(problems, splits, share * self.settings.goal.tol, allowed)
            found = self._survey(problems, splits, steps)
            is_open = ~found.is_settled & (steps < most_steps)
            if not is_open.any():
                break
        return found

    def _survey(self, problems: DualProblem, splits: Indices, steps: Indices) -> Solutions:
        goal, firsts = self.settings.goal, self.starts[:-1]
        surveys = np.empty((5, len(firsts)))
        core().survey_each(problems.table, self.starts, splits, surveys)
        (violation, primal, dual), levels = surveys[:3], surveys[3:]
        largest = np.maximum.reduceat(np.abs(self.matrix.diagonal()[self.places]), firsts)
        noise = _ROUNDING * (1 + largest * np.add.reduceat(np.abs(problems.beta), firsts))
        violation += 2 * noise
        primal += noise * np.add.reduceat(problems.upper - problems.lower, firsts)
        is_settled = (violation <= goal.tol) & (primal - dual <= goal.max_gap * np.abs(dual))
        intercepts = levels.mean(axis=0)
        return Solutions(
            beta=problems.beta,
            decisions=problems.outputs() + self.by_pair(intercepts),
            intercepts=intercepts,
            levels=levels,
            primal=primal,
            dual=dual,
            violation=violation,
            steps=steps,
            is_settled=is_settled & np.isfinite(primal),
            sigmoids=np.zeros((len(firsts), 2)),
        )

    def _run_smo(
        self, problems: DualProblem, splits: Indices, tolerance: float, most_steps: Indices
    ) -> Indices:
        """Also takes the residuals afresh."""
        (beta, outputs), steps = np.empty((2, len(problems))), np.empty(len(splits), np.int64)
        core().smo_each(
            *(problems.table, self.starts, splits, self.places, self.matrix),
            *(tolerance, most_steps, beta, outputs, steps),
        )
        problems.beta[:], problems.residual[:] = beta, problems.target - outputs
        return steps

    def fits(self, found: Solutions) -> list[BinaryFit | None]:
        """The fit of each pair that is settled. To save time, all carry the worst certificate."""
        if not len(settled := np.flatnonzero(found.is_settled)):
            return [None] * len(self.counts)
        primal, dual = found.primal[settled], found.dual[settled]
        sizes = np.maximum(np.abs(primal), np.abs(dual))
        worst = np.argmax((primal - dual) / np.where(sizes, sizes, 1))
        bounds, violation = (float(primal[worst]), float(dual[worst])), found.violation[settled]
        certificate = Certificate(*bounds, relative_gap(*bounds), float(violation.max()), True)

        support = np.flatnonzero(found.beta)
        rows, beta = self.rows[support], found.beta[support]
        edges = np.searchsorted(support, self.starts)
        columns = (found.is_settled, edges[:-1], edges[1:], found.intercepts, found.steps)
        lines = zip(*(column.tolist() for column in (*columns, *found.sigmoids.T)), strict=True)
        return [
            BinaryFit(rows[start:end], beta[start:end], intercept, certificate, steps, None, (a, b))
            if is_settled
            else None
            for is_settled, start, end, intercept, steps, a, b in lines
        ]
