"""Dual coordinate ascent with shrinking.

Problem: the dual in ``problem``, for the L2 penalty and any loss.

Method: visit the rows in random order. Each step maximises the dual over one multiplier, and
updates w = Σ cᵢ aᵢ xᵢ. Rows that stay at a bound are left out of later sweeps (shrinking).
A free intercept adds the constraint Σ cᵢ aᵢ = 0, which the method of multipliers handles: the
sweeps subtract a quadratic penalty on that sum, and the intercept is its Lagrange multiplier,
updated after each sweep. A free intercept also makes the problem the same on centred rows, where
the method is much faster. The centre is subtracted implicitly, so sparse rows stay sparse.

Stopping rule: the relative duality gap over all rows is at most ``tol``, or falls too slowly to get
there within the work that ``choice`` allows.

Hsieh, Chang, Lin, Keerthi and Sundararajan, "A dual coordinate loop method for large-scale
linear SVM" (2008).
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix.svm._linear import work
from hingemix.svm._linear.limits import Limits
from hingemix.svm._linear.problem import BestSoFar, Point, Problem

# The weight of the penalty on the constraint, as a share of the rows' mean squared length.
_PENALTY_SHARE = 0.05
# One sweep does not settle the multipliers, so a full step would make the intercept oscillate.
_INTERCEPT_STEP = 0.6
_WORK_PER_CALL = 2e8
# Checking the gap takes about one pass over the rows, so a round is allowed several.
_PASSES_PER_ROUND = 6
_WORK_TOGETHER = 6e6
_PASSES_TOGETHER = 40
# The rows of the native sweeps' state.
_TOTAL, _OFFSET, _DUAL, _GAP = range(4)


class Sweeps:
    """The native sweeps over one problem, or over one in each vector lane.

    Arrays have a column for each lane. Spare lanes repeat the last problem.
    """

    def __init__(self, problems: list[Problem], seed: int) -> None:
        self.design = design = problems[0].design
        self.is_free, loss = problems[0].penalty.free_intercept, problems[0].loss
        lanes, kind = 1, core().LinearDualSweeps
        if len(problems) > 1:
            lanes, kind = core().LINEAR_LANES, core().LinearLaneSweeps
            losses = [problems[min(lane, len(problems) - 1)].loss for lane in range(lanes)]
            interleaved: dict[str, Any] = {
                name: np.array([getattr(each, name) for each in losses]).T.ravel()
                for name in ("targets", "sides", "costs")
            }
            loss = replace(loss, **interleaved)
        self.multipliers = np.zeros((len(design), lanes))
        self.weights = _aligned_zeros(design.n_features, lanes)
        self.state = np.zeros((4, lanes))
        # Over-relaxation helps where rows are nearly dependent, as most are in tall data.
        relaxation = 1.6 if len(design) > 2 * design.n_features else 1.25
        self.native = kind(
            *(design.rows, design.selection, design.scale, loss.native, *self._coefficients()),
            *(relaxation, self.multipliers.ravel(), self.weights.ravel(), self.state, seed),
        )

    def _coefficients(self) -> tuple[Floats, Floats, float, float]:
        """The rows' squared norms and products with the centre, and two rates.

        The rates say how much a unit of Σ cᵢ aᵢ adds to the intercept: at once, and after a sweep.
        """
        design = self.design
        if not self.is_free:
            # An empty row would divide by zero; any tiny length sends its multiplier to the bound.
            norms = np.maximum(design.squared_norms + design.constant**2, 1e-100)
            return norms, np.zeros(len(design)), design.constant**2, 0.0
        centre_norm = float(design.centre @ design.centre)
        norms = np.maximum(design.squared_norms - 2 * design.along_centre + centre_norm, 0)
        penalty = _PENALTY_SHARE * float(norms.sum()) / len(norms) or 1.0
        return (
            norms + penalty,
            design.along_centre,
            centre_norm + penalty,
            _INTERCEPT_STEP * penalty,
        )

    def start_from(self, best: BestSoFar) -> None:
        bound = best.bound
        total = float(best.problem.loss.costs @ bound.multipliers)
        offset = best.point.theta[-1] if self.is_free else self.design.constant**2 * total
        self.multipliers[:, 0], self.weights[:, 0] = bound.multipliers, bound.sums[:-1]
        self.state[:_GAP, 0] = total, offset, bound.value

    def run(self, active: Indices, visits: float, share: float, limits: Limits) -> tuple[int, bool]:
        """Sweep until the active rows' relative gap is ``share``, or for that many ``visits``.

        Returns the number of rows visited, and whether the gap was reached.
        """
        self.native.activate(active)
        done, per_call = 0, _WORK_PER_CALL / work.visit(self.design)
        while done < visits and not limits.out_of_time():
            allowed = int(min(visits - done, per_call)) + 1
            made = self.native.run(allowed, share)
            done += made
            if made < allowed:
                return done, True
        return done, False

    def solution(self, lane: int = 0) -> tuple[Floats, Floats]:
        """The parameters and the multipliers."""
        total, offset = self.state[:_DUAL, lane]
        theta = np.empty(len(self.weights) + 1)
        theta[:-1], theta[-1] = self.weights[:, lane], self.design.constant * total
        if self.is_free:
            theta -= total * self.design.centre
            theta[-1] = offset
        return theta, self.multipliers[:, lane].copy()


def _aligned_zeros(length: int, lanes: int) -> Floats:
    """Zeros whose rows never straddle two cache lines."""
    memory = np.zeros(length * lanes + 8)
    start = -memory.ctypes.data % 64 // 8 if length > 64 else 0
    return memory[start : start + length * lanes].reshape(length, lanes)


def ascend_together(problems: list[Problem], limits: Limits, seed: int) -> Sweeps:
    """Good starts for several problems on the same rows, which read each row once for all."""
    sweeps, count = Sweeps(problems, seed), len(problems[0].design)
    visits = max(_PASSES_TOGETHER * count, _WORK_TOGETHER / work.visit(sweeps.design))
    sweeps.run(np.arange(count), visits, limits.tol / 2, limits)
    return sweeps


def ascend(problem: Problem, best: BestSoFar, budget: float, seed: int) -> tuple[Point, Floats]:
    """Improve ``best`` until it converges, or seems to need more work than ``budget``.

    Returns the last point and multipliers, which are a better start than their objective suggests.
    """
    count, per_visit = len(problem.design), work.visit(problem.design)
    point, multipliers = best.point, best.bound.multipliers
    sweeps, active = Sweeps([problem], seed), np.arange(count)
    sweeps.start_from(best)
    checking = count * per_visit / 2 + work.ITERATION
    share, spent = best.limits.tol / 3, 0.0
    while not best.stop_reason:
        allowed = min(max(2 * _PASSES_PER_ROUND * checking, spent / 2), budget)
        visits, settled = sweeps.run(active, allowed / per_visit, share, best.limits)
        done, before = visits * per_visit + checking, best.gap
        spent += done

        theta, multipliers = sweeps.solution()
        point = problem.point(theta)
        if not np.isfinite(point.value):
            return best.point, best.bound.multipliers
        best.offer_point(point)
        best.offer_point(problem.scaled_to_margin(point))
        best.offer_bound(problem.bound(multipliers))
        best.count_iteration()
        # Near a hard margin the gap stays wide until the end, and Newton's method is slow too.
        must_continue = spent < budget and problem.has_few_support_vectors(multipliers)
        is_slow = max(spent / 2, done * _rounds_left(before, best)) > budget
        if best.stop_reason or (is_slow and not must_continue):
            break
        share /= 2 if settled else 1
        unsettled = problem.loss.violations(point.scores, multipliers) > 0
        inside = (multipliers != 0) & (np.abs(multipliers) < problem.loss.cap)
        active = np.flatnonzero(unsettled | inside)
    return point, multipliers


def _rounds_left(before: float, best: BestSoFar) -> float:
    """How many more rounds ``tol`` would take, if the gap kept falling as in the last one."""
    gap = max(best.gap, best.limits.tol)
    return math.log(gap / best.limits.tol) / max(math.log(before / gap), 0.1)
