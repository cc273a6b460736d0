"""When a fit has to stop."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass

from hingemix._compute.threads import checkpoint, time_limit

# After ``max_time``, a fit has this many seconds to finish its step and compute its certificate.
_GRACE = 0.3


@dataclass(frozen=True)
class Limits:
    """The stopping rules. ``deadline`` is on the clock of ``time.monotonic``."""

    tol: float
    max_iter: int
    deadline: float

    def out_of_time(self) -> bool:
        """Long loops ask this often, which also lets an interrupted fit leave them."""
        checkpoint()
        return time.monotonic() >= self.deadline

    def is_overdue(self) -> bool:
        """Whether even the time for finishing is over, so that no row may be read any more."""
        return time.monotonic() >= self.deadline + _GRACE

    def enforced(self) -> AbstractContextManager[None]:
        """Inside, long products raise ``OutOfTimeError`` once the fit is overdue."""
        return time_limit(self.deadline + _GRACE)
