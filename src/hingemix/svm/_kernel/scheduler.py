"""Runs the binary problems of one or more fits, within one cache and over one set of threads.

A plain fit, the members of an ensemble, and the folds and values of C in a search are all *jobs*:
weights on the same rows. A job has one binary problem for each pair of classes, or only one. By
counted work, each problem gets its kernel values in one of three ways:

- small problems compute the rows of the kernel that SMO asks for, or
- copy them from matrices that many pairs and jobs share (class_blocks.py);
- a large problem has a view with a cache, or a whole matrix if several fits share it.

No choice that can change a result depends on the number of threads, or on a cluster.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.executor import open_executor, split_grid
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import OutOfTimeError, Workers, spans, time_limit
from hingemix._progress import show_gap
from hingemix.svm._kernel.arithmetic import FeatureSource, RoundedSource
from hingemix.svm._kernel.batch import INTERCEPT, N_OUTCOMES, STOP, UNSOLVED, Batch, Settings
from hingemix.svm._kernel.cache import Arena, ThreadArenas, padded_bytes
from hingemix.svm._kernel.class_blocks import ClassBlocks, SharedValues
from hingemix.svm._kernel.formulations import Formulation, guess_after
from hingemix.svm._kernel.model import class_pairs
from hingemix.svm._kernel.probability import N_FOLDS, Calibration
from hingemix.svm._kernel.problem import Optimality
from hingemix.svm._kernel.samples import TrainingSamples
from hingemix.svm._kernel.solver import Solver
from hingemix.svm._kernel.sources import FLOAT32, KernelSource, StoredSource
from hingemix.svm._kernel.stopping import GRACE_SECONDS
from hingemix.svm._kernel.views import (
    FINISHING_COST,
    KernelView,
    StoredView,
    matrix_from_products,
    whole_matrix,
)

Advance: TypeAlias = Callable[[float], None]

# Problems of up to the first number of variables are always small, and past the second never.
_SMALL_RANGE = (256, 1800)
# Work is counted in float32 multiplications. These are for a pair of rows of a small problem: the
# share of kernel values that SMO asks for, and the work of copying one and of SMO's own steps.
_SHARE_ASKED, _COPYING_COST, _STEPS_COST = 0.3, 100, 12
# For each feature of a value in float64. A row alone is bound by loads, and a block is not.
_FEATURE_COST_IN_ROW, _FEATURE_COST_IN_BLOCK = 6, 2
# For writing a value of a new matrix, whose pages must first be mapped.
_WRITING_COST = 200
# For the Python that sets up shared matrices, and that of each fit by the dual solver.
_SHARING_COST, _LARGE_FIT_COST = 1e7, 15e7
_LEAST_THREADED_WORK = 2e7
_VARIABLES_PER_BATCH, _WORK_PER_BATCH = 1 << 14, 1e9
# Of the cache, for whole kernel matrices that fits share. The rest is for working sets.
_SHARE_FOR_MATRICES = 0.8
# Dot products that cost less than this are computed again sooner than they are stored and read.
_LEAST_COST_TO_KEEP = 32
# From this cost on, more cached rows save more than a larger working set does.
_LEAST_COST_FOR_MORE_ROWS = 256
_MOST_PROBLEMS_ON_DEVICE = 16
# A value of a shared matrix may cost this much more, and more again for each fit that uses it.
_COST_PER_VALUE, _COST_PER_FIT = 32, 8
_ONE_AND_ZERO = np.array([1, 0])
# Float32 cannot reach a smaller `tol`, or resolve targets that are further apart.
_LEAST_FLOAT32_TOL, _WIDEST_FLOAT32_TARGETS = 1e-5, 1e9


class Targets:
    """The binary problems that targets make: one for each pair of classes, or only one."""

    def __init__(self, y: NDArray, n_classes: int = 0) -> None:
        """For a classifier, ``y`` has each row's position among the classes."""
        self.y, self.n_classes = y, n_classes
        #: For each problem, the groups of rows that it has.
        self.sides = class_pairs(n_classes) if n_classes else np.zeros((1, 1), np.int64)

    def __len__(self) -> int:
        return len(self.sides)

    def has_weight(self, weights: Floats) -> NDArray[np.bool_]:
        if not self.n_classes:
            return np.ones(1, bool)
        return np.bincount(self.y, weights, self.n_classes) > 0

    def group(self, weights: NDArray) -> "_Groups":
        """The rows that have weight, class by class."""
        rows = weights.nonzero()[0]
        if not self.n_classes:
            return _Groups(rows, np.array([len(rows)]))
        codes = self.y[rows]
        order = codes.astype(np.int16).argsort(kind="stable")
        return _Groups(rows[order], np.bincount(codes, minlength=self.n_classes))


