"""Newton's method on rows in blocks: a streamed file, a large memory map or a Dask array.

Problem: minimise ½‖θ‖² + Σ cᵢ max(0, 1 − yᵢ xᵢᵀθ)², one class against the rest.

Method: that of ``newton``. The value, the gradient and the Hessian are sums over rows, so each is
one pass over the blocks, and nothing is kept for any row. The classes share their passes. A very
large C is approached through rough solutions at smaller costs.

Stopping rule: the relative duality gap is at most ``tol``. The multipliers follow from the
residuals, times one factor for each sign that makes them feasible, so the dual is such a sum too.

Keerthi and DeCoste, "A modified finite Newton method for fast solution of large scale linear SVMs"
(2005).
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial, reduce
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hingemix._compute.blocks import Block, Blocks, Largest, Sum, add
from hingemix._compute.rows import Floats, Matrix
from hingemix._compute.threads import OutOfTimeError, Workers, checkpoint, spans
from hingemix._streaming import ClassSummary, block_matrix, block_weights
from hingemix.svm._linear.augmented_lagrangian import initial_smoothing
from hingemix.svm._linear.base import check_values
from hingemix.svm._linear.design import MAX_ORDER, Design
from hingemix.svm._linear.limits import Limits
from hingemix.svm._linear.loss import Loss
from hingemix.svm._linear.newton import (
    MAX_PRODUCTS,
    Line,
    Newton,
    NewtonLoop,
    RowObjective,
    solve_by_features,
    solve_by_products,
)
from hingemix.svm._linear.outcome import Magnitudes, Outcome, matters
from hingemix.svm._linear.problem import BestSoFar, Bound, Point, SquaredNorm

# Up to this order a Hessian costs less than another pass, so every pass computes one.
_CHEAP_ORDER = 65
# Short rows are taken this many at a time, so that several products find them in the cache.
_ROWS_IN_CACHE = 12_000
# Classes share their passes, as far as their results for one block stay within this many values.
_VALUES_TOGETHER = 1 << 23
_MOST_TOGETHER = 64
_COST_GROWTH = 5
_ROUGH_TOL = 0.1
Result = TypeVar("Result")

_CANCELLED = object()


@dataclass(frozen=True)
class ClassRows:
    """Makes any block into the rows of one class against the rest."""

    label: Any
    own_cost: float
    other_cost: float
    constant: float

    def evaluate(
        self, function: Callable[[RowObjective], Any], theta: Floats, centre: Floats, block: Block
    ) -> Any:
        """Apply a function to the block's objective at ``theta``."""
        checkpoint()
        n_rows = block.X.shape[0]
        runs = spans(n_rows, _ROWS_IN_CACHE if len(theta) <= _CHEAP_ORDER else n_rows)
        with np.errstate(all="ignore"):
            objectives = (self._objective(theta, centre, block.take(rows)) for rows in runs)
            return reduce(add, map(function, objectives))

    def _objective(self, theta: Floats, centre: Floats, block: Block) -> RowObjective:
        own = block.y == self.label
        costs = self.other_cost + np.zeros(len(own))
        if self.own_cost != self.other_cost:
            costs[own] = self.own_cost
        if block.weights is not None:
            costs *= block_weights(block)
        kept = np.arange(len(own)) if costs.all() else np.flatnonzero(costs)
        if len(kept) < len(own):
            own, costs = own[kept], costs[kept]
        design = Design(block_matrix(block), kept, 1.0, self.constant, Workers(1))
        loss = Loss.named("squared_hinge", 2.0 * own - 1, costs)
        objective = RowObjective(design, loss, theta, design.dot(theta), centred=False)
        objective.centre = centre
        return objective


class Sums(NamedTuple):
    """What one pass finds at some parameters."""

    value: float
    gradient: Floats
    n_curved: int
    #: The costs times the multipliers, of the positive rows and of the negative ones.
    totals: tuple[float, float]
    #: The slope and the curvature in the direction of the search.
    line: tuple[float, float]
    hessian: Floats | None


def _sums(direction: Floats | None, objective: RowObjective) -> Sums:
    return Sums(
        objective.value(),
        objective.gradient(),
        int(np.count_nonzero(objective.curved)),
        objective.loss.native.totals(objective.multipliers),
        (0.0, 0.0) if direction is None else objective.along(direction)(0.0),
        objective.hessian() if len(objective.theta) <= _CHEAP_ORDER else None,
    )


def _hessian_product(vector: Floats, objective: RowObjective) -> Floats:
    return objective.hessian_product(vector)


