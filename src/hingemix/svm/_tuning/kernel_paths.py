"""Fits every path with the dual solver.

The folds and the values of C at one γ share one kernel matrix, or one cache if that is too large.
Each C starts from the solution at the last (DeCoste and Wagstaff, "Alpha seeding for support
vector machines", KDD 2000). The solver keeps a residual for every row, whatever its weight, so
with two classes the held-out decisions come with the fit.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from hingemix._compute.kernel_cache import Arena, ThreadArenas, padded_bytes
from hingemix._compute.kernel_sources import KernelSource
from hingemix._compute.kernel_views import StoredView, whole_matrix
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
from hingemix.svm._kernel.base import BatchFitter
from hingemix.svm._kernel.classifiers import SVC
from hingemix.svm._kernel.fitting import SHARE_FOR_MATRICES, Bench, Settings, sets_at_once
from hingemix.svm._kernel.precision import Subject
from hingemix.svm._kernel.solver import Solver
from hingemix.svm._tuning.folds import Path
from hingemix.svm._tuning.kernels import KernelFamily, kernel_matrix

# With fewer rows, a fit is mostly Python, which threads only slow down.
_FEWEST_THREADED_ROWS = 200


def fit_kernel_paths(
    machine: SVC,
    family: KernelFamily,
    codes: Indices,
    paths: list[Path],
    workers: Workers,
    advance: Callable[[float], None],
) -> None:
    """Fill in the trials of every path."""
    used = np.logical_or.reduce([path.fold.weights > 0 for path in paths])
    n_classes = len(machine.classes_)
    row_sets = machine._row_sets(codes, used | (n_classes == 2))
    most_rows = max(map(len, row_sets))
    by_gamma: dict[float, list[Path]] = {}
    for path in paths:
        by_gamma.setdefault(path.gamma, []).append(path)
    sources = {gamma: family.at(gamma).source_for_many(most_rows, codes) for gamma in by_gamma}
    dtypes = {source.dtype for source in sources.values()}
    in_batches = machine._batch_fitter(codes)
    if in_batches and dtypes == {np.dtype(np.float64)}:
        for gamma, source in sources.items():
            _fill_from_batches(by_gamma[gamma], in_batches, source, codes, workers, advance)
    finished = set.intersection(
        *(set(each.fits) for path in paths for each in path.trials.values())
    )
    is_shared = len(sources) > 1 and len(dtypes) == 1
    products = family.products(sources[paths[0].gamma]) if is_shared else None
    plan = _Plan.within(machine._settings(), most_rows, max(dtypes))

    n_threads = workers.count if most_rows >= _FEWEST_THREADED_ROWS else 1
    n_that_fit = plan.cache_bytes // (plan.matrix_bytes + plan.working_bytes)
    n_outer = sets_at_once(len(row_sets), n_threads, n_that_fit)
    arenas = ThreadArenas(plan.cache_bytes // n_outer)

    def fit_pair(pair: int) -> None:
        rows, arena, kept = row_sets[pair], arenas.fresh(), None
        with Workers(n_threads // n_outer) as inner:
            if products is not None and plan.holds_products(arena):
                kept = whole_matrix(products, rows, inner, arena)
            for gamma, source in sources.items():
                free = arena.remainder()
                climbs = [
                    _Climb(path, codes, pair, plan.solver, advance) for path in by_gamma[gamma]
                ]
                if plan.matrix_bytes:
                    view = StoredView(kernel_matrix(source, rows, kept, inner, free), Workers(1))
                    count = max(1, min(inner.count, free.free_bytes // plan.working_bytes))
                    _climb_together(climbs, Subject(source, rows, view), free, count)
                    continue
                subject = Subject(source, rows, plan.solver.open_view(source, rows, inner, free))
                for climb in climbs:
                    _climb_together([climb], subject, free, 1)

    with Workers(n_outer) as outer:
        outer.map(fit_pair, [pair for pair in range(len(row_sets)) if pair not in finished])


def _fill_from_batches(
    paths: list[Path],
    in_batches: BatchFitter,
    source: KernelSource,
    codes: Indices,
    workers: Workers,
    advance: Callable[[float], None],
) -> None:
    """Fill in the pairs that batches settle. Small problems gain little from a warm start."""
    started, steps = time.perf_counter(), [(path, C) for path in paths for C in path.trials]
    machines = [path.fold.machine_at(C) for path, C in steps]
    weights = [path.fold.weights for path, _ in steps]
    found = in_batches(machines, weights, source, codes, workers, advance)
    seconds = (time.perf_counter() - started) / len(steps)
    for (path, C), fits in zip(steps, found, strict=True):
        path.trials[C].fits.update((pair, fit) for pair, fit in enumerate(fits) if fit)
        path.trials[C].seconds.append(seconds)


class _Plan(NamedTuple):
    """The use of the cache. It does not depend on the threads, so neither do the scores."""

    solver: Solver
    cache_bytes: int
    #: Zero if a whole matrix does not fit.
    matrix_bytes: int
    #: For each thread.
    working_bytes: int

    @classmethod
    def within(cls, settings: Settings, n_rows: int, dtype: np.dtype) -> "_Plan":
        solver, matrix_bytes = settings.solver, n_rows * padded_bytes(n_rows, dtype)
        if matrix_bytes <= SHARE_FOR_MATRICES * settings.cache_bytes:
            solver = Solver(solver.gram_bytes // 2, solver.shrinking)
        else:
            matrix_bytes = 0
        useful = 64 * max(n_rows + 64, 256) ** 2
        working_bytes = solver.working_bytes(n_rows, dtype)
        return cls(solver, min(settings.cache_bytes, useful), matrix_bytes, working_bytes)

    def holds_products(self, arena: Arena) -> bool:
        return 0 < 2 * self.matrix_bytes <= SHARE_FOR_MATRICES * arena.free_bytes


@dataclass
class _Climb:
    """One pair of classes on its way along a path."""

    path: Path
    codes: Indices
    pair: int
    solver: Solver
    advance: Callable[[float], None]

    def __post_init__(self) -> None:
        self._remaining, self._lock = iter(self.path.trials.items()), threading.Lock()
        self._beta: Floats | None = None
        self._C = 0.0

    def step(self, subject: Subject, arena: Arena) -> None:
        """Fit the next C. Any thread may do so, once the step before has ended."""
        with self._lock:
            started, fold = time.perf_counter(), self.path.fold
            C, trial = next(self._remaining)
            if self.pair in trial.fits:
                return
            machine = fold.machine_at(C)
            bench = Bench(subject, arena, replace(machine._settings(), solver=self.solver))
            fit, decisions = machine._fit_and_decide(
                self.codes, fold.weights, self._guess(C, subject.rows), self.pair, bench
            )
            by_row = np.zeros(len(self.codes))
            by_row[fit.rows] = fit.coefficients
            self._beta, self._C = by_row[subject.rows], C
            if len(machine.classes_) == 2:
                by_row[subject.rows] = -decisions
                trial.decisions = by_row[fold.scored, None]
            trial.fits[self.pair] = fit
            trial.seconds.append(time.perf_counter() - started)
            self.advance(1)

    def _guess(self, C: float, rows: Indices) -> Floats | None:
        """Multipliers at their bound move with it, and free ones stay."""
        if self._beta is None or self.path.fold.machine.loss != "hinge":
            return self._beta
        is_bounded = np.abs(self._beta) >= self._C * self.path.fold.weights[rows]
        return np.where(is_bounded, self._beta * (C / self._C), self._beta)


def _climb_together(climbs: list[_Climb], subject: Subject, arena: Arena, n_threads: int) -> None:
    """A task is one step and not a whole path, so that five folds keep two threads equally busy."""
    # The threads' memory is cut from the arena, whose pages the next γ then finds mapped.
    idle: SimpleQueue[Arena] = SimpleQueue()
    whole, share = arena.remainder(), max(0, arena.free_bytes // n_threads - 128)
    for _ in range(n_threads):
        idle.put(Arena(whole.take(1, share, np.dtype(np.uint8))[0]))

    def step(climb: _Climb) -> None:
        own = idle.get()
        try:
            climb.step(subject, own)
        finally:
            idle.put(own)

    with Workers(n_threads) as workers:
        workers.map(step, climbs * len(climbs[0].path.trials))
