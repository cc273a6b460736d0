"""Pegasos (Shalev-Shwartz, Singer, Srebro and Cotter 2011), without its optional projection.

It minimises (λ/2)‖θ‖² + mean(wᵢ max(0, 1 − yᵢ θᵀxᵢ)). Step t visits one row i and sets

    θₜ = (1 − 1/t) θₜ₋₁ + gₜ/(λt),   where gₜ = wᵢ yᵢ xᵢ if yᵢ θₜ₋₁ᵀxᵢ < 1, and 0 otherwise.

Multiplying by λt shows that θₜ = vₜ/(λt) for the plain sum vₜ = g₁ + … + gₜ. So only v is kept,
nothing is ever shrunk, and a step adds its row when yᵢ vₜ₋₁ᵀxᵢ < λ(t − 1).

The average weights θₜ by t (Lacoste-Julien, Schmidt and Bach 2012), so the poor first iterates
count little. After T steps it is 2(T v − u)/(λT(T + 1)), with u = Σ (t − 1) gₜ.

There is no stopping rule: a run takes the number of steps that it is given. On rows in blocks, an
epoch shuffles the blocks and draws rows within each in turn.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.blocks import Block, LocalBlocks
from hingemix._compute.native import core
from hingemix._compute.quantise import as_bytes
from hingemix._compute.rows import Floats, Indices, Matrix, native_rows, row_spans, squared_norms
from hingemix._compute.threads import Workers, checkpoint, spans
from hingemix._random import random_generator
from hingemix._validation import check_room_for_weights

#: ``visits(start, stop)`` gives the rows of the steps ``start + 1`` to ``stop``.
Visits: TypeAlias = Callable[[int, int], Indices]
#: Step numbers stay exact in float64 up to here.
MAX_STEPS = 2**53

# These keep one native call to some milliseconds, and its row numbers in the cache.
_PRODUCTS_PER_CALL = 1 << 26
_STEPS_PER_CALL = 1 << 15
# Preparing for integer products takes a pass or two over the rows, and saves time from here on.
_EPOCHS_FOR_BYTES = 3
# Beyond this, the product of a sum and a row can overflow.
_LARGEST_SUM = 1e150
# How far the blocks' mix of classes may differ from the whole's; 1 means one class per block.
_MOST_SEGREGATION = 0.25


@dataclass
class Problems:
    """Problems on the same rows: problem k has y = +1 for the class ``positives[k]``."""

    X: Matrix
    codes: NDArray[np.integer]
    positives: range
    lamda: float
    #: None when all are 1.
    weights: Floats | None = None
    #: The value of one more feature, whose term is the intercept. Zero for none.
    constant: float = 0.0


def positive_classes(n_classes: int) -> range:
    """Two classes make one problem; more make one each."""
    return range(1, 2) if n_classes == 2 else range(n_classes)


def one_vs_rest(
    X: Matrix,
    codes: NDArray[np.integer],
    n_classes: int,
    lamda: float,
    weights: Floats,
    constant: float,
) -> Problems:
    positives = positive_classes(n_classes)
    return Problems(
        X, codes, positives, float(lamda), None if (weights == 1).all() else weights, constant
    )


def typical_value(squares: float, count: float) -> float:
    """The root mean square of the values other than zero, or 1 if there are none.

    A constant feature of this size is learnt as fast as the others. One of size 1 would hardly
    move beside pixels up to 255, and would outweigh the small values of normalised text.
    """
    with np.errstate(invalid="ignore"):
        return float(np.sqrt(squares / count)) if squares else 1.0


def sum_values(X: Matrix, weights: Floats, workers: Workers) -> tuple[float, float]:
    """Weighted sums of the squares of the values, and of the number that are not zero."""
    rows, counts = native_rows(X), np.empty(X.shape[0])
    workers.map(lambda span: core().count_nonzeros(rows, span.start, counts[span]), row_spans(X))
    with np.errstate(over="ignore", invalid="ignore"):
        return (weights * squared_norms(X, workers)).sum(), (weights * counts).sum()


def draw_seed(random_state: Any) -> int:
    """One seed for a whole run. None takes it from the system, never from NumPy's global state."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    return int(random_generator(random_state).randint(2**63, dtype=np.int64))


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
        """Before the first step, turn to integer products if the data allow it and it saves time.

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
        length = min(_STEPS_PER_CALL, ceil(_PRODUCTS_PER_CALL / (size * self._row_length)))
        for start in range(iterate.steps, stop, length):
            checkpoint()
            visited = self.visits(start, min(start + length, stop))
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
    """The values that a step reads. The longest row counts, since ``indices`` may repeat it."""
    if not sparse.issparse(X):
        return X.shape[1]
    return max(1, X.nnz / X.shape[0], np.diff(X.indptr).max() / 16)


def measure_values(lamda: float, X: Matrix, weights: Floats) -> tuple[float, float]:
    """``sum_values`` for one block, while the values that would overflow can still be named."""
    squares, count = sum_values(X, weights, Workers(1))
    if not np.isfinite(squares):
        raise overflow_error(lamda, X)
    return squares, count


def run_epochs(
    blocks: LocalBlocks,
    problems_of: Callable[[Block], Problems],
    iterate: Iterate,
    epochs: int,
    seed: int,
    workers: Workers,
    advance: Callable[[float], None],
) -> Solver:
    """A block gets as many steps as it has rows. Returns the solver of the last one."""
    random = np.random.default_rng(seed)
    for _ in range(epochs):
        order = [blocks.spans[i] for i in random.permutation(len(blocks.spans))]
        for problems in blocks.map(problems_of, order):
            n_rows = problems.X.shape[0]
            solver = Solver(problems, iterate, random_visits(seed, n_rows), workers)
            solver.run_to(iterate.steps + n_rows, advance)
    return solver


def warn_if_sorted(totals: Floats) -> None:
    """``totals`` has the weight of each class (columns) in each block (rows)."""
    shares = totals / totals.sum()
    overall = shares.sum(axis=0)
    distance = np.abs(shares - shares.sum(axis=1, keepdims=True) * overall).sum() / 2
    if distance > _MOST_SEGREGATION * (1 - overall @ overall):
        warnings.warn(
            "The rows seem to be sorted by class. Streamed Pegasos draws from one block at a "
            "time, so the model leans to the classes of the last blocks. Shuffle the file, or use "
            "LinearSVC, which does not depend on the order.",
            stacklevel=5,
        )
