"""Solves with a float32 kernel where the goal then holds exactly too, and otherwise in float64."""

from dataclasses import dataclass

import numpy as np

from hingemix._compute.kernel_cache import Arena
from hingemix._compute.kernel_sources import FeatureSource, KernelSource
from hingemix._compute.kernel_views import KernelView
from hingemix._compute.rows import Floats, Indices
from hingemix.svm._kernel.problem import DualProblem, Survey
from hingemix.svm._kernel.solver import Solver
from hingemix.svm._kernel.stopping import Budget, Goal

# The share of each goal that is set aside for rounding.
_RESERVE = 0.25
_PROBED_ROWS = 32
# The largest error of all rows is taken to be within this factor of the largest probed one.
_SAFETY = 2.5
# Float32 is dropped early once its estimated noise is this many times the violation sought.
_HOPELESS = 30.0


@dataclass(frozen=True)
class Subject:
    """The kernel of one binary problem: its rows of the source, and a view that stands for them."""

    source: KernelSource
    rows: Indices
    view: KernelView


def solve(
    problem: DualProblem, subject: Subject, solver: Solver, arena: Arena, goal: Goal, budget: Budget
) -> Survey:
    """Take a feasible point to the goal, if the budget and the conditioning allow."""

    def report(survey: Survey) -> bool:
        budget.report(survey)
        return False

    source, view = subject.source, subject.view
    if isinstance(source, FeatureSource) and source.errors is not None:
        strict = Goal(goal.tol * (1 - _RESERVE), goal.max_gap * (1 - _RESERVE))
        noise = float(source.errors[subject.rows].mean())

        def is_hopeless(survey: Survey) -> bool:
            sought = strict.next_violation(survey)
            return report(survey) or noise * survey.beta_squared**0.5 > _HOPELESS * sought

        survey = solver.descend(problem, view, arena.remainder(), strict, budget, is_hopeless)
        if budget.exhausted():
            return survey
        if strict.is_met(survey) and _holds_in_float64(problem, survey, source, subject.rows, goal):
            return survey
        copies = len(problem) // len(subject.rows)
        view = solver.open_view(source.in_float64(), subject.rows, view.workers, arena, copies)
        problem.recompute(view)
    return solver.descend(problem, view, arena, goal, budget, report)


def _holds_in_float64(
    problem: DualProblem, survey: Survey, source: FeatureSource, rows: Indices, goal: Goal
) -> bool:
    """Try the worst case of the rounding errors, and failing that measure them on some rows."""
    assert source.errors is not None
    support = problem.beta.nonzero()[0]
    beta, rows = problem.beta[support], rows[support % len(rows)]
    if not len(support):
        return True
    errors = source.errors[rows]
    # An error in a residual reaches the gap through the loss of a row on the margin or beyond it.
    free = support[(problem.lower[support] < beta) & (beta < problem.upper[support])]
    widths = problem.upper[free] - problem.lower[free]
    leverage = float(np.abs(beta).sum() + widths[np.isfinite(widths)].sum())

    def holds(error: float) -> bool:
        shifted = survey._replace(
            violation=survey.violation + 2 * error, primal=survey.primal + error * leverage
        )
        return goal.is_met(shifted)

    if holds(float(np.abs(beta).sum() * errors.max())):
        return True
    spread = np.arange(0, len(support), len(support) // _PROBED_ROWS + 1)
    probed = np.concatenate([spread, np.argsort(errors * np.abs(beta))[-_PROBED_ROWS:]])
    exact = _exact_outputs(source, rows, beta, rows[probed])
    return holds(_SAFETY * float(np.abs(exact - problem.outputs()[support[probed]]).max()))


def _exact_outputs(source: FeatureSource, rows: Indices, beta: Floats, probed: Indices) -> Floats:
    outputs = np.zeros((1, len(probed)))
    source.in_float64().pack(probed).accumulate(rows, beta[None], outputs, 0)
    return outputs[0]