class _Groups(NamedTuple):
    rows: Indices
    sizes: Indices

    def places(self, sides: Indices) -> Indices:
        """The places in ``rows`` of these groups, one group after another."""
        lengths = self.sizes[sides]
        shifts = self.sizes.cumsum()[sides] - (ends := lengths.cumsum())
        return np.arange(ends[-1]) + shifts.repeat(lengths)


@dataclass(eq=False)
class Job:
    """One weighting of the rows, to fit with each formulation in turn.

    Each fit starts from the solution of the one before (DeCoste and Wagstaff, "Alpha seeding for
    support vector machines", KDD 2000).
    """

    formulations: Sequence[Formulation]
    weights: Floats
    #: For each class, or for all rows, whether it has any.
    has_weight: NDArray[np.bool_]
    gamma: float
    #: For a warm start: coefficients as a model lays them out, with a column for every row.
    start: Floats | None = None
    calibration: Calibration | None = None
    #: If there is one problem: rows, of any weight, whose decisions are wanted with each fit.
    scored: Indices | None = None


@dataclass
class Fit:
    """What one formulation gave for a run of binary problems."""

    #: See batch.py.
    outcomes: Floats
    #: The multipliers that are not zero, in pieces: their line in the model's layout, their row of
    #: the samples, and their value.
    pieces: list[tuple[Indices, Indices, Floats]] = field(default_factory=list)
    #: On the scored rows: a column for each problem, positive for a pair's first class.
    decisions: Floats | None = None
    seconds: list[float] = field(default_factory=list)

    @classmethod
    def unsolved(cls, sides: Indices, has_weight: NDArray[np.bool_]) -> "Fit":
        """A pair in which a class has no weight is done: its decision is a constant."""
        outcomes = np.empty((len(sides), N_OUTCOMES))
        outcomes[:] = UNSOLVED
        if not has_weight.all():
            first, second = has_weight[sides].T
            outcomes[~(first & second)] = 0
            outcomes[:, INTERCEPT] = 1.0 * first - second
        return cls(outcomes)

    @classmethod
    def joined(cls, parts: Sequence["Fit"]) -> "Fit":
        """The fits of neighbouring runs of problems as one."""
        if len(parts) == 1:
            return parts[0]
        outcomes = np.concatenate([part.outcomes for part in parts])
        return cls(outcomes, [piece for part in parts for piece in part.pieces])


def fit_jobs(
    samples: TrainingSamples,
    targets: Targets,
    jobs: Sequence[Job],
    settings: Settings,
    workers: Workers,
    advance: Advance,
    plan: "Plan | None" = None,
) -> list[list[Fit]]:
    """For each job, the fit of each formulation. ``advance`` counts the binary fits."""
    plan = plan or Plan.choose(samples, targets, jobs, settings)
    can_spread = len(jobs) * len(targets) > 1 and samples.device is None
    # Monotonic clocks mean nothing on another machine.
    wall_deadline = settings.deadline - time.monotonic() + time.time()

    def run_part(part: tuple[slice, slice]) -> list[list[Fit]]:
        own = settings
        if settings.deadline < math.inf:
            own = replace(settings, deadline=wall_deadline - time.time() + time.monotonic())
        return _Run(samples, targets, part[0], jobs[part[1]], plan, own, workers, advance).fit()

    with open_executor(
        workers, [samples, targets, *jobs], advance, can_spread=can_spread
    ) as executor:
        parts = split_grid(executor, len(targets), len(jobs))
        results = executor.map(run_part, parts)
    if len(parts) == 1:
        return results[0]
    by_job: list[list[list[Fit]]] = [[] for _ in jobs]
    for (_, members), found in zip(parts, results, strict=True):
        for runs, fits in zip(by_job[members], found, strict=True):
            runs.append(fits)
    return [[Fit.joined(steps) for steps in zip(*runs, strict=True)] for runs in by_job]


