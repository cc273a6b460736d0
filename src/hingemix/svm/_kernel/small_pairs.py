"""Many pairs of small classes, for which Python would cost far more than the arithmetic.

They share one kernel matrix, and one native call runs SMO on a whole batch of them. Any pair that
this does not clearly settle is left to the general solver.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.kernel_cache import Arena
from hingemix._compute.kernel_sources import KernelSource
from hingemix._compute.kernel_views import whole_matrix
from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, spans
from hingemix._progress import progress_bar
from hingemix.svm._certificate import Certificate, relative_gap
from hingemix.svm._kernel import formulations
from hingemix.svm._kernel.fitting import BinaryFit, Settings
from hingemix.svm._kernel.stopping import Goal

_FEWEST_PAIRS, _MOST_ROWS = 3, 255
_VARIABLES_PER_BATCH = 1 << 14
_MOST_STEPS = 5000
# Steps are cheap here, and going well past `tol` closes the gap of nearly every pair.
_SHARE_OF_TOL = 0.1
_ROUNDING = 8 * float(np.finfo(np.float64).eps)


def are_small(row_sets: list[Indices], n_rows: int, settings: Settings) -> bool:
    """Whether the pairs are many and small, and their fit has no limit to watch."""
    return (
        len(row_sets) >= _FEWEST_PAIRS
        and max(map(len, row_sets)) <= _MOST_ROWS
        and 8 * n_rows**2 <= settings.cache_bytes
        and settings.max_steps == settings.deadline == math.inf
    )


def fit_small_pairs(
    source: KernelSource,
    codes: Indices,
    costs: Floats,
    row_sets: list[Indices],
    goal: Goal,
    workers: Workers,
    verbose: bool | int,
) -> list[BinaryFit | None]:
    """Each pair's fit with the hinge loss, or None. Both classes of every pair must have rows."""
    matrix = whole_matrix(source, np.arange(len(codes)), workers, Arena.of_size(0))
    batches = spans(len(row_sets), _VARIABLES_PER_BATCH // max(map(len, row_sets)))
    with progress_bar(verbose, "Fitting", len(batches)) as advance:

        def fit_batch(batch: slice) -> list[BinaryFit | None]:
            fits = _fit_batch(matrix, codes, costs, row_sets[batch], goal)
            advance(1)
            return fits

        return [fit for fits in workers.map(fit_batch, batches) for fit in fits]


def _fit_batch(
    matrix: NDArray, codes: Indices, costs: Floats, row_sets: list[Indices], goal: Goal
) -> list[BinaryFit | None]:
    rows, sizes = np.concatenate(row_sets), np.array([len(own) for own in row_sets])
    starts = np.append(0, np.cumsum(sizes))
    signs = np.where(codes[rows] == codes[rows[starts[:-1]]].repeat(sizes), 1.0, -1.0)
    problems = formulations.hinge(signs, costs[rows])
    beta, outputs, steps = np.empty(len(rows)), np.empty(len(rows)), np.empty(len(sizes), np.int64)
    tolerance, surveys = _SHARE_OF_TOL * goal.tol, np.empty((len(sizes), 5))
    core().smo_each(
        problems.table, starts, rows, matrix, tolerance, _MOST_STEPS, beta, outputs, steps
    )
    problems.beta[:], problems.residual[:] = beta, signs - outputs
    core().survey_each(problems.table, starts, surveys)
    violation, primal, dual, _, level = surveys.T
    with np.errstate(over="ignore", invalid="ignore"):
        # A goal that is met only thanks to rounding is not met.
        largest = np.maximum.reduceat(np.abs(matrix[rows, rows]), starts[:-1])
        noise = _ROUNDING * (1 + largest * np.add.reduceat(np.abs(beta), starts[:-1]))
        violation += 2 * noise
        primal += noise * np.add.reduceat(costs[rows], starts[:-1])
        is_met = (violation <= goal.tol) & (primal - dual <= goal.max_gap * np.abs(dual))
    is_met &= np.isfinite(primal)
    support = np.flatnonzero(beta)
    rows, beta, edges = rows[support], beta[support], np.searchsorted(support, starts)
    columns = (is_met, edges[:-1], edges[1:], level, primal, dual, violation, steps)
    return [
        BinaryFit(rows[a:b], beta[a:b], bias, Certificate(p, d, relative_gap(p, d), kkt, True), n)
        if met
        else None
        for met, a, b, bias, p, d, kkt, n in zip(*(each.tolist() for each in columns), strict=True)
    ]
