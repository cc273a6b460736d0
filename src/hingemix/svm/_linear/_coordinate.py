"""Dual coordinate ascent with shrinking, for the squared-norm penalty.

Hsieh, Chang, Lin, Keerthi and Sundararajan, "A dual coordinate descent method for large-scale
linear SVM" (2008). Each step maximises the dual over one multiplier and updates the weights.

A free intercept adds the constraint that the costs times the multipliers sum to zero. The sweeps
pay a quadratic price for that sum, and the intercept is its Lagrange multiplier, updated after each
sweep. A free intercept also makes the problem the same on centred rows, where the method is much
faster; the centre is subtracted implicitly, so sparse rows stay sparse.
"""

from typing import Any

import numpy as np

from hingemix._compute.native import core
from hingemix._compute.rows import Floats
from hingemix.svm._linear._problem import Point, Problem, Record

# The price of the constraint, as a share of the rows' mean squared length.
_PULL = 0.1
# Work is counted in stored values; a visit to a row costs this many besides the row's own.
VISIT_OVERHEAD = 150
_WORK_PER_CALL = 5e7
_LEAST_WORK_PER_ROUND = 3e6
# Checking the gap takes about one pass over the rows, so a round is allowed several.
_PASSES_PER_ROUND = 8


def visit_work(problem: Problem) -> float:
    design = problem.design
    return design.row_length * (6 if design.is_sparse else 1) + VISIT_OVERHEAD


def ascend(problem: Problem, record: Record, budget: float, seed: int) -> tuple[Point, Floats]:
    """Improve the record until it is good enough, or seems to need more work than ``budget``.

    Returns the last point and multipliers, which are a better start than their objective suggests.
    """
    design, per_visit = problem.design, visit_work(problem)
    multipliers, weights = record.bound.multipliers.copy(), record.bound.sums.copy()
    sweeps = _start(problem, record, multipliers, weights, seed)
    active = np.arange(len(design))
    length = max(_PASSES_PER_ROUND * len(design) * per_visit, _LEAST_WORK_PER_ROUND)
    share, spent = record.limits.tol / 2, 0.0
    point = record.point
    while not record.stop_reason:
        before = record.gap
        sweeps.activate(active)
        work = _run(sweeps, record, min(length, budget - spent), per_visit, share)
        spent += work + len(design) * per_visit / 2 + _LEAST_WORK_PER_ROUND / 2

        theta = weights.copy()
        if problem.penalty.free_intercept:
            theta -= sweeps.total * design.centre
            theta[-1] = sweeps.offset
        else:
            theta[-1] = design.constant * sweeps.total
        point = problem.point(theta)
        if not np.isfinite(point.value):
            return record.point, record.bound.multipliers
        record.offer_point(point)
        record.offer_bound(problem.bound(multipliers))
        record.count_iteration()

        if spent >= budget:
            break
        if sweeps.gap <= share * abs(sweeps.gain):
            share /= 2
        elif record.n_iter > 1 and spent + work * _rounds_left(before, record) > budget:
            break
        unsettled = problem.loss.violations(point.scores, multipliers) > 0
        inside = (multipliers != 0) & (np.abs(multipliers) < problem.loss.cap)
        active = np.flatnonzero(unsettled | inside)
        length = max(length, spent / 4)
    return point, multipliers


def _start(
    problem: Problem, record: Record, multipliers: Floats, weights: Floats, seed: int
) -> Any:
    """Native sweeps that update ``multipliers`` and ``weights`` in place."""
    design, loss = problem.design, problem.loss
    total = float(loss.costs @ multipliers)
    if problem.penalty.free_intercept:
        along_centre, centre_norm = design.along_centre, float(design.centre @ design.centre)
        norms = np.maximum(design.squared_norms - 2 * along_centre + centre_norm, 0)
        pull = _PULL * float(norms.sum()) / len(norms) or 1.0
        norms, coupling, offset = norms + pull, centre_norm + pull, record.point.theta[-1]
    else:
        along_centre, pull, coupling = np.zeros(len(design)), 0.0, design.constant**2
        # An empty row would divide by zero; any tiny length sends its multiplier to the bound.
        norms, offset = np.maximum(design.squared_norms + coupling, 1e-100), coupling * total
    sweeps = core().LinearDualSweeps(
        *(design.rows, design.selection, design.scale, loss.native),
        *(norms, along_centre, coupling, pull, multipliers, weights[:-1], seed),
    )
    sweeps.total, sweeps.offset, sweeps.gain = total, offset, record.bound.value
    return sweeps


def _run(sweeps: Any, record: Record, work: float, per_visit: float, share: float) -> float:
    """Sweep until the active rows' relative gap is ``share``. Returns the work done."""
    done = 0.0
    while done < work and not record.out_of_time():
        allowed = int(min(work - done, _WORK_PER_CALL) / per_visit) + 1
        visits = sweeps.run(allowed, share)
        done += visits * per_visit
        if visits < allowed:
            break
    return done


def _rounds_left(before: float, record: Record) -> float:
    """How many more rounds ``tol`` would take, if the gap kept falling as in the last one."""
    rate = np.log(before / max(record.gap, record.limits.tol))
    return float(np.log(max(record.gap / record.limits.tol, 1)) / max(rate, 0.05))
