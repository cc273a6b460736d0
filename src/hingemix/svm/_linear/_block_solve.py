"""Newton's method for the L2-penalised squared hinge on rows in blocks, with its certificate.

The multipliers are never stored. They follow from the residuals, times one factor for each sign
that makes them feasible, so the dual bound is a sum over blocks too.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hingemix._compute.blocks import Blocks, Largest, Sum
from hingemix._compute.lockstep import in_lockstep
from hingemix._compute.rows import Floats, Matrix
from hingemix._compute.threads import OutOfTimeError, Workers, spans
from hingemix._streaming import Census
from hingemix.svm._linear._base import check_values
from hingemix.svm._linear._block_objective import BlockObjective, ClassRows
from hingemix.svm._linear._cholesky import MAX_ORDER
from hingemix.svm._linear._descent import Descent
from hingemix.svm._linear._design import Design
from hingemix.svm._linear._limits import Limits
from hingemix.svm._linear._newton import Newton
from hingemix.svm._linear._objective import RowObjective
from hingemix.svm._linear._outcome import Magnitudes, Outcome, matters
from hingemix.svm._linear._penalty import SquaredNorm
from hingemix.svm._linear._primal import easing
from hingemix.svm._linear._problem import Bound, Point, Record
from hingemix.svm._linear._systems import MAX_PRODUCTS, solve_by_features, solve_by_products

# Classes share their passes, as far as their results for one block stay within this many values.
_VALUES_TOGETHER = 1 << 23
_MOST_TOGETHER = 64
_COST_GROWTH = 5
_ROUGH_TOL = 0.1


class Measures(NamedTuple):
    """Sums over the rows that have weight."""

    n_rows: int
    rows: Floats
    squares: float
    n_uncentred_blocks: int
    row_norm: Largest
    row_length: Largest


def measure_rows(X: Matrix, weights: Floats) -> Measures:
    design = Design(X, np.flatnonzero(weights), 1.0, 0.0, Workers(1))
    row_norm = check_values(X, design) if len(design) else 0.0
    total = design.combine(np.ones(len(design)))
    return Measures(
        len(design),
        total,
        design.squared_norms.sum(),
        not design.needs_centring,
        Largest(row_norm),
        Largest(design.most_values),
    )


@dataclass
class BlockProblem:
    """A point has no ``scores`` here, and a bound's ``multipliers`` are the two factors."""

    objective: BlockObjective
    penalty: SquaredNorm
    total_cost: float

    def origin(self) -> Point:
        return Point(np.zeros(len(self.objective.theta)), np.empty(0), self.total_cost)

    def zero_bound(self) -> Bound:
        return Bound(np.zeros(2), np.zeros(len(self.objective.theta)), 0.0)

    def point(self) -> Point:
        theta = self.objective.theta
        return Point(theta, np.empty(0), self.penalty.value(theta) + self.objective.value())

    def bound(self) -> Bound:
        totals, factors = np.array(self.objective.sums.totals), np.ones(2)
        if self.penalty.free_intercept and totals.any():
            factors[totals.argmax()] = totals.min() / totals.max()
        sums, terms = self.objective.ask(partial(_dual_sums, factors))
        multiple, value = self.penalty.best_bound(sums, *terms)
        return Bound(multiple * factors, multiple * sums, value)

    def violation(self, point: Point, bound: Bound) -> float:
        of_rows = self.objective.ask(partial(_violation, bound.multipliers), point.theta)
        return max(float(of_rows), self.penalty.violation(point.theta, bound.sums))


def _scaled(factors: Floats, objective: RowObjective) -> Floats:
    return objective.multipliers * np.where(objective.multipliers > 0, *factors)


def _dual_sums(factors: Floats, objective: RowObjective) -> tuple[Floats, tuple[float, float]]:
    multipliers, loss = _scaled(factors, objective), objective.loss
    return objective.design.combine(loss.costs * multipliers), loss.native.dual_terms(multipliers)


def _violation(factors: Floats, objective: RowObjective) -> Largest:
    moves = objective.loss.violations(objective.scores, _scaled(factors, objective))
    return Largest(moves.max(initial=0))