class BlockObjective:
    """An ``Objective`` that keeps nothing for any row, so each new point costs a pass."""

    softness = 0.5

    def __init__(self, total: Sum, rows: ClassRows, theta: Floats, centre: Floats) -> None:
        self._total, self._rows, self.theta, self.centre = total, rows, theta, centre
        self.sums: Sums = self.evaluate(partial(_sums, None))

    def evaluate(self, function: Callable[[RowObjective], Any], theta: Floats | None = None) -> Any:
        """The sum of the blocks' results, at the present parameters unless others are given."""
        checkpoint()
        theta = self.theta if theta is None else theta
        return self._total(partial(self._rows.evaluate, function, theta, self.centre))

    def is_curved(self) -> bool:
        return self.sums.n_curved > 0

    def value(self) -> float:
        return self.sums.value

    def gradient(self) -> Floats:
        return self.sums.gradient

    def hessian(self) -> Floats:
        known = self.sums.hessian
        return self.evaluate(RowObjective.hessian) if known is None else known.copy()

    def hessian_product(self, vector: Floats) -> Floats:
        return self.evaluate(partial(_hessian_product, vector))

    def hessian_diagonal(self) -> Floats:
        return self.evaluate(RowObjective.hessian_diagonal)

    def along(self, direction: Floats) -> Line:
        self._direction, self._tried = direction, {0.0: self.sums}
        return lambda step: self._try(step).line

    def advance(self, step: float) -> None:
        self.sums, self.theta = self._try(step), self.theta + step * self._direction

    def _try(self, step: float) -> Sums:
        if step not in self._tried:
            theta = self.theta + step * self._direction
            self._tried = {step: self.evaluate(partial(_sums, self._direction), theta)}
        return self._tried[step]


class RowSummary(NamedTuple):
    """Sums over the rows that have weight."""

    n_rows: int
    rows: Floats
    squares: float
    n_uncentred_blocks: int
    row_norm: Largest
    row_length: Largest


