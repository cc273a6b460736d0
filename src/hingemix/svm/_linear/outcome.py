"""What is kept of each solved problem: its certificate, and how far rounding may have moved that.

The solvers compute the duality gap in plain float64. ``Magnitudes`` bounds the error of that gap,
by the usual bound n u Σ|terms| for a sum of n terms (Higham, "Accuracy and Stability of Numerical
Algorithms", 2002, chapter 3). Where the error could change the verdict, the estimator has
``certify`` compute the certificate again with more digits.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix.svm._certificate import Certificate
from hingemix.svm._linear.problem import AbsoluteNorm, BestSoFar, Problem

# Twice the unit roundoff.
_EPSILON = 2.0**-52
# Under this, the terms of an objective may have lost digits to underflow.
_LEAST_OBJECTIVE = 1e-250

_ADVICE = {
    "max_time": ("ran out of time", "Raise max_time, or go on with warm_start=True"),
    "max_iter": ("reached max_iter", "Raise max_iter, scale the features or lower C"),
    "stalled": ("stalled", "Scale the features (with StandardScaler, say), lower C or raise tol"),
}


class Magnitudes(NamedTuple):
    """The sizes on which a problem's rounding errors depend."""

    n_rows: int
    #: The most values that a row stores.
    row_length: int
    #: The largest Euclidean norm of a row, with its constant.
    row_norm: float
    constant: float
    total_cost: float
    #: The largest target plus epsilon, or None for a classifier.
    target: float | None = None
    is_squared: bool = True

    def gap_errors(self, best: BestSoFar) -> tuple[float, float]:
        """Bounds on the error of the relative gap, and on what it gains if ``certify`` has to
        derive the multipliers from residuals that it rounds differently."""
        theta, sums, primal = best.point.theta, best.bound.sums, best.point.value
        if not _LEAST_OBJECTIVE < primal < math.inf:
            return math.inf, math.inf
        target, cost = 1.0 if self.target is None else self.target, self.total_cost
        weights = theta[:-1]
        score = self.row_norm * math.sqrt(weights @ weights) + abs(float(theta[-1])) * self.constant
        score_error = (self.row_length + 4) * _EPSILON * (score + target)
        # How fast the loss changes with the scores. It also bounds Σ |dual variables|.
        slope = 4 * math.sqrt(cost * primal) + cost * score_error if self.is_squared else cost
        duals = min(slope, 2 * primal) if self.target is None else slope
        sum_share = 2 * (self.n_rows + 4) * _EPSILON
        sums_error = sum_share * duals * self.row_norm
        error = slope * score_error + sum_share * (duals * target + primal)
        if isinstance(best.problem.penalty, AbsoluteNorm):
            return error / primal + sums_error, math.inf
        error += sums_error * (math.sqrt(sums @ sums) + sums_error)
        # Newton's steps update the scores, and each adds its own rounding error.
        shift = 2 * cost * self.row_norm * score_error * (1 + best.n_iter)
        return error / primal, shift * (shift + math.sqrt(2 * best.gap * primal)) / primal


@dataclass(frozen=True)
class Outcome:
    certificate: Certificate
    n_iter: int
    stop_reason: str
    #: A bound on the error of the certificate's gap, or zero if that is too small to matter.
    gap_error: float = 0.0
    #: The caller's rows whose multipliers are kept, and those multipliers.
    support: Indices = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    multipliers: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, best: BestSoFar[Problem], magnitudes: Magnitudes) -> "Outcome":
        error, from_residuals = magnitudes.gap_errors(best)
        multipliers = best.own_multipliers()
        if multipliers is None and matters(error + from_residuals, best):
            multipliers = best.bound.multipliers
        error = error if matters(error, best) else 0.0
        found = best.certificate(), best.n_iter, best.stop_reason or "stalled", error
        if multipliers is None:
            return cls(*found)
        kept = multipliers.nonzero()[0]
        return cls(*found, best.problem.design.selection[kept], multipliers[kept])

    @classmethod
    def out_of_time(cls, primal: float = math.inf, n_iter: int = 0) -> "Outcome":
        """For a model whose rows there was no time to read again."""
        return cls(Certificate(primal, 0.0, 1.0, math.inf, False), n_iter, "max_time")

    def widened(self) -> Certificate:
        """The certificate with its gap raised by the error, for when there is no time to check."""
        if not self.gap_error:
            return self.certificate
        gap = min(1.0, self.certificate.gap + self.gap_error)
        return replace(
            self.certificate, dual=self.certificate.primal * (1 - gap), gap=gap, converged=False
        )


def matters(error: float, best: BestSoFar) -> bool:
    """Whether such an error could end convergence, or move a wider gap by a hundredth."""
    gap, tol = best.gap, best.limits.tol
    return not error <= (tol - gap if gap <= tol else min(gap / 100, gap - tol))


def shortfall(outcomes: list[Outcome], gap: float, tol: float) -> str:
    """Why a fit did not converge, and what to do about it."""
    reasons = {outcome.stop_reason for outcome in outcomes}
    event, advice = _ADVICE[next((each for each in _ADVICE if each in reasons), "stalled")]
    return f"{event} at a relative duality gap of {gap:.2g}, above tol={tol:g}. {advice}."


#: For a problem that a constant solves.
TRIVIAL = Outcome(Certificate(0.0, 0.0, 0.0, 0.0, True), 0, "converged")


def stack_multipliers(outcomes: list[Outcome], n_rows: int) -> Matrix | None:
    """A CSR matrix with a row for each problem, or None if it would be empty."""
    starts = [0, *accumulate(len(outcome.support) for outcome in outcomes)]
    if not starts[-1]:
        return None
    values = np.concatenate([outcome.multipliers for outcome in outcomes])
    columns = np.concatenate([outcome.support for outcome in outcomes])
    return sparse.csr_array((values, columns, starts), shape=(len(outcomes), n_rows))
