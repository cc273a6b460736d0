"""Runs the binary problems of one or more machines over one kernel source, within one cache."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hingemix._compute.kernel_cache import Arena, ThreadArenas, padded_bytes
from hingemix._compute.kernel_sources import DeviceSource, KernelSource
from hingemix._compute.kernel_views import FINISHING_COST, StoredView, whole_matrix
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
from hingemix._progress import progress_bar
from hingemix.svm._certificate import Certificate, worst_certificate
from hingemix.svm._kernel.precision import Subject, solve
from hingemix.svm._kernel.problem import DualProblem, Survey
from hingemix.svm._kernel.solver import Solver
from hingemix.svm._kernel.stopping import Budget, Goal

# In problems of fewer multiplications than this, on average, threads mostly wait for the GIL.
_LEAST_THREADED_WORK = 4_000_000
_MOST_SETS_ON_DEVICE = 16
#: Of the cache, for whole kernel matrices that fits share. The rest is for working sets.
SHARE_FOR_MATRICES = 0.8


@dataclass(frozen=True)
class Settings:
    """What a machine's parameters ask of the solver."""

    goal: Goal
    solver: Solver
    cache_bytes: int
    max_steps: float
    deadline: float
    copies: int


@dataclass(slots=True)
class BinaryFit:
    """The model of one binary problem: Σ coefficientsᵢ K(rowsᵢ, x) + intercept."""

    rows: Indices
    coefficients: Floats
    intercept: float
    certificate: Certificate
    steps: int = 0
    #: The parameter that ended the fit early, if one did.
    limit: str | None = None
    sigmoid: tuple[float, float] = (0.0, 0.0)
    #: False if a ν-classifier's margin has no width, so that its decisions mean nothing.
    margin: bool = True


@dataclass
class Bench:
    """One binary problem's kernel and memory, on which any number of dual problems are solved."""

    subject: Subject
    arena: Arena
    settings: Settings
    report: Callable[[Survey], None] = lambda survey: None

    def solve(self, problem: DualProblem, guess: Floats | None = None) -> BinaryFit:
        """Solve in place. The fit's intercept is the mean of the groups' levels."""
        settings, rows = self.settings, self.subject.rows
        budget = Budget(settings.max_steps, settings.deadline, self.report)
        # An overflow on the way either does no harm or shows in the objective.
        with np.errstate(all="ignore"):
            problem.start_from(guess, self.subject.view)
            arena = self.arena.remainder()
            survey = solve(problem, self.subject, settings.solver, arena, settings.goal, budget)
        if not math.isfinite(survey.primal + survey.dual):
            raise ValueError(
                "The objective overflowed. Scale the features and targets, or lower C. With the "
                "squared hinge, the kernel must be positive semi-definite."
            )
        converged = settings.goal.is_met(survey)
        beta = problem.beta if settings.copies == 1 else problem.beta.reshape(2, -1).sum(axis=0)
        support, levels = beta.nonzero()[0], survey.levels[: len(problem.totals)]
        return BinaryFit(
            rows[support],
            beta[support],
            sum(levels) / len(levels),
            Certificate(survey.primal, survey.dual, survey.gap, survey.violation, converged),
            budget.steps,
            None if converged else budget.exhausted(),
        )


class Job(Protocol):
    def __call__(self, index: int, bench: Bench) -> BinaryFit:
        """Fit one machine's binary problem number ``index``, whose rows the bench holds."""


