"""When the dual solver stops: at its goal, at a limit, or when it makes no more progress."""

import math
import time
from dataclasses import dataclass, field
from enum import IntEnum

from hingemix.svm._kernel.problem import Optimality

_PROGRESS = 0.7
# Only rounding can lower the objective. If it falls by this share, this many times with no progress
# between, the steps follow the errors of the kernel values.
_LEAST_FALL, _MOST_FALLS = 1e-9, 20
# After `max_time`, a round may take this many more seconds to finish.
GRACE_SECONDS = 0.3
# An objective near zero gets this share of the work so far to close its gap: the first when
# `tol` holds, and the second when the gap is under half, which shows that the optimum is not zero.
_MORE_WORK_NEAR_ZERO = (0.5, 3)
# It also gets these steps for each variable, which unscaled features may need, but at most about a
# tenth of a second of them.
_EXTRA_STEPS_PER_VARIABLE, _MOST_EXTRA_STEPS_TIMES_VARIABLES = 600, 1.5e8


class Stop(IntEnum):
    """Why the work on a binary problem ended. A warning names the reason that comes last here."""

    CONVERGED = 0
    STALLED = 1
    #: The optimum is zero or nearly, so that the relative gap closes very slowly or never.
    NEAR_ZERO = 2
    #: A ν-classifier's margin is not wider than the solver's error.
    NO_MARGIN = 3
    MAX_ITER = 4
    MAX_TIME = 5


@dataclass(frozen=True)
class Goal:
    """A KKT violation and a relative duality gap to get under."""

    tol: float
    max_gap: float = math.inf

    def is_met(self, found: Optimality) -> bool:
        return found.violation <= self.tol and found.gap <= self.max_gap

    def next_violation(self, found: Optimality) -> float:
        """The violation to work toward. Once ``tol`` holds, the gap falls about in step with it."""
        if found.violation > self.tol:
            return self.tol
        return found.violation * min(0.5, max(0.01, self.max_gap / found.gap / 2))


@dataclass
class Budget:
    """The steps and the time that one binary problem may use."""

    max_steps: float = math.inf
    deadline: float = math.inf
    steps: int = 0
    #: The steps, and other work counted as steps.
    work: int = 0
    max_work: float = math.inf
    #: The steps of rounds that SMO did not finish, since Newton's method last ran.
    slow_steps: float = 0
    #: The work until ``tol`` held, first with a gap over half, and then with one under half.
    _work_to_stage: dict[bool, int] = field(default_factory=dict)

    @property
    def steps_left(self) -> float:
        return max(0, min(self.max_steps - self.steps, self.max_work - self.work))

    def spend(self, steps: int) -> None:
        self.steps, self.work = self.steps + steps, self.work + steps

    def limit(self) -> Stop | None:
        """The limit that has been reached, if any."""
        if self.steps >= self.max_steps:
            return Stop.MAX_ITER
        if time.monotonic() >= self.deadline:
            return Stop.MAX_TIME
        return Stop.NEAR_ZERO if self.work >= self.max_work else None

    def limit_work_near_zero(self, found: Optimality, resolution: float, size: int) -> None:
        """Limit the further work, if the objective is less than what ``resolution`` can show.

        A KKT violation v leaves a gap of up to about v Σ|β|. LIBSVM stops when v is ``tol``. If the
        objective is then under v Σ|β|, the optimum may be w = 0, where no relative gap is small.
        """
        if abs(found.dual) > resolution * found.beta_sum:
            self.max_work = math.inf
        elif found.violation <= resolution:
            is_closing = found.gap < 0.5
            so_far = self._work_to_stage.setdefault(is_closing, self.work)
            extra = min(
                _EXTRA_STEPS_PER_VARIABLE * (size + 50), _MOST_EXTRA_STEPS_TIMES_VARIABLES / size
            )
            self.max_work = int((1 + _MORE_WORK_NEAR_ZERO[is_closing]) * so_far + extra)


class StallDetector:
    """Reports a stall when a long stretch of work has improved nothing by a good fraction.

    Work is counted in steps, not seconds, so that a fit is the same on a busy machine.
    """

    def __init__(self, n_variables: int) -> None:
        self.patience = 1_000_000 + 200 * n_variables
        self._idle_work = 0
        self._violation = self._gap = math.inf
        self._dual, self._last_dual = 0.0, -math.inf

    def has_stalled(self, found: Optimality, work: int) -> bool:
        """``work`` is what was spent since the last call."""
        self._idle_work += work
        if found.dual < self._last_dual - _LEAST_FALL * abs(found.dual):
            self._idle_work += self.patience // _MOST_FALLS
        self._last_dual = found.dual
        if found.violation < _PROGRESS * self._violation:
            self._violation, self._idle_work = found.violation, 0
        if 0 < (gap := found.primal - found.dual) < _PROGRESS * self._gap:
            self._gap, self._idle_work = gap, 0
        if _PROGRESS * found.dual > self._dual:
            self._dual, self._idle_work = found.dual, 0
        return self._idle_work >= self.patience
