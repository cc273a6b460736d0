"""Fits every path with the dual solver.

The folds and the values of C at one γ share one kernel matrix, or one cache if that is too large.
Each C starts from the solution at the last (DeCoste and Wagstaff, "Alpha seeding for support
vector machines", KDD 2000). The solver keeps a residual for every row, whatever its weight, so
with two classes the held-out decisions come with the fit.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hingemix._compute.kernel_cache import Arena, ThreadArenas
from hingemix._compute.kernel_views import StoredView
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
from hingemix.svm._kernel.classifiers import SVC
from hingemix.svm._kernel.fitting import Bench
from hingemix.svm._kernel.precision import Subject
from hingemix.svm._tuning.folds import Path
from hingemix.svm._tuning.kernels import KernelFamily, WholeMatrices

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
    most_rows, settings = max(map(len, row_sets)), machine._settings()
    by_gamma: dict[float, list[Path]] = {}
    for path in paths:
        by_gamma.setdefault(path.gamma, []).append(path)
    sources = {gamma: family.at(gamma).source(most_rows, codes) for gamma in by_gamma}
    first, *others = sources.values()
    is_shared = others and all(other.dtype == first.dtype for other in others)
    products = family.products(first) if is_shared else None

    if most_rows < _FEWEST_THREADED_ROWS:
        workers = Workers(1)
    has_many_pairs = len(row_sets) >= 2 * workers.count
    outer, inner = (workers, Workers(1)) if has_many_pairs else (Workers(1), workers)
    arenas = ThreadArenas(min(settings.cache_bytes // outer.count, 40 * (most_rows + 64) ** 2))

    def fit_pair(pair: int) -> None:
        rows, arena = row_sets[pair], arenas.fresh()
        matrices = WholeMatrices(rows, inner, arena)
        if products is not None and len(rows):
            matrices.keep(products)
        for gamma, source in sources.items():
            free = arena.remainder()
            climbs = [_Climb(path, codes, pair, advance) for path in by_gamma[gamma]]
            if matrices.holds(1, source.dtype):
                view = StoredView(matrices.compute(source, free), Workers(1))
                _climb_together(climbs, Subject(source, rows, view), free, inner)
                continue
            subject = Subject(source, rows, settings.solver.open_view(source, rows, inner, free))
            for climb in climbs:
                _climb_together([climb], subject, free, Workers(1))

    outer.map(fit_pair, range(len(row_sets)))


@dataclass
class _Climb:
    """One pair of classes on its way along a path."""

    path: Path
    codes: Indices
    pair: int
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
            machine = fold.machine_at(C)
            bench = Bench(subject, arena, machine._settings())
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


def _climb_together(climbs: list[_Climb], subject: Subject, arena: Arena, workers: Workers) -> None:
    """A task is one step and not a whole path, so that five folds keep two threads equally busy."""
    own = ThreadArenas(arena.free_bytes // workers.count)
    fresh = own.fresh if workers.count > 1 else arena.remainder
    workers.map(lambda climb: climb.step(subject, fresh()), climbs * len(climbs[0].path.trials))
