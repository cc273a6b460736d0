"""Fits a kernel machine on centres, in passes over the rows.

With centres z and their kernel matrix K = LLᵀ, each binary problem is

    minimise P(β, b) = ½ βᵀKβ + Σ costᵢ excessᵢ²,  where f(x) = Σ βⱼ k(zⱼ, x) + b.

passes.py defines the excess. This is the linear SVM with weights w = Lᵀβ on the features
L⁻¹k(z, x), which are never stored (Williams and Seeger, "Using the Nyström method to speed up
kernel machines", NIPS 2001). A pair of classes uses the centres of those two classes.

Method. L-BFGS (Nocedal and Wright, "Numerical optimization", chapter 7) takes one pass for each
point that it tries. Its preconditioner is the Hessian of a sample, as in Rudi, Carratino and
Rosasco, "FALKON", NIPS 2017. Only rows with a loss add to the Hessian, so a new sample is drawn
from those when they have changed. If it holds them all, the step is Newton's.

Stopping rule. The rows' multipliers α are a point of the dual problem, once those of one side are
scaled by s ≤ 1 so that both sides have the same sum. With u = L⁻¹ Σ ±αᵢ k(z, xᵢ), the gap is

    ½‖w − u‖² + (1 − s)² × the loss of the scaled side.

At the best intercept, s = 1 and this is ½‖gradient‖². The fit ends when the gap is at most ``tol``
times P. Early passes may use float32, but only a pass in float64 can show that the rule is met.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import OutOfTimeError, Workers, checkpoint, spans
from hingemix.svm._certificate import Certificate
from hingemix.svm._kernel.sources import KernelSource
from hingemix.svm._kernel.views import FINISHING_COST
from hingemix.svm._linear.limits import Limits
from hingemix.svm._nystroem.centres import (
    Centres,
    independent_centres,
    kernel_block,
    problem_groups,
)
from hingemix.svm._nystroem.passes import Function, Pass, Sums, active_rows, rows_per_task
from hingemix.svm._nystroem.rows import Rows, TrainingRows

#: The steps that L-BFGS remembers.
_MEMORY = 20
# A preconditioner is old after so many passes, or once the number of rows with a loss has changed
# by this share.
_MOST_AGE, _MOST_DRIFT = 8, 0.25
# Solving the sample takes about so many Hessians.
_HESSIANS_FOR_A_START, _MOST_PASSES_FOR_A_START = 3, 30
# Objectives that differ by less than this share cannot be told apart: in float64, and in float32.
_NOISE = {False: 1e-12, True: 1e-5}
# At that level, so many passes without a smaller gap end the search.
_MOST_IDLE_PASSES = {False: 12, True: 4}
# Above that level, so many do in float32.
_MOST_IDLE_IN_FLOAT32 = 12
# The largest `Span.magnification` for passes in float32, and for a Hessian of plain kernel values.
_MOST_FOR_FLOAT32, _MOST_WITHOUT_WHITENING = 5e10, 1e13
_SUFFICIENT_DECREASE = 1e-4
# A sample has from 10 to 64 rows for each centre, and some rows even of a class with one centre.
_FEWEST_ROWS_PER_CENTRE, _MOST_ROWS_PER_CENTRE, _FEWEST_SAMPLE_ROWS = 10, 64, 64
_MOST_SAMPLE_VALUES = 1 << 22
_ROWS_PER_PRODUCT, _COLUMNS_PER_PRODUCT = 2048, 512
# In float32 multiplications: the Python of one problem in one pass.
_WORK_OF_PYTHON = 1e7


class Span(NamedTuple):
    """The centres of one binary problem."""

    #: Its position among the problems.
    number: int
    groups: Indices
    #: Where its coefficients lie in a `Function`.
    lines: Indices
    columns: Indices
    #: L
    factor: Floats

    def parameters(self, function: Function) -> Floats:
        """θ = (β, b)"""
        beta = function.coefficients[self.lines, self.columns]
        return np.append(beta, function.intercepts[self.number])

    def store(self, theta: Floats, function: Function) -> None:
        function.coefficients[self.lines, self.columns] = theta[:-1]
        function.intercepts[self.number] = theta[-1]

    def whiten(self, values: Floats) -> Floats:
        return solve_triangular(self.factor, values, lower=True, check_finite=False)

    def magnification(self, total_cost: float) -> float:
        """About how much larger the loss's largest curvature is than the smallest of βᵀKβ.

        A squared rounding error in a kernel value is magnified by this. It is large for a wide
        kernel, whose centres nearly span each other, and for a large C.
        """
        if not len(self.columns):
            return 0.0
        diagonal = np.einsum("ij,ij->i", self.factor, self.factor)
        least_pivot = (self.factor.diagonal() ** 2 / diagonal).min()
        return 2 * total_cost * diagonal.mean() / least_pivot

    def coefficients_for(self, values: Floats) -> Floats:
        """The β whose function has these values at the centres."""
        return solve_triangular(self.factor.T, self.whiten(values), check_finite=False)


def find_spans(centres: Centres, workers: Workers) -> tuple[Centres, list[Span]]:
    """The centres that any problem needs, and the problems whose groups all have rows."""
    source, sides = centres.source(centres.vectors), problem_groups(len(centres.counts))

    def span_of(number: int) -> Span:
        groups = sides[number]
        own = np.concatenate([np.arange(*centres.edges[g : g + 2]) for g in groups])
        kept, factor = independent_centres(kernel_block(source, own, own))
        is_first = centres.groups[own[kept]] == groups[0]
        lines = np.where(is_first, max(groups[-1] - 1, 0), groups[0])
        return Span(number, groups, lines, own[kept], factor)

    found = workers.map(span_of, np.flatnonzero(centres.counts[sides].all(axis=1)).tolist())
    used = np.unique(np.concatenate([span.columns for span in found]))
    # One centre stays even if the kernel is zero, so that no matrix is empty.
    used = used if len(used) else np.zeros(1, np.int64)
    return centres.only(used), [
        one._replace(columns=used.searchsorted(one.columns)) for one in found
    ]


def sample_sizes(rows: TrainingRows, n_centres: Indices) -> tuple[Floats, Floats]:
    """For each group, the fewest rows for a preconditioner, and as many as are worth their time.

    A larger sample saves passes. Its Hessians may cost about as much as one of them.
    """
    fewest = np.maximum(_FEWEST_ROWS_PER_CENTRE * n_centres, _FEWEST_SAMPLE_ROWS).astype(float)
    total, width = n_centres.sum(), rows.blocks.shape[1]
    work_per_row = 2 * total**2 / max(2, len(n_centres))
    size = rows.counts.sum() / work_per_row * total * (width + FINISHING_COST)
    size = min(size, _MOST_SAMPLE_VALUES / width, _MOST_ROWS_PER_CENTRE * total)
    return fewest, np.maximum(fewest, size * n_centres / total)


class Point(NamedTuple):
    """Parameters, and what a pass has found there."""

    theta: Floats
    objective: float
    gradient: Floats
    #: The duality gap, relative to the objective.
    gap: float
    n_active: float
    in_float32: bool

    @classmethod
    def of(cls, span: Span, theta: Floats, sums: Sums, in_float32: bool) -> "Point":
        losses, multipliers, counts = sums.totals[span.number].T
        pulls, w = sums.pulls[:, span.lines, span.columns], theta[:-1] @ span.factor
        objective = w @ w / 2 + losses.sum()
        gradient = np.append(span.factor @ w - pulls[0] + pulls[1], multipliers[1] - multipliers[0])
        scales = np.divide(multipliers.min(), multipliers, out=np.ones(2), where=multipliers > 0)
        apart = w - span.whiten(scales[0] * pulls[0] - scales[1] * pulls[1])
        gap = apart @ apart / 2 + np.square(1 - scales) @ losses
        relative = float(gap / objective) if objective else 0.0
        return cls(theta, float(objective), gradient, relative, counts.sum(), in_float32)


class Outcome(NamedTuple):
    """How one binary problem ended."""

    number: int
    certificate: Certificate
    n_passes: int
    has_stalled: bool


class Search:
    """L-BFGS on one binary problem. It names a ``trial``, and ``learn`` gets the pass there."""

    def __init__(self, span: Span, theta: Floats) -> None:
        self.span, self.trial = span, theta
        #: The lowest point so far.
        self.point: Point | None = None
        self.n_passes = 0
        self.has_stalled = False
        #: The Cholesky factor of the preconditioner.
        self.factor: Floats | None = None
        # The rows that had a loss when it was made, and the passes since then.
        self._n_active_then, self._age = 0.0, 0
        # What the last step multiplied the gap by.
        self._progress = 1.0
        self._steps: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
        self.is_backtracking = False
        self._least_gap, self._n_idle = math.inf, 0

    @property
    def theta(self) -> Floats:
        return self.trial if self.point is None else self.point.theta

    @property
    def gap(self) -> float:
        return math.inf if self.point is None else self.point.gap

    def has_ended(self, tol: float) -> bool:
        return self.has_stalled or self.gap <= tol

    def is_final(self, tol: float, in_float32: bool) -> bool:
        """Whether it has ended, in this arithmetic."""
        return (
            self.point is not None and self.point.in_float32 == in_float32 and self.has_ended(tol)
        )

    def learn(self, found: Point) -> None:
        """Move to the trial if it is lower. If not, the next trial is nearer."""
        old, self.n_passes, self._age = self.point, self.n_passes + 1, self._age + 1
        self.is_backtracking = False
        if old is None or old.in_float32 != found.in_float32:
            self.point, self._least_gap, self._n_idle = found, found.gap, 0
            self.has_stalled = not math.isfinite(found.gap)
            return
        step, change = found.theta - old.theta, found.gradient - old.gradient
        slope, curvature = np.dot(old.gradient, step), np.dot(change, step)
        if not (slope < 0 < curvature < math.inf and math.isfinite(found.gap)):
            # A convex function cannot do this, so rounding has taken over.
            self.point, self.has_stalled = min(old, found, key=lambda point: point.gap), True
            return
        rise = found.objective - old.objective
        if abs(rise) <= _NOISE[found.in_float32] * old.objective:
            # The gradients give the difference with less rounding than the objectives do.
            rise = slope + curvature / 2
            self._n_idle = 0 if found.gap < self._least_gap else self._n_idle + 1
            self.has_stalled = self._n_idle >= _MOST_IDLE_PASSES[found.in_float32]
        elif found.in_float32:
            self._n_idle = 0 if found.gap < self._least_gap else self._n_idle + 1
            self.has_stalled = self._n_idle >= _MOST_IDLE_IN_FLOAT32
        self._least_gap = min(self._least_gap, found.gap)
        if rise <= _SUFFICIENT_DECREASE * slope:
            self._steps.append((step, change, curvature))
            self.point, self._progress = found, found.gap / old.gap
            return
        # The minimum of the cubic that has both ends' values and slopes.
        middle = 2 * slope + curvature - 3 * rise
        root = math.sqrt(max(0.0, middle**2 - slope * (slope + curvature)))
        share = 1 - (slope + curvature + root - middle) / (curvature + 2 * root)
        self.trial = old.theta + min(max(share, 0.02), 0.7) * step
        self.is_backtracking = True

    def propose(self, tol: float) -> None:
        """Set the trial, by the two-loop recursion. A search that has ended repeats its point."""
        if self.point is None or self.has_ended(tol):
            self.trial = self.theta
            return
        if self.is_backtracking:
            return
        direction, shares = -self.point.gradient, []
        for step, change, curvature in reversed(self._steps):
            shares.append(step @ direction / curvature)
            direction -= shares[-1] * change
        direction = lapack.dpotrs(self.factor, direction, lower=1)[0]
        for (step, change, curvature), share in zip(self._steps, reversed(shares), strict=True):
            direction += (share - change @ direction / curvature) * step
        self.trial = self.point.theta + direction

    def is_outdated(self, *, has_all_rows: bool) -> bool:
        """Whether a new preconditioner is likely to be much better."""
        assert self.point is not None
        if self.is_backtracking:
            return False
        has_drifted = abs(self._n_active_then / max(1, self.point.n_active) - 1) > _MOST_DRIFT
        return has_all_rows or has_drifted or self._age >= _MOST_AGE

    def precondition_with(self, factor: Floats) -> None:
        assert self.point is not None
        self.factor, self._n_active_then, self._age = factor, self.point.n_active, 0
        self._steps.clear()

    def passes_left(self, tol: float) -> float:
        """The steps to ``tol``, if they are like the last one."""
        if self.is_backtracking or not 0 < self._progress < 1:
            return math.inf
        return (math.log(tol) - math.log(self.gap)) / math.log(self._progress)

    def outcome(self, tol: float) -> Outcome:
        point, is_exact = self.point, self.point is not None and not self.point.in_float32
        numbers = (math.inf, 0.0, math.inf, math.inf)
        if point is not None and math.isfinite(point.gap):
            # Zero is a lower bound too.
            gap, largest = min(1.0, point.gap), float(np.abs(point.gradient).max())
            numbers = (point.objective, point.objective * (1 - gap), gap, largest)
        certificate = Certificate(*numbers, is_exact and numbers[2] <= tol, restricted=True)
        return Outcome(self.span.number, certificate, self.n_passes, is_exact and self.has_stalled)


@dataclass(frozen=True)
class Solver:
    """Solves the binary problems of one set of centres together."""

    centres: Centres
    epsilon: float
    #: For each group, about how many of its rows a sample has.
    sample_sizes: Floats
    limits: Limits
    workers: Workers
    open_pass: Callable[[TrainingRows, Centres, float], Pass]

    def solve(
        self,
        rows: TrainingRows,
        sample: Rows,
        spans: Sequence[Span],
        start: Function,
        report: Callable[[float], None],
        *,
        is_warm: bool,
    ) -> tuple[Function, list[Outcome]]:
        """The best function that was found. ``report`` gets the widest gap after each pass."""
        function = Function(start.coefficients.copy(), start.intercepts.copy())
        searches = [Search(span, span.parameters(start)) for span in spans]
        pass_work, hessian_work = self._work(rows, sample, searches)
        with suppress(OutOfTimeError), self.limits.enforced(), np.errstate(all="ignore"):
            if not is_warm and pass_work >= _HESSIANS_FOR_A_START * hessian_work:
                # The sample's own solution is a start that saves a few passes.
                size = rows_per_task(len(self.centres), sample.X.size / len(sample.y))
                few = TrainingRows.of(sample, len(rows.counts), size, self.workers)
                limits = replace(self.limits, tol=1.0, max_iter=_MOST_PASSES_FOR_A_START)
                solver = replace(self, sample_sizes=few.counts.astype(float), limits=limits)
                try:
                    solver._minimise(few, sample, searches, function, lambda gap: None)
                finally:
                    searches = [Search(one.span, one.theta) for one in searches]
            self._minimise(rows, sample, searches, function, report)
        for search in searches:
            search.span.store(search.theta, function)
        return function, [search.outcome(self.limits.tol) for search in searches]

    def _minimise(
        self,
        rows: TrainingRows,
        sample: Rows,
        searches: list[Search],
        trials: Function,
        report: Callable[[float], None],
    ) -> None:
        run_pass, tol = self.open_pass(rows, self.centres, self.epsilon), self.limits.tol
        has_all_rows = bool((rows.counts <= self.sample_sizes).all())
        pass_work, hessian_work = self._work(rows, sample, searches)
        is_long = pass_work > 4 * _WORK_OF_PYTHON * len(searches)
        is_stable = all(
            one.span.magnification(rows.total_cost) <= _MOST_FOR_FLOAT32 for one in searches
        )
        in_float32, since_hessian = is_long and is_stable and self.centres.allows_float32, 0
        for n_passes in range(1, self.limits.max_iter + 1):
            measured = [one for one in searches if not one.is_final(tol, in_float32)]
            for search in measured:
                search.propose(tol)
                search.span.store(search.trial, trials)
            sums, since_hessian = run_pass(trials, in_float32), since_hessian + 1
            for search in measured:
                search.learn(Point.of(search.span, search.trial, sums, in_float32))
            report(max(one.gap for one in searches))
            running = [one for one in searches if not one.has_ended(tol)]
            is_cut_short = n_passes == self.limits.max_iter or self.limits.out_of_time()
            if is_cut_short or not (running or in_float32):
                return
            passes_left = max((one.passes_left(tol) for one in running), default=0)
            # New Hessians may take twice as long as the passes since the last ones. They save
            # about half of the passes that are left. In a small fit they cost next to nothing.
            affordable = pass_work * min(2 * since_hessian, passes_left / 2)
            is_due = hessian_work <= affordable or (has_all_rows and hessian_work <= 2 * pass_work)
            outdated = [
                one
                for one in running
                if one.factor is None or (is_due and one.is_outdated(has_all_rows=has_all_rows))
            ]
            if outdated:
                if not has_all_rows and (
                    n_passes > 1 or 2 * sums.n_active.sum() < rows.counts.sum()
                ):
                    sample = self._draw_active(rows, trials, sums.n_active, in_float32)
                self._precondition(outdated, sample, rows)
                since_hessian = 0
            # The pass that is likely to be the last is made in float64.
            in_float32 &= passes_left > 1

    def _work(
        self, rows: TrainingRows, sample: Rows, searches: list[Search]
    ) -> tuple[float, float]:
        """The work of a pass, and of new preconditioners, in float32 multiplications."""
        python = _WORK_OF_PYTHON * len(searches)
        per_value = sample.X.size / len(sample.y) + FINISHING_COST
        counts, hessians = np.bincount(sample.groups, minlength=len(rows.counts)), 0.0
        for search in searches:
            height, width = counts[search.span.groups].sum(), len(search.span.columns)
            hessians += float(width) * (height * (width + 2 * per_value) + width**2)
        return rows.counts.sum() * len(self.centres) * per_value + python, hessians + python

    def _draw_active(
        self, rows: TrainingRows, function: Function, n_active: Indices, in_float32: bool
    ) -> Rows:
        """A sample of the rows that have a loss. ``n_active`` counts them for each group."""
        keep = partial(active_rows, self.centres, self.epsilon, function, in_float32)
        return rows.draw(self.sample_sizes * rows.counts / n_active.clip(1), keep).rows

    def _precondition(self, searches: list[Search], sample: Rows, rows: TrainingRows) -> None:
        among_centres = self.centres.source(self.centres.vectors)
        source = self.centres.source(sample.X) if len(sample.y) else among_centres

        def precondition(search: Search) -> None:
            span, search.factor = search.span, None
            hessian, inverse = np.zeros((len(span.columns) + 1,) * 2), None
            if span.magnification(rows.total_cost) <= _MOST_WITHOUT_WHITENING:
                hessian[:-1, :-1] = kernel_block(among_centres, span.columns, span.columns)
            else:
                # Rounding would swamp K in the sum. The Hessian in w takes longer, but keeps it.
                inverse = lapack.dtrtri(span.factor, lower=1)[0]
                np.fill_diagonal(hessian[:-1, :-1], 1)
            self._add_curvature(hessian, search, sample, source, inverse)
            # If no row has a loss, the intercept gets the curvature of one row.
            hessian[-1, -1] = hessian[-1, -1] or 2 * rows.total_cost / rows.counts.sum()
            factor = _cholesky(hessian)
            if inverse is not None:
                del hessian, inverse
                factor[:-1, :-1] = blas.dtrmm(1.0, span.factor, factor[:-1, :-1], lower=1)
            search.precondition_with(factor)

        self.workers.map(precondition, searches)

    def _add_curvature(
        self,
        hessian: Floats,
        search: Search,
        sample: Rows,
        source: KernelSource,
        inverse: Floats | None,
    ) -> None:
        """Add 2 × cost × φφᵀ to the upper triangle, for each row with a loss.

        φ is (k(z, x), 1), or (L⁻¹k(z, x), 1) if L's ``inverse`` is given.
        """
        span, theta = search.span, search.theta
        rows = np.flatnonzero(np.isin(sample.groups, span.groups))
        tiles = list(combinations_with_replacement(spans(len(hessian), _COLUMNS_PER_PRODUCT), 2))

        def features_of(run: Indices) -> Floats:
            block = kernel_block(source, run, span.columns, spare=1)
            block[:, -1] = 1
            decisions = block @ theta
            if len(span.groups) == 1:
                has_loss = np.abs(sample.y[run] - decisions) >= self.epsilon
            else:
                has_loss = np.where(sample.groups[run] == span.groups[0], 1, -1) * decisions < 1
            block = block if has_loss.all() else block[has_loss]
            block *= np.sqrt(2 * sample.costs[run[has_loss], None])
            if inverse is not None:
                # In place from the right, since a column needs only those up to itself.
                for own in reversed(spans(len(inverse), _COLUMNS_PER_PRODUCT // 2)):
                    block[:, own] = block[:, : own.stop] @ inverse[own, : own.stop].T
            return block

        def add_product(blocks: list[Floats], tile: tuple[slice, ...]) -> None:
            for block in blocks:
                hessian[tile] += block[:, tile[0]].T @ block[:, tile[1]]

        for run in spans(len(rows), _ROWS_PER_PRODUCT):
            checkpoint()
            halves = np.array_split(rows[run], 2 if len(tiles) > 1 else 1)
            self.workers.map(partial(add_product, self.workers.map(features_of, halves)), tiles)


def _cholesky(hessian: Floats) -> Floats:
    """From the upper triangle. Where rounding has left it indefinite, the diagonal is raised."""
    diagonal = hessian.diagonal().copy()
    for shift in 10.0 ** np.arange(-15, 1):
        np.fill_diagonal(hessian, diagonal * (1 + shift))
        factor, failure = lapack.dpotrf(hessian.T, lower=1)
        if not failure:
            break
    return factor