def summarise_rows(X: Matrix, weights: Floats) -> RowSummary:
    design = Design(X, np.flatnonzero(weights), 1.0, 0.0, Workers(1))
    row_norm = check_values(X, design) if len(design) else 0.0
    total = design.combine(np.ones(len(design)))
    return RowSummary(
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
        sums, terms = self.objective.evaluate(partial(_dual_sums, factors))
        multiple, value = self.penalty.best_bound(sums, *terms)
        return Bound(multiple * factors, multiple * sums, value)

    def violation(self, point: Point, bound: Bound) -> float:
        of_rows = self.objective.evaluate(partial(_violation, bound.multipliers), point.theta)
        return max(float(of_rows), self.penalty.violation(point.theta, bound.sums))


def _scaled(factors: Floats, objective: RowObjective) -> Floats:
    return objective.multipliers * np.where(objective.multipliers > 0, *factors)


def _dual_sums(factors: Floats, objective: RowObjective) -> tuple[Floats, tuple[float, float]]:
    multipliers, loss = _scaled(factors, objective), objective.loss
    return objective.design.combine(loss.costs * multipliers), loss.native.dual_terms(multipliers)


def _violation(factors: Floats, objective: RowObjective) -> Largest:
    moves = objective.loss.violations(objective.scores, _scaled(factors, objective))
    return Largest(moves.max(initial=0))


class BlockNewtonLoop(NewtonLoop):
    """Ends on a point together with its own bound, which is the one that ``certify`` finds."""

    def __init__(self, best: BestSoFar[BlockProblem]) -> None:
        self.problem = problem = best.problem
        super().__init__(
            problem.objective, Newton(problem.objective, problem.penalty, self._solve), best
        )

    def run(self, *, is_warm: bool) -> None:
        if is_warm:
            self._offer_bound()
        self._run_smooth()
        self._offer_bound()

    def run_roughly(self) -> None:
        """Step to near the optimum, without the pass that a bound takes."""
        gradient = self.objective.gradient()
        while not self._is_over():
            gradient = self._step(gradient)
            if self.method.suboptimality(gradient) <= _ROUGH_TOL * self.best.point.value:
                return

    def _solve(self, gradient: Floats) -> Floats:
        objective, penalty, stop = self.objective, self.problem.penalty, self.best.limits
        if len(gradient) <= MAX_ORDER:
            return solve_by_features(objective, penalty, gradient)
        return solve_by_products(objective, penalty, gradient, MAX_PRODUCTS, stop.out_of_time)[0]

    def _point(self) -> Point:
        return self.problem.point()

    def _offer_bound(self) -> None:
        best = self.best
        if best.bound_source is not self.objective.theta:
            best.point, best.bound = self.problem.point(), self.problem.bound()
            best.bound_source = self.objective.theta


@dataclass
class BlockSolver:
    """Solves one problem for each class, on the same blocks."""

    blocks: Blocks
    summary: ClassSummary
    penalty: SquaredNorm
    limits: Limits
    advance: Callable[[float], None]

    def __post_init__(self) -> None:
        measured: RowSummary = self.summary.measured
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
                share_passes(self.blocks, solvers[group])
        return self._results

    def _solve(self, k: int, rows: ClassRows, is_warm: bool, total: Sum) -> None:
        if not is_warm:
            self._start_from_lower_costs(k, rows, total)
        with self._newton_loop(k, rows, 1.0, total) as loop:
            loop.run(is_warm=is_warm)
        best, measured = loop.best, self.summary.measured
        best.report(1)
        magnitudes = Magnitudes(
            *(measured.n_rows, int(measured.row_length), float(measured.row_norm) + rows.constant),
            *(rows.constant, best.problem.total_cost),
        )
        error = sum(magnitudes.gap_errors(best))
        reason, error = best.stop_reason or "stalled", error if matters(error, best) else 0.0
        self._results[k] = (
            best.point.theta,
            Outcome(best.certificate(), best.n_iter, reason, error),
        )

    def _start_from_lower_costs(self, k: int, rows: ClassRows, total: Sum) -> None:
        """Find a start, from rough solutions at rising costs."""
        mean_cost = self._total_cost(rows) / self.summary.measured.n_rows
        divisor = initial_smoothing(len(self._centre) - 1, lambda: self._spread * mean_cost)
        while (
            divisor > _COST_GROWTH and (n_iter := self._results[k][1].n_iter) < self.limits.max_iter
        ):
            with self._newton_loop(k, rows, divisor, total) as loop:
                loop.run_roughly()
            if loop.best.n_iter == n_iter:
                break
            divisor /= _COST_GROWTH

    @contextmanager
    def _newton_loop(
        self, k: int, rows: ClassRows, divisor: float, total: Sum
    ) -> Iterator[BlockNewtonLoop]:
        """Go on from problem k's result, with the costs divided, and update that result after."""
        theta, so_far = self._results[k]
        rows = replace(rows, own_cost=rows.own_cost / divisor, other_cost=rows.other_cost / divisor)
        problem = self._problem(rows, theta, total)
        best = BestSoFar(problem, self.limits, self.advance if divisor == 1 else None)
        best.n_iter = so_far.n_iter
        try:
            yield BlockNewtonLoop(best)
        finally:
            theta = problem.objective.theta
            primal = self.penalty.value(theta) + divisor * problem.objective.value()
            self._results[k] = theta, Outcome.out_of_time(primal, best.n_iter)

    def _problem(self, rows: ClassRows, theta: Floats, total: Sum) -> BlockProblem:
        objective = BlockObjective(total, rows, theta, self._centre)
        return BlockProblem(objective, self.penalty, self._total_cost(rows))

    def _total_cost(self, rows: ClassRows) -> float:
        costs = np.where(self.summary.classes == rows.label, rows.own_cost, rows.other_cost)
        return float(costs @ self.summary.totals.sum(axis=0))


def share_passes(blocks: Blocks, solvers: Sequence[Callable[[Sum], Result]]) -> list[Result]:
    """Run each solver in a thread. A pass starts when all that are left wait for a sum."""
    if len(solvers) == 1:
        return [solvers[0](blocks.sum)]
    requests: SimpleQueue = SimpleQueue()
    replies: list[SimpleQueue] = [SimpleQueue() for _ in solvers]

    def run(solver: Callable[[Sum], Result], reply: SimpleQueue) -> Result:
        def evaluate(function: Callable[[Block], Any]) -> Any:
            requests.put((function, reply))
            if (total := reply.get()) is _CANCELLED:
                raise CancelledError
            return total

        try:
            return solver(evaluate)
        finally:
            requests.put(None)

    with ThreadPoolExecutor(len(solvers), thread_name_prefix="hingemix") as pool:
        try:
            pairs = zip(solvers, replies, strict=True)
            running = [pool.submit(copy_context().run, partial(run, *pair)) for pair in pairs]
            waiting: list[Any] = running
            while waiting := [request for _ in waiting if (request := requests.get())]:
                totals = blocks.sum(partial(_each, [function for function, _ in waiting]))
                for (_, reply), total in zip(waiting, totals, strict=True):
                    reply.put(total)
        finally:
            for reply in replies:
                reply.put(_CANCELLED)
    return [solver.result() for solver in running]


def _each(functions: list[Callable[[Block], Any]], block: Block) -> tuple:
    return tuple(function(block) for function in functions)
