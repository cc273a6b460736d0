"""Pegasos (Shalev-Shwartz, Singer, Srebro and Cotter 2011), without its optional projection.

It minimises (λ/2)‖θ‖² + mean(wᵢ max(0, 1 − yᵢ θᵀxᵢ)). Step t visits one row i and sets

    θₜ = (1 − 1/t) θₜ₋₁ + gₜ/(λt),   where gₜ = wᵢ yᵢ xᵢ if yᵢ θₜ₋₁ᵀxᵢ < 1, and 0 otherwise.

Multiplying by λt shows that θₜ = vₜ/(λt) for the plain sum vₜ = g₁ + … + gₜ. So only v is kept,
nothing is ever shrunk, and a step adds its row when yᵢ vₜ₋₁ᵀxᵢ < λ(t − 1).

The average weights θₜ by t (Lacoste-Julien, Schmidt and Bach 2012), which forgets the wild first
iterates. After T steps it is 2(T v − u)/(λT(T + 1)), with the second sum u = Σ (t − 1) gₜ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np
from scipy import sparse

from hingemix._compute.native import core
from hingemix._compute.quantise import as_bytes
from hingemix._compute.rows import Floats, Matrix, native_rows, squared_norms
from hingemix._compute.threads import Workers, checkpoint, spans
from hingemix._validation import check_room_for_weights
from hingemix.svm._pegasos._problems import Problems
from hingemix.svm._pegasos._visits import Visits

#: Step numbers stay exact in float64 up to here.
MAX_STEPS = 2**53

# These keep one native call to some milliseconds, and its row numbers in the cache.
_PRODUCTS_PER_CALL = 1 << 26
_STEPS_PER_CALL = 1 << 15
# Preparing for integer products takes a pass or two over the rows, and pays from here on.
_EPOCHS_FOR_BYTES = 3
# Beyond this, the product of a sum and a row can overflow.
_LARGEST_SUM = 1e150


@dataclass
class Iterate:
    """The sums v and u, a row for each problem. The last column sums wᵢ yᵢ alone."""

    sums: Floats
    timed_sums: Floats | None
    steps: int

    @classmethod
    def zero(cls, n_problems: int, n_features: int, average: bool = False) -> Self:
        check_room_for_weights(n_problems, n_features)
        shape = (n_problems, n_features + 1)
        return cls(np.zeros(shape), np.zeros(shape) if average else None, 0)


class Solver:
    """Advances an iterate in place. How the steps are cut into calls does not affect it."""

    def __init__(
        self, problems: Problems, iterate: Iterate, visits: Visits, workers: Workers
    ) -> None:
        self.problems, self.iterate, self.visits, self.workers = problems, iterate, visits, workers
        #: The rows as they are stored, and what one of their units is worth. The sums share it.
        self.X, self.unit = problems.X, 1.0
        self._codes = problems.codes.astype(np.int32)
        self._rows = native_rows(self.X)
        self._row_length = _row_length(self.X)
        self._norms: Floats | None = None

    def prepare_for(self, n_steps: int) -> None:
        """Before the first step, turn to integer products if the data allow it and it will pay.

        Data such as pixels / 255 are then replaced by a copy in bytes.
        """
        if sparse.issparse(self.X) or n_steps < _EPOCHS_FOR_BYTES * self.X.shape[0]:
            return
        if found := as_bytes(self.X, self.workers):
            self.X, self.unit = found
            self._rows = native_rows(self.X)
            self._norms = np.sqrt(squared_norms(self.X, self.workers))

    def run_to(self, stop: int, advance: Callable[[float], None] = lambda steps: None) -> None:
        """Take steps until ``stop`` are done, reporting them to ``advance``."""
        self.workers.map(lambda group: self._run_group(group, stop, advance), self._groups())
        self.iterate.steps = stop

    def model(self) -> tuple[Floats, Floats]:
        """The coefficients and intercepts now, or their average if that is being kept."""
        sums, timed_sums, steps = self.iterate.sums, self.iterate.timed_sums, self.iterate.steps
        with np.errstate(over="ignore", invalid="ignore"):
            if timed_sums is not None:
                sums = (sums - timed_sums / steps) * (2 * steps / (steps + 1))
            coef = sums[:, :-1] / (self.problems.lamda * steps)
            if self.unit != 1:
                coef *= self.unit
            intercept = sums[:, -1] / (self.problems.lamda * steps)
            intercept *= np.square(self.problems.constant)
            largest = float(max(sums.max(), -sums.min()))
            largest_coef = largest / (self.problems.lamda * steps) * self.unit
        if not (
            largest * self.unit < _LARGEST_SUM and np.isfinite([largest_coef, *intercept]).all()
        ):
            raise overflow_error(self.problems.lamda, self.problems.X)
        return coef, intercept + 0.0  # Adding zero turns −0 into 0.

    def _groups(self) -> list[slice]:
        """Problems that run together, in as many equal groups as keep every thread busy."""
        count = len(self.problems.positives)
        rounds = ceil(count / (self.workers.count * core().PEGASOS_MOST_PROBLEMS))
        return spans(count, ceil(count / (self.workers.count * rounds)))

    def _run_group(self, group: slice, stop: int, advance: Callable[[float], None]) -> None:
        problems, iterate = self.problems, self.iterate
        size = group.stop - group.start
        stretch = min(_STEPS_PER_CALL, ceil(_PRODUCTS_PER_CALL / (size * self._row_length)))
        for start in range(iterate.steps, stop, stretch):
            checkpoint()
            visited = self.visits(start, min(start + stretch, stop))
            core().pegasos_steps(
                self._rows,
                self._codes,
                problems.weights,
                visited,
                start,
                problems.lamda / self.unit**2,
                np.square(problems.constant / self.unit),
                problems.positives[group.start],
                iterate.sums[group],
                None if iterate.timed_sums is None else iterate.timed_sums[group],
                self._norms,
            )
            advance(len(visited) * size / len(problems.positives))


def overflow_error(lamda: float, X: Matrix) -> ValueError:
    return ValueError(
        f"The arithmetic overflows with lamda={lamda:g} and values up to "
        f"{max(X.max(), -float(X.min())):g} in X. Scale the features, or raise lamda."
    )


def _row_length(X: Matrix) -> float:
    """The values that a step reads, leaning to the longest row, which ``indices`` may repeat."""
    if not sparse.issparse(X):
        return X.shape[1]
    return max(1, X.nnz / X.shape[0], np.diff(X.indptr).max() / 16)