class Plan(NamedTuple):
    """How the problems get their kernel values."""

    #: Whether each problem is small.
    is_small: NDArray[np.bool_]
    #: Whether small problems copy from a shared matrix.
    copies_from_matrix: bool
    #: The work of all small problems, and the memory of the largest.
    small_work: float
    small_bytes: int
    #: How many fits work on the same kernel values of a large problem.
    fits_per_matrix: float
    #: Whether the jobs' rows overlap so little that each job takes only its own.
    keeps_jobs_apart: bool

    @classmethod
    def choose(
        cls, samples: TrainingSamples, targets: Targets, jobs: Sequence[Job], settings: Settings
    ) -> "Plan":
        first = jobs[0]
        n_variables = first.formulations[0].copies * len(targets.y)
        n_fits = len(first.formulations) * len(jobs)
        n_solves = n_fits * (1 if first.calibration is None else 1 + N_FOLDS)
        value_cost = samples.cost + FINISHING_COST
        may_go_by_rows = samples.suits_single_rows
        if (
            may_go_by_rows
            and len(jobs) == 1
            and n_variables**2 * value_cost * n_solves <= _LEAST_THREADED_WORK
            and n_variables <= _SMALL_RANGE[1]
        ):
            # Weighing the other ways would take longer than this one does.
            return cls(np.ones(len(targets), bool), False, 0.0, 0, 1, False)
        counts = [int(np.count_nonzero(job.weights)) for job in jobs]
        used = first.weights > 0 if len(jobs) == 1 else _used_rows(jobs)
        n_used = int(np.count_nonzero(used))
        keeps_jobs_apart = first.scored is None and sum(n**2 for n in counts) < n_used**2
        sizes = (
            np.bincount(targets.y[used], minlength=targets.n_classes)
            if targets.n_classes
            else np.array([n_used])
        )
        # A small problem leaves out the rows that its job does not need.
        kept = 1.0 if first.scored is not None else max(counts) / n_used
        rows, copies = sizes[targets.sides].sum(axis=1) * kept, first.formulations[0].copies
        n_matrices = len({job.gamma for job in jobs})

        def estimate(own: Floats) -> _Work:
            """For problems with these numbers of rows."""
            n_values = float(own @ own)
            # In regression most rows become support vectors, so SMO asks for more.
            n_asked = _SHARE_ASKED * n_values * n_solves * copies
            steps = _STEPS_COST * n_values * n_solves * copies**2
            # Half of a matrix is computed, in float64. A precomputed one costs nothing.
            n_shared = min(n_matrices * n_used**2, n_values * n_fits) / 2 * (samples.cost > 0)
            block_cost = _FEATURE_COST_IN_BLOCK * samples.cost + 2 * FINISHING_COST
            sharing = n_shared * (block_cost + _WRITING_COST) + n_asked * _COPYING_COST
            row_cost = _FEATURE_COST_IN_ROW * samples.shape[-1] + 2 * FINISHING_COST
            by_rows = n_asked * row_cost if may_go_by_rows else math.inf
            as_large = (
                n_matrices * n_values / 2 * value_cost + n_solves * len(own) * _LARGE_FIT_COST
            )
            return _Work(by_rows + steps, sharing + steps, as_large)

        # Problems of a middle size count as small only if that is less work.
        fewest, most = _SMALL_RANGE
        most = max(fewest, min(most, math.isqrt(settings.cache_bytes // 32)))
        for limit in (most, fewest):
            is_small = copies * rows <= (0 if samples.device else limit)
            work = estimate(rows[is_small])
            if min(work.by_rows, work.by_matrix) <= work.as_large:
                break
        largest = int(rows[is_small].max(initial=0)) + 64
        return cls(
            is_small,
            copies_from_matrix=work.by_matrix + _SHARING_COST < work.by_rows,
            small_work=min(work.by_rows, work.by_matrix),
            small_bytes=8 * copies * largest**2 + 8 * largest * samples.shape[-1],
            fits_per_matrix=len(first.formulations) if keeps_jobs_apart else n_fits / n_matrices,
            keeps_jobs_apart=keeps_jobs_apart,
        )


class _Work(NamedTuple):
    """The work of some problems in each of the three ways."""

    by_rows: float
    by_matrix: float
    as_large: float


def _used_rows(jobs: Sequence[Job]) -> NDArray[np.bool_]:
    used = np.zeros(len(jobs[0].weights), bool)
    for job in jobs:
        used |= _needed_rows(job) > 0
    return used


def _needed_rows(job: Job) -> Floats:
    """Not zero for the rows that the job's problems must have."""
    if job.scored is None:
        return job.weights
    needed = job.weights.copy()
    needed[job.scored] = 1
    return needed


class _Run:
    """The work of some jobs on a run of the problems, in one process."""

    def __init__(
        self,
        samples: TrainingSamples,
        targets: Targets,
        numbers: slice,
        jobs: Sequence[Job],
        plan: Plan,
        settings: Settings,
        workers: Workers,
        advance: Advance,
    ) -> None:
        self.samples, self.targets, self.jobs, self.plan = samples, targets, jobs, plan
        self.settings, self.workers, self.advance = settings, workers, advance
        self.sides, self.is_small = targets.sides[numbers], plan.is_small[numbers]
        self.fits: dict[Job, list[Fit]] = {}
        #: For each job, which problems have weight on every side.
        self.is_open: dict[Job, NDArray[np.bool_]] = {}
        self.by_gamma: dict[float, list[Job]] = {}
        for job in jobs:
            self.fits[job] = [Fit.unsolved(self.sides, job.has_weight) for _ in job.formulations]
            self.is_open[job] = is_open = self.fits[job][0].outcomes[:, STOP] > 0
            advance(len(job.formulations) * (len(is_open) - int(np.count_nonzero(is_open))))
            self.by_gamma.setdefault(job.gamma, []).append(job)

    def fit(self) -> list[list[Fit]]:
        """Problems for which no time is left stay unsolved."""
        small = self.is_small.nonzero()[0]
        if len(small):
            with suppress(OutOfTimeError):
                self._fit_small(small)
        if len(small) < len(self.sides):
            self._fit_large((~self.is_small).nonzero()[0])
        return list(self.fits.values())

    def _time_limit(self) -> AbstractContextManager:
        return time_limit(self.settings.deadline + GRACE_SECONDS)

    def _fit_small(self, numbers: Indices) -> None:
        plan = self.plan
        n_threads = 1
        if plan.small_work >= _LEAST_THREADED_WORK:
            n_threads = max(
                1, min(self.workers.count, self.settings.cache_bytes // plan.small_bytes)
            )
        with Workers(n_threads) as workers:
            for gamma, jobs in self.by_gamma.items():
                source = (
                    self.samples.source if plan.copies_from_matrix else self.samples.source_of_rows
                )(gamma)
                groups = {job: self.targets.group(_needed_rows(job)) for job in jobs}
                if not plan.copies_from_matrix:
                    self._fit_batches(source, groups, numbers, None, workers)
                elif isinstance(source, StoredSource):
                    values = SharedValues(np.arange(len(source.matrix)), source.matrix)
                    self._fit_batches(source, groups, numbers, values, workers)
                else:
                    for some in [[job] for job in jobs] if plan.keeps_jobs_apart else [jobs]:
                        own = {job: groups[job] for job in some}
                        self._fit_in_blocks(source, own, numbers, workers)

    def _fit_in_blocks(
        self, source: KernelSource, groups: dict[Job, _Groups], numbers: Indices, workers: Workers
    ) -> None:
        def solve(served: Indices, values: SharedValues, threads: Workers) -> None:
            # Each problem keeps to the time limit by itself, and its result is worth having.
            with time_limit(math.inf):
                self._fit_batches(source, groups, numbers[served], values, threads)

        used = self.targets.group(_used_rows(list(groups)))
        blocks = ClassBlocks(source, *used, self.sides[numbers], self.settings.cache_bytes)
        with self._time_limit():
            blocks.share_out(solve, workers)

    def _fit_batches(
        self,
        source: KernelSource,
        groups: dict[Job, _Groups],
        numbers: Indices,
        shared: SharedValues | None,
        workers: Workers,
    ) -> None:
        def fit_batch(task: tuple[Job, Indices]) -> None:
            if not self.settings.is_overdue():
                job, some = task
                path = _Path(self, job, some, groups[job], source)
                path.batch.shared = shared
                for _ in job.formulations:
                    path.fit_next()

        tasks = []
        for job, own in groups.items():
            wanted = numbers[self.is_open[job][numbers]]
            per_batch = len(numbers)
            if per_batch > 1 and self.plan.small_work:
                # Batches are short enough for Ctrl-C, and enough to keep the threads equally busy.
                shares = max(self.plan.small_work / len(self.jobs) / _WORK_PER_BATCH, 1.0)
                per_batch = min(
                    math.ceil(len(self.sides) / shares),
                    math.ceil(len(numbers) * len(groups) / (3 * workers.count - 2)),
                    _VARIABLES_PER_BATCH * len(own.sizes) // (2 * len(own.rows)) + 1,
                )
            tasks += [(job, wanted[span]) for span in spans(len(wanted), per_batch)]
        workers.map(fit_batch, tasks)

    def _fit_large(self, numbers: Indices) -> None:
        settings, plan = self.settings, self.plan
        shared_by = [[job] for job in self.jobs] if plan.keeps_jobs_apart else [list(self.jobs)]
        groups = [self.targets.group(_used_rows(jobs)) for jobs in shared_by]
        most_rows = int(max(own.sizes[self.sides[numbers]].sum(axis=1).max() for own in groups))
        may_round = (
            settings.goal.tol >= _LEAST_FLOAT32_TOL
            and np.ptp(self.targets.y) <= _WIDEST_FLOAT32_TARGETS
            and most_rows >= _SMALL_RANGE[0]
        )
        sources = {
            gamma: self.samples.source(gamma, may_round=may_round) for gamma in self.by_gamma
        }
        memory = _Memory.divide(
            self, list(sources.values()), most_rows, len(shared_by) * len(numbers)
        )
        affordable = _COST_PER_VALUE + plan.fits_per_matrix * _COST_PER_FIT
        if memory.matrix_bytes and self.samples.cost <= affordable:
            # Matrices are then little of the work, and better values spare the fits corrections.
            sources = {gamma: _rounded_once(source) for gamma, source in sources.items()}
            memory = memory._replace(keeps_products=False)
        self.settings = replace(settings, solver=memory.solver)
        arenas = ThreadArenas(memory.bytes_each)

        def fit_problem(task: tuple[int, int]) -> None:
            sharing, number = task
            jobs = [job for job in shared_by[sharing] if self.is_open[job][number]]
            if jobs and not settings.is_overdue():
                with Workers(memory.n_inner) as inner, suppress(OutOfTimeError):
                    self._fit_one_large(
                        sources, jobs, number, groups[sharing], memory, arenas.fresh(), inner
                    )

        with Workers(memory.n_outer) as outer:
            outer.map(
                fit_problem, [(k, number) for k in range(len(shared_by)) for number in numbers]
            )

    def _fit_one_large(
        self,
        sources: dict[float, KernelSource],
        jobs: list[Job],
        number: int,
        groups: _Groups,
        memory: "_Memory",
        arena: Arena,
        workers: Workers,
    ) -> None:
        rows, copies = (
            groups.rows[groups.places(self.sides[number])],
            jobs[0].formulations[0].copies,
        )
        products = None
        if memory.keeps_products:
            first: Any = next(iter(sources.values()))
            with self._time_limit():
                products = whole_matrix(first.products(), rows, workers, arena)
        for gamma, source in sources.items():
            paths = [
                _Path(self, job, np.array([number]), groups, source)
                for job in jobs
                if job.gamma == gamma
            ]
            if not paths:
                continue
            free, n_threads = arena.remainder(), 1
            with self._time_limit():
                if not memory.matrix_bytes:
                    view = memory.solver.open_view(source, rows, workers, free, copies)
                else:
                    matrix = (
                        whole_matrix(source, rows, workers, free)
                        if products is None
                        else matrix_from_products(source, products, workers, free)
                    )
                    n_threads = max(
                        1, min(workers.count, len(paths), free.free_bytes // memory.working_bytes)
                    )
                    view = StoredView(matrix, workers if n_threads == 1 else Workers(1), copies)
            _fit_paths(paths, view, free, workers if n_threads > 1 else Workers(1), n_threads)


def _rounded_once(source: KernelSource) -> KernelSource:
    if not isinstance(source, FeatureSource) or source.arithmetic in ("Byte", "Device"):
        return source
    return RoundedSource.of(source.in_float64()) if source.dtype == FLOAT32 else source


class _Memory(NamedTuple):
    """How large problems divide the cache and the threads."""

    solver: Solver
    #: The problems that run at once, and the threads and the memory of each.
    n_outer: int
    n_inner: int
    bytes_each: int
    #: For a whole kernel matrix, or zero if none is kept; and for one working set.
    matrix_bytes: int
    working_bytes: int
    #: Whether the dot products or distances are kept, for several values of γ.
    keeps_products: bool

    @classmethod
    def divide(cls, run: _Run, sources: list[Any], n_rows: int, n_tasks: int) -> "_Memory":
        solver, cache_bytes, n_threads = (
            run.settings.solver,
            run.settings.cache_bytes,
            run.workers.count,
        )
        dtype, first = max(source.dtype for source in sources), sources[0]
        n_variables = n_rows * run.jobs[0].formulations[0].copies
        matrix_bytes = n_rows * padded_bytes(n_rows, dtype)
        # A whole matrix is kept if several fits read it. Working sets then get less.
        if run.plan.fits_per_matrix > 1 and matrix_bytes <= _SHARE_FOR_MATRICES * cache_bytes:
            solver = replace(solver, gram_bytes=solver.gram_bytes // 2)
        else:
            matrix_bytes = 0
            if first.cost >= _LEAST_COST_FOR_MORE_ROWS and run.samples.device is None:
                solver = replace(solver, gram_bytes=solver.gram_bytes * 5 // 7)
        working_bytes = solver.working_bytes(n_variables, dtype)
        # Many problems keep the threads busy by themselves. A few are better shared by all.
        n_that_fit = max(1, cache_bytes // (matrix_bytes + working_bytes))
        n_outer = min(n_threads, n_that_fit) if n_tasks >= 2 * n_threads else 1
        bytes_each = cache_bytes // n_outer
        if run.samples.device is not None:
            # One problem's steps on the host overlap another's blocks on the device. A cache's size
            # decides the blocks' shapes and so their rounding, which must not depend on the
            # threads.
            n_shares = min(n_tasks, _MOST_PROBLEMS_ON_DEVICE, n_that_fit)
            n_outer, bytes_each = (
                min(n_threads, n_shares),
                min(cache_bytes, first.most_cache_bytes) // n_shares,
            )
        bytes_each = min(bytes_each, 64 * (n_variables + 64) ** 2)
        keeps_products = (
            len(sources) > 1
            and first.cost >= _LEAST_COST_TO_KEEP
            and 0 < 2 * matrix_bytes <= _SHARE_FOR_MATRICES * bytes_each
            and len({(one.dtype, one.arithmetic, one.by_differences) for one in sources}) == 1
        )
        n_inner = max(1, n_threads // n_outer)
        return cls(
            solver, n_outer, n_inner, bytes_each, matrix_bytes, working_bytes, keeps_products
        )


def _fit_paths(
    paths: list["_Path"], view: KernelView, arena: Arena, workers: Workers, n_threads: int
) -> None:
    """A task is one fit and not a whole path, so that five folds keep two threads equally busy."""
    # The threads' memory is cut from the arena, whose pages the next γ then finds mapped.
    idle: SimpleQueue[Arena] = SimpleQueue()
    whole, share = arena.remainder(), max(0, arena.free_bytes // n_threads - 128)
    for _ in range(n_threads):
        idle.put(whole.part(share))

    def fit_next(path: _Path) -> None:
        own = idle.get()
        try:
            path.fit_next((view, own))
        finally:
            idle.put(own)

    workers.map(fit_next, paths * len(paths[0].job.formulations))


class _Path:
    """One job's fits of one batch, formulation by formulation."""

    def __init__(
        self, run: _Run, job: Job, numbers: Indices, groups: _Groups, source: KernelSource
    ) -> None:
        self.run, self.job, self.numbers = run, job, numbers
        sides = run.sides[numbers]
        counts, rows = groups.sizes[sides], groups.rows[groups.places(sides.ravel())]
        if run.targets.n_classes:
            # A row of class c keeps its coefficient against class k in line k, or k − 1 if k > c.
            self._lines: Indices = (sides[:, ::-1] - _ONE_AND_ZERO).repeat(counts.ravel())
            y = np.where(self._lines >= run.targets.y[rows], 1.0, -1.0)
        else:
            self._lines, y = np.zeros(len(rows), np.int64), run.targets.y[rows]
        self.batch, self._weights = Batch(source, rows, y, counts, run.settings), job.weights[rows]
        self._guess = None if job.start is None else job.start[self._lines, rows]
        self._step, self._lock = 0, threading.Lock()

    def fit_next(self, view: tuple[KernelView, Arena] | None = None) -> None:
        """Any thread may call this. It waits for the fit before."""
        with self._lock:
            run, job, batch, started = self.run, self.job, self.batch, time.monotonic()
            formulation, fit = job.formulations[self._step], run.fits[job][self._step]
            if run.settings.seconds_each < math.inf:
                # All the batches of one fit share its time.
                left = run.settings.seconds_each - sum(fit.seconds)
                batch.settings = replace(run.settings, deadline=started + left)
            progress = _Progress(run.advance, run.settings.goal.tol)
            batch.view, batch.report = view, progress.report
            # An overflow on the way either does no harm or shows in the objective.
            with np.errstate(all="ignore"):
                found = formulation.fit(batch, self._weights, self._guess)
                if job.calibration is not None:
                    job.calibration.calibrate(batch, formulation, self._weights, found)
            support = found.beta.nonzero()[0]
            fit.pieces.append((self._lines[support], batch.rows[support], found.beta[support]))
            fit.outcomes[self.numbers] = found.outcomes
            if job.scored is not None:
                by_row = np.empty(len(job.weights))
                by_row[batch.rows] = batch.decisions(found)
                fit.decisions = by_row[job.scored, None]
            self._step += 1
            if self._step < len(job.formulations):
                following = job.formulations[self._step]
                self._guess = guess_after(formulation, following, found.beta, self._weights)
            fit.seconds.append(time.monotonic() - started)
            progress.reach(len(self.numbers))


class _Progress:
    """Advances the bar by the share of the way to ``tol``, on a logarithmic scale."""

    def __init__(self, advance: Advance, tol: float) -> None:
        self._advance, self._tol = advance, tol
        self._worst = self._done = 0.0

    def report(self, found: Optimality) -> None:
        show_gap(found.gap)
        distance = math.log1p(found.violation / self._tol)
        self._worst = max(self._worst, distance, 1.0)
        self.reach(1 - distance / self._worst)

    def reach(self, amount: float) -> None:
        if amount > self._done:
            self._advance(amount - self._done)
            self._done = amount