class BlockDescent(Descent):
    """Ends on a point together with its own bound, which is the one that ``certify`` finds."""

    def __init__(self, record: Record[BlockProblem]) -> None:
        self.problem = problem = record.problem
        super().__init__(
            problem.objective, Newton(problem.objective, problem.penalty, self._solve), record
        )

    def run(self, *, is_warm: bool) -> None:
        if is_warm:
            self._offer_bound()
        self._run_smooth()
        self._offer_bound()

    def run_roughly(self) -> None:
        """Step to near the optimum, without paying for a bound."""
        gradient = self.objective.gradient()
        while not self._is_over():
            gradient = self._step(gradient)
            if self.method.suboptimality(gradient) <= _ROUGH_TOL * self.record.point.value:
                return

    def _solve(self, gradient: Floats) -> Floats:
        objective, penalty, stop = self.objective, self.problem.penalty, self.record.limits
        if len(gradient) <= MAX_ORDER:
            return solve_by_features(objective, penalty, gradient)
        return solve_by_products(objective, penalty, gradient, MAX_PRODUCTS, stop.out_of_time)[0]

    def _point(self) -> Point:
        return self.problem.point()

    def _offer_bound(self) -> None:
        record = self.record
        if record.bound_source is not self.objective.theta:
            record.point, record.bound = self.problem.point(), self.problem.bound()
            record.bound_source = self.objective.theta


@dataclass
class BlockSolver:
    """Solves one problem for each class, on the same blocks."""

    blocks: Blocks
    census: Census
    penalty: SquaredNorm
    limits: Limits
    advance: Callable[[float], None]

    def __post_init__(self) -> None:
        measured: Measures = self.census.measured
        mean = measured.rows / measured.n_rows * self.penalty.free_intercept
        self._centre = np.zeros(len(mean)) if measured.n_uncentred_blocks else mean
        self._spread = measured.squares / measured.n_rows - mean @ mean

    def solve_all(
        self, problems: dict[int, ClassRows], starts: Floats | None
    ) -> dict[int, tuple[Floats, Outcome]]:
        """The parameters and the outcome for each row of ``coef_`` that ``problems`` names."""
        order = len(self._centre)
        values = order**2 if order <= MAX_ORDER else order
        thetas = {k: np.zeros(order) if starts is None else starts[k] for k in problems}
        # Each solver keeps its entry up to date, in case the time ends during a pass.
        self._results = {k: (theta, Outcome.out_of_time()) for k, theta in thetas.items()}
        solvers = [
            partial(self._solve, k, rows, starts is not None) for k, rows in problems.items()
        ]
        with suppress(OutOfTimeError), self.limits.enforced():
            for group in spans(
                len(solvers), max(1, min(_MOST_TOGETHER, _VALUES_TOGETHER // values))
            ):
                in_lockstep(self.blocks, solvers[group])
        return self._results

    def _solve(self, k: int, rows: ClassRows, is_warm: bool, total: Sum) -> None:
        if not is_warm:
            self._ease(k, rows, total)
        with self._descent(k, rows, 1.0, total) as descent:
            descent.run(is_warm=is_warm)
        record, measured = descent.record, self.census.measured
        record.report(1)
        magnitudes = Magnitudes(
            *(measured.n_rows, int(measured.row_length), float(measured.row_norm) + rows.constant),
            *(rows.constant, record.problem.total_cost),
        )
        error = sum(magnitudes.gap_errors(record))
        reason, error = record.stop_reason or "stalled", error if matters(error, record) else 0.0
        self._results[k] = (
            record.point.theta,
            Outcome(record.certificate(), record.n_iter, reason, error),
        )

    def _ease(self, k: int, rows: ClassRows, total: Sum) -> None:
        """Find a start, from rough solutions at rising costs."""
        mean_cost = self._total_cost(rows) / self.census.measured.n_rows
        divisor = easing(len(self._centre) - 1, lambda: self._spread * mean_cost)
        while (
            divisor > _COST_GROWTH and (n_iter := self._results[k][1].n_iter) < self.limits.max_iter
        ):
            with self._descent(k, rows, divisor, total) as descent:
                descent.run_roughly()
            if descent.record.n_iter == n_iter:
                break
            divisor /= _COST_GROWTH

    @contextmanager
    def _descent(
        self, k: int, rows: ClassRows, divisor: float, total: Sum
    ) -> Iterator[BlockDescent]:
        """Go on from problem k's result, with the costs divided, and update that result after."""
        theta, so_far = self._results[k]
        rows = replace(rows, own_cost=rows.own_cost / divisor, other_cost=rows.other_cost / divisor)
        problem = self._problem(rows, theta, total)
        record = Record(problem, self.limits, self.advance if divisor == 1 else None)
        record.n_iter = so_far.n_iter
        try:
            yield BlockDescent(record)
        finally:
            theta = problem.objective.theta
            primal = self.penalty.value(theta) + divisor * problem.objective.value()
            self._results[k] = theta, Outcome.out_of_time(primal, record.n_iter)

    def _problem(self, rows: ClassRows, theta: Floats, total: Sum) -> BlockProblem:
        objective = BlockObjective(total, rows, theta, self._centre)
        return BlockProblem(objective, self.penalty, self._total_cost(rows))

    def _total_cost(self, rows: ClassRows) -> float:
        costs = np.where(self.census.classes == rows.label, rows.own_cost, rows.other_cost)
        return float(costs @ self.census.totals.sum(axis=0))
