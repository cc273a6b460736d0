"""When the dual solver stops: its goals, its budget, and the watch for a stall."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from hingemix.svm._kernel.problem import Survey

_PROGRESS = 0.7


@dataclass(frozen=True)
class Goal:
    """A KKT violation and a relative duality gap to get under."""

    tol: float
    max_gap: float = math.inf

    def is_met(self, survey: Survey) -> bool:
        return survey.violation <= self.tol and survey.gap <= self.max_gap

    def next_violation(self, survey: Survey) -> float:
        """The violation to work toward. Once ``tol`` holds, the gap falls about in step with it."""
        if survey.violation > self.tol:
            return self.tol
        return survey.violation * min(0.5, max(0.01, self.max_gap / survey.gap / 2))


@dataclass
class Budget:
    """The steps and the time that one binary problem may use."""

    max_steps: float = math.inf
    deadline: float = math.inf
    #: Told of each survey of the whole problem.
    report: Callable[[Survey], None] = lambda survey: None
    steps: int = 0
    #: The steps, and other work counted as steps.
    work: int = 0

    def exhausted(self) -> str | None:
        """The name of the limit that has been reached, if any."""
        if self.steps >= self.max_steps:
            return "max_iter"
        return "max_time" if time.monotonic() >= self.deadline else None


class StallWatch:
    """Calls a stall when a long stretch of work has improved nothing by a good fraction.

    Work is counted in steps, not seconds, so that a fit is the same on a busy machine.
    """

    def __init__(self, n_variables: int) -> None:
        self.patience = 1_000_000 + 200 * n_variables
        self._idle_work = 0
        self._violation = self._gap = math.inf
        self._dual = 0.0

    def has_stalled(self, survey: Survey, work: int) -> bool:
        """``work`` is what was spent since the last call."""
        self._idle_work += work
        if survey.violation < _PROGRESS * self._violation:
            self._violation, self._idle_work = survey.violation, 0
        if 0 < (gap := survey.primal - survey.dual) < _PROGRESS * self._gap:
            self._gap, self._idle_work = gap, 0
        if _PROGRESS * survey.dual > self._dual:
            self._dual, self._idle_work = survey.dual, 0
        return self._idle_work >= self.patience