def run_jobs(
    source: KernelSource,
    row_sets: Sequence[Indices],
    jobs: Sequence[Job],
    settings: Settings,
    workers: Workers,
    verbose: bool | int,
) -> list[list[BinaryFit]]:
    """Each job's fit of each set of rows. The jobs of one set share its kernel values."""
    sizes = [len(rows) for rows in row_sets]
    work = sum(size**2 for size in sizes) * (source.cost + FINISHING_COST * len(jobs))
    if work < _LEAST_THREADED_WORK * len(sizes):
        workers = Workers(1)
    n_variables = settings.copies * max(sizes)
    working_bytes = settings.solver.working_bytes(n_variables, source.dtype)
    n_outer = sets_at_once(len(sizes), workers.count, settings.cache_bytes // working_bytes)
    bytes_each = settings.cache_bytes // n_outer
    if isinstance(source, DeviceSource):
        # One set's steps on the host overlap another's blocks on the device. A cache's size decides
        # the blocks' shapes and so their rounding, which must not depend on the threads.
        cache_bytes = min(settings.cache_bytes, source.most_cache_bytes)
        n_shares = max(1, min(len(sizes), _MOST_SETS_ON_DEVICE, cache_bytes // working_bytes))
        n_outer, bytes_each = min(workers.count, n_shares), cache_bytes // n_shares
    arenas = ThreadArenas(min(bytes_each, 32 * (n_variables + 64) ** 2))

    with (
        Workers(n_outer) as outer,
        Workers(workers.count - n_outer + 1) as inner,
        progress_bar(verbose, "Fitting", len(jobs) * len(sizes)) as advance,
    ):

        def run_job(job: Job, index: int, subject: Subject, arena: Arena) -> BinaryFit:
            meter = _Meter(advance, settings.goal.tol)
            fit = job(index, Bench(subject, arena, settings, meter.report))
            meter.reach(1.0)
            return fit

        def run_set(index: int) -> list[BinaryFit]:
            arena, rows = arenas.fresh(), row_sets[index]
            whole_bytes = len(rows) * padded_bytes(len(rows), source.dtype)
            if len(jobs) > 1 and whole_bytes <= SHARE_FOR_MATRICES * arena.free_bytes:
                view = StoredView(
                    whole_matrix(source, rows, inner, arena), Workers(1), settings.copies
                )
                subject = Subject(source, rows, view)
                own = ThreadArenas(arena.free_bytes // inner.count)
                return inner.map(lambda job: run_job(job, index, subject, own.fresh()), jobs)
            cached = settings.solver.open_view(source, rows, inner, arena, settings.copies)
            return [run_job(job, index, Subject(source, rows, cached), arena) for job in jobs]

        by_set = outer.map(run_set, range(len(row_sets)))
    return [list(fits) for fits in zip(*by_set, strict=True)]


def sets_at_once(n_sets: int, n_threads: int, n_that_fit: int) -> int:
    """Many sets of rows keep the threads busy by themselves. A few are better shared by all."""
    return max(1, min(n_threads, n_that_fit)) if n_sets >= 2 * n_threads else 1


class _Meter:
    """Advances the bar by the share of the way to ``tol``, on a logarithmic scale."""

    def __init__(self, advance: Callable[[float], None], tol: float) -> None:
        self._advance, self._tol = advance, tol
        self._worst = self._done = 0.0

    def report(self, survey: Survey) -> None:
        distance = math.log1p(survey.violation / self._tol)
        self._worst = max(self._worst, distance, 1.0)
        self.reach(1 - distance / self._worst)

    def reach(self, share: float) -> None:
        if share > self._done:
            self._advance(share - self._done)
            self._done = share


def deadline_after(max_time: float | None) -> float:
    return math.inf if max_time is None else time.monotonic() + max_time


def warn_unless_converged(
    name: str, fits: Sequence[BinaryFit], longest_row: float | None, remedy: str = "lower C"
) -> None:
    """Say how far the fit got, and what would help."""
    unfinished = [fit for fit in fits if not fit.certificate.converged]
    if not unfinished:
        return
    worst = worst_certificate(fit.certificate for fit in unfinished)
    limit = next((fit.limit for fit in unfinished if fit.limit), None)
    ending = "stalled" if all(fit.margin for fit in unfinished) else "found no margin, and ended"
    scale = "" if longest_row is None else f" (the longest row has length {longest_row:.3g})"
    warnings.warn(
        f"{name} {f'reached {limit}' if limit else ending} with a duality gap of "
        f"{worst.gap:.3g} and a KKT violation of {worst.kkt_violation:.3g}. "
        f"{f'Raise {limit}, scale' if limit else 'Scale'} the data{scale}, for example with "
        f"StandardScaler, or {remedy}.",
        ConvergenceWarning,
        stacklevel=4,
    )
