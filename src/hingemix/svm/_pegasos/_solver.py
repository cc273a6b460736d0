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
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.native import core
from hingemix._compute.quantise import as_bytes
from hingemix._compute.rows import Floats, Matrix, native_rows
from hingemix._compute.threads import Workers, checkpoint, spans
from hingemix.svm._pegasos._visits import Visits

#: Step numbers stay exact in float64 up to here.
MAX_STEPS = 2**53

# These keep one native call to some milliseconds, and its row numbers in the cache.
_PRODUCTS_PER_CALL = 1 << 27
_STEPS_PER_CALL = 1 << 15
# Problems share a visit to a row only while all their sums stay in the cache.
_SUMS_PER_GROUP = 1 << 15
# Beyond this, the product of a sum and a row can overflow.
_LARGEST_SUM = 1e150


@dataclass
class Problems:
    """Binary problems on the same rows: problem k has y = +1 for class ``positives[k]``."""

    X: Matrix
    codes: NDArray[np.integer]
    positives: range
    lamda: float
    weights: Floats | None = None
    fit_intercept: bool = False


@dataclass
class Iterate:
    """The sums v and u, a row for each problem. The last column belongs to the intercept."""

    sums: Floats
    timed_sums: Floats | None
    steps: int

    @classmethod
    def zero(cls, n_problems: int, n_features: int, average: bool = False) -> Self:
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

    def use_bytes_if_possible(self) -> None:
        """Before the first step, swap data such as pixels / 255 for a compact copy in bytes."""
        if not sparse.issparse(self.X) and (found := as_bytes(self.X, self.workers)):
            self.X, self.unit = found
            self._rows = native_rows(self.X)

    def run_to(self, stop: int, advance: Callable[[float], None] = lambda steps: None) -> None:
        """Take steps until ``stop`` are done, reporting them summed over the problems."""
        self.workers.map(lambda group: self._run_group(group, stop, advance), self._groups())
        self.iterate.steps = stop

    def model(self) -> tuple[Floats, Floats]:
        """The coefficients and intercepts now, or their average if that is being kept."""
        sums, timed_sums, steps = self.iterate.sums, self.iterate.timed_sums, self.iterate.steps
        with np.errstate(over="ignore", invalid="ignore"):
            if timed_sums is not None:
                sums = (sums - timed_sums / steps) * (2 * steps / (steps + 1))
            theta = sums / (self.problems.lamda * steps)
            coef = theta[:, :-1] * self.unit
        if not (np.abs(sums).max() * self.unit < _LARGEST_SUM and np.isfinite(theta).all()):
            X = self.problems.X
            raise ValueError(
                f"The arithmetic overflows with lamda={self.problems.lamda:g} and values up to "
                f"{max(X.max(), -float(X.min())):g} in X. Scale the features, or raise lamda."
            )
        return coef, theta[:, -1].copy() if self.problems.fit_intercept else np.zeros(len(theta))

    def _groups(self) -> list[slice]:
        """Problems that run together, in as many equal groups as keep every thread busy."""
        count, width = self.iterate.sums.shape
        rounds = ceil(count / (self.workers.count * max(1, _SUMS_PER_GROUP // width)))
        return spans(count, ceil(count / (self.workers.count * rounds)))

    def _run_group(self, group: slice, stop: int, advance: Callable[[float], None]) -> None:
        problems, iterate = self.problems, self.iterate
        size = group.stop - group.start
        stretch = min(_STEPS_PER_CALL, ceil(_PRODUCTS_PER_CALL / (size * _longest_row(self.X))))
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
                problems.fit_intercept / self.unit**2,
                problems.positives[group.start],
                iterate.sums[group],
                None if iterate.timed_sums is None else iterate.timed_sums[group],
            )
            advance(size * len(visited))


def _longest_row(X: Matrix) -> int:
    return max(1, int(np.diff(X.indptr).max())) if sparse.issparse(X) else X.shape[1]
