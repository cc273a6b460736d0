"""Solves with a float32 kernel where the goal then holds exactly too, and otherwise in float64."""

from dataclasses import dataclass

import numpy as np

from hingemix._compute.kernel_cache import Arena
from hingemix._compute.kernel_sources import DeviceSource, FeatureSource, KernelSource
from hingemix._compute.kernel_views import KernelView, PackedColumns
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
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
    source, view = subject.source, subject.view
    if isinstance(source, FeatureSource) and source.errors is not None:
        rounding = _Rounding(problem, source, source.errors, subject.rows, view.workers)
        if survey := _solve_in_float32(rounding, view, solver, arena, goal, budget):
            return survey
        copies = len(problem) // len(subject.rows)
        view = solver.open_view(source.in_float64(), subject.rows, view.workers, arena, copies)
        problem.recompute(view)

    def is_lost_in_noise(survey: Survey) -> bool:
        budget.report(survey)
        return survey.beta_squared > 0 and survey.violation < problem.float64_noise()

    survey = solver.descend(problem, view, arena, goal, budget, is_lost_in_noise)
    noisy, drift = _with_noise(survey, problem), problem.float64_drift()
    has_drifted = drift > survey.violation / 100 and drift > 4 * problem.float64_noise()
    # A goal that is met only thanks to rounding is not met.
    if not has_drifted and (goal.is_met(noisy) or not goal.is_met(survey)):
        return noisy
    problem.recompute(view)
    strict = Goal(goal.tol / 4, goal.max_gap / 4)
    survey = solver.descend(problem, view, arena, strict, budget, is_lost_in_noise)
    return _with_noise(survey, problem)


def _with_noise(survey: Survey, problem: DualProblem) -> Survey:
    """The survey, made worse by what float64's rounding may hide."""
    # A start that took no step shows its rounding only in the size of its residuals.
    spacing = float(np.spacing(np.abs(problem.residual).max()))
    noise = _SAFETY * max(problem.float64_noise(), spacing)
    return survey._replace(
        violation=survey.violation + 2 * noise, primal=survey.primal + noise * _leverage(problem)
    )


@dataclass
class _Rounding:
    """The errors that a float32 kernel leaves in a problem's residuals."""

    problem: DualProblem
    source: FeatureSource
    errors: Floats
    rows: Indices
    workers: Workers

    def worst_case(self) -> float:
        if isinstance(self.source, DeviceSource):
            # Its rounding depends on each block's shape, so only a measurement can be trusted.
            return np.inf
        return float(np.abs(self.problem.beta).sum() * self.errors[self.rows].max())

    def measured(self, variables: Indices) -> float:
        """A likely bound for these variables, from a spread of them and the most suspect."""
        if not len(variables):
            return 0.0
        suspicion = self.errors[self._rows_of(variables)] * np.abs(self.problem.beta[variables])
        spread = variables[:: len(variables) // _PROBED_ROWS + 1]
        probed = np.concatenate([spread, variables[np.argsort(suspicion)[-_PROBED_ROWS:]]])
        return _SAFETY * float(np.abs(self.of(probed)).max())

    def of(self, variables: Indices) -> Floats:
        """What these residuals have in excess of their values in float64."""
        beta, exact = self.problem.beta, np.zeros((1, len(variables)))
        support = beta.nonzero()[0]
        source, columns = self.source.in_float64(), self._rows_of(variables)
        PackedColumns(source, columns, self.workers, len(support)).accumulate(
            self._rows_of(support), beta[support][None], exact
        )
        return exact[0] - self.problem.outputs()[variables]

    def _rows_of(self, variables: Indices) -> Indices:
        return self.rows[variables % len(self.rows)]


def _solve_in_float32(
    rounding: _Rounding, view: KernelView, solver: Solver, arena: Arena, goal: Goal, budget: Budget
) -> Survey | None:
    """The survey of a point that meets the goal in float64 too, or None if none was found."""
    problem, noise = rounding.problem, float(rounding.errors[rounding.rows].mean())

    def descend(tol: float) -> Survey:
        strict = Goal(tol, goal.max_gap * (1 - _RESERVE))

        def is_hopeless(survey: Survey) -> bool:
            budget.report(survey)
            return noise * survey.beta_squared**0.5 > _HOPELESS * strict.next_violation(survey)

        return solver.descend(problem, view, arena.remainder(), strict, budget, is_hopeless)

    def holds(error: float, error_at_margin: float) -> bool:
        violation = survey.violation + 2 * error_at_margin
        primal = survey.primal + error * _leverage(problem)
        return goal.is_met(survey._replace(violation=violation, primal=primal))

    survey = descend(goal.tol * (1 - _RESERVE))
    if budget.exhausted() or holds(*[rounding.worst_case()] * 2):
        return survey
    if not goal.is_met(survey):
        return None
    error = rounding.measured(problem.beta.nonzero()[0])
    if holds(error, error):
        return survey
    if error < goal.tol / 3:
        survey = descend(goal.tol - 2.2 * error)
        return survey if holds(error, error) or budget.exhausted() else None
    # Iterative refinement: correct the residuals that matter. Later moves are small, and so are
    # the errors that they add.
    corrected = problem.unsettled(4 * (error + goal.tol))
    if not len(corrected):
        return None
    problem.residual[corrected] -= rounding.of(corrected)
    survey = descend(goal.tol * (1 - _RESERVE))
    rest_are_clear = np.isin(problem.unsettled(2 * error), corrected).all()
    is_done = rest_are_clear and holds(error, rounding.measured(corrected))
    return survey if is_done or budget.exhausted() else None


def _leverage(problem: DualProblem) -> float:
    """How much the gap can change for a unit of error in every residual."""
    widths = (problem.upper - problem.lower)[problem.is_free()]
    return float(np.abs(problem.beta).sum() + widths[np.isfinite(widths)].sum())
