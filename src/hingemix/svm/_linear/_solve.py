"""Chooses the solvers for a problem from the shape of its data."""

from dataclasses import dataclass

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.svm._certificate import Certificate
from hingemix.svm._linear._coordinate import ascend, visit_work
from hingemix.svm._linear._penalty import AbsoluteNorm
from hingemix.svm._linear._primal import Descent
from hingemix.svm._linear._problem import Limits, Problem, Record
from hingemix.svm._linear._systems import factor_work


@dataclass(frozen=True)
class Solution:
    #: The dual solution, unless it follows from the parameters.
    multipliers: Floats | None
    certificate: Certificate
    n_iter: int
    stop_reason: str


def solve(
    problem: Problem, limits: Limits, seed: int, start: tuple[Floats, Floats | None] | None = None
) -> tuple[Floats, Solution]:
    """Solve from zero, or from the parameters and multipliers of an earlier solution."""
    record = Record(problem, limits)
    if start is not None:
        _resume(problem, record, *start)
    # Overflow on wild data shows in the certificate, and the fit then warns about the scale.
    with np.errstate(all="ignore"):
        point, multipliers = record.point, record.bound.multipliers
        if budget := _coordinate_budget(problem, limits):
            point, multipliers = ascend(problem, record, budget, seed)
        if not record.stop_reason:
            Descent(problem, record, point).run(multipliers)
    theta = record.point.theta
    return theta, Solution(
        None if record.bound_source is theta else record.bound.multipliers,
        record.certificate(),
        record.n_iter,
        record.stop_reason or "stalled",
    )


def _resume(problem: Problem, record: Record, theta: Floats, multipliers: Floats | None) -> None:
    point = problem.point(theta)
    record.offer_point(point)
    if multipliers is None:
        source = theta if problem.loss.is_smooth else None
        record.offer_bound(problem.bound(problem.loss.respond(point.scores)[0]), source)
    else:
        record.offer_bound(problem.bound(problem.loss.clip(multipliers)))


def _coordinate_budget(problem: Problem, limits: Limits) -> float:
    """About the work of Newton's method, which coordinate ascent may try to beat."""
    if isinstance(problem.penalty, AbsoluteNorm):
        return 0.0
    design = problem.design
    one_pass = len(design) * visit_work(problem)
    order = min(len(design) / 2, design.n_features + 1)
    per_step = min(factor_work(order), 30 * one_pass) + one_pass / 3 + 1e6
    if limits.tol < 1e-7 and order < 200:
        return 0.0
    return per_step * (6 if problem.loss.is_smooth else 30)
