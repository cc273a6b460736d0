"""The order in which a run visits the rows, produced one stretch of steps at a time."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

from hingemix._compute.native import core
from hingemix._compute.rows import Indices

#: ``visits(start, stop)`` gives the rows of the steps ``start + 1`` to ``stop``.
Visits: TypeAlias = Callable[[int, int], Indices]


def draw_seed(random_state: Any) -> int:
    """One seed for a whole run. None takes it from the system, never from NumPy's global state."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    return int(check_random_state(random_state).randint(2**63, dtype=np.int64))


def random_visits(seed: int, n_rows: int) -> Visits:
    """Uniform draws with replacement. A step's row depends only on the seed and its number."""

    def visits(start: int, stop: int) -> Indices:
        rows = np.empty(stop - start, dtype=np.int64)
        core().draw_rows(seed, start, n_rows, rows)
        return rows

    return visits


def listed_visits(rows: np.ndarray, steps_done: int = 0) -> Visits:
    """The given rows in order, the first of them at step ``steps_done + 1``."""
    return lambda start, stop: rows[start - steps_done : stop - steps_done].astype(np.int64)
