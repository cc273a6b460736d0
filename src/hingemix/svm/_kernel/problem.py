"""The dual problem that every kernel machine is written as:

    maximise    targetᵀβ − ½ βᵀ(K + diag(shift))β
    subject to  lower ≤ β ≤ upper, and a fixed sum of β in each of one or two groups.

β is the textbook's α with its sign, so the model is f(x) = Σ βᵢ K(xᵢ, x) + b. The gradient,
target − (K + diag(shift))β, is called the residual. At the optimum each group has a level that no
variable with room to rise exceeds, and that none with room to fall is under. The KKT violation is
how far those two sets overlap, and the level gives the intercept.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hingemix._compute.kernel_views import KernelView
from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix.svm._certificate import relative_gap

_EPSILON = float(np.finfo(np.float64).eps)


class Survey(NamedTuple):
    """Where a point stands."""

    violation: float
    primal: float
    dual: float
    beta_squared: float
    levels: list[float]

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)


class DualProblem:
    """A problem and a feasible point of it. Variables from ``split`` on are the second group."""

    def __init__(self, table: Floats, split: int, totals: tuple[float, ...] = ()) -> None:
        self.table, self.split, self.totals = table, split, totals
        self.target, self.lower, self.upper, self.shift, self.beta, self.residual = table
        #: The size of the kernel's diagonal, for the variables that have been optimised.
        self.diagonal = np.zeros(table.shape[1])
        # The sum of each variable's squared moves since the residuals were computed afresh.
        self._travel = np.zeros(table.shape[1])

    @classmethod
    def at_zero(
        cls,
        target: ArrayLike,
        lower: ArrayLike,
        upper: Floats,
        *,
        shift: ArrayLike = 0.0,
        totals: tuple[float, ...] = (0.0,),
        split: int | None = None,
    ) -> "DualProblem":
        """The problem at β = 0, which ``start_from`` then makes feasible."""
        table = np.empty((6, len(upper)))
        for line, values in enumerate((target, lower, upper, shift, 0.0, target)):
            table[line] = values
        return cls(table, len(upper) if split is None else split, totals)

    def __len__(self) -> int:
        return self.table.shape[1]

    def survey(self) -> Survey:
        return Survey(*core().survey_dual(self.table, self.split))

    def worst_violators(self, count: int) -> Indices:
        """Up to ``count`` variables, half keenest to rise and half to fall, in each group."""
        found = np.empty(count, np.int64)
        return found[: core().worst_violators(self.table, self.split, found)]

    def is_free(self) -> NDArray[np.bool_]:
        return (self.lower < self.beta) & (self.beta < self.upper)

    def unsettled(self, slack: float = 0.0) -> Indices:
        """The variables that are free, or at a bound and within ``slack`` of a violating pair."""
        found = np.empty(len(self), np.int64)
        return found[: core().unsettled_variables(self.table, self.split, slack, found)]

    def restricted_to(self, variables: Indices) -> "DualProblem":
        """The problem in some variables, given in order, while the others stay where they are."""
        split = int(np.searchsorted(variables, self.split))
        return DualProblem(self.table.take(variables, axis=1), split)

    def move(self, variables: Indices, values: Floats, view: KernelView) -> int:
        """Give variables new values and update every residual. Returns how many changed."""
        fall = self.beta[variables] - values
        changed = fall.nonzero()[0]
        variables, fall = variables[changed], fall[changed]
        self.beta[variables] = values[changed]
        self._travel[variables] += fall * fall
        self.residual[variables] += self.shift[variables] * fall
        view.add_products(variables, fall, self.residual)
        return len(changed)

    def outputs(self) -> Floats:
        """Kβ: the model's value at each variable's row, less the intercept."""
        return self.target - self.residual - self.shift * self.beta

    def float64_noise(self) -> float:
        """About the largest rounding error that float64 leaves in a residual."""
        products = self.diagonal.max() ** 0.5 * (self.beta * self.diagonal * self.beta).sum() ** 0.5
        return float(_EPSILON * (products + np.abs(self.target).max()))

    def float64_drift(self) -> float:
        """The rounding left by past moves, which may have been far larger than β is now."""
        return float(_EPSILON * (self.diagonal.max() * (self._travel * self.diagonal).sum()) ** 0.5)

    def start_from(self, guess: Floats | None, view: KernelView) -> None:
        """Move to a feasible point near ``guess``, or near zero."""
        if guess is None and not any(self.totals):
            return
        beta = np.zeros(len(self)) if guess is None else np.clip(guess, self.lower, self.upper)
        # A variable left within rounding of its bound would pass for a free one.
        for bounds in (self.lower, self.upper):
            np.copyto(beta, bounds, where=np.abs(beta - bounds) <= 1e-11 * np.abs(beta))
        for group, total in zip(
            (slice(self.split), slice(self.split, None)), self.totals, strict=False
        ):
            _restore_total(beta[group], self.lower[group], self.upper[group], total)
        self.move(np.arange(len(self)), beta, view)

    def recompute(self, view: KernelView) -> None:
        """Take the residuals afresh from the view, dropping the rounding that they carry."""
        beta = self.beta.copy()
        self.beta[:], self.residual[:], self._travel[:] = 0.0, self.target, 0.0
        self.move(np.arange(len(self)), beta, view)


def _restore_total(beta: Floats, lower: Floats, upper: Floats, total: float) -> None:
    """Fix the sum in place: first by returning variables to zero, then by filling others."""
    sign = np.sign(total - beta.sum())
    bounds = upper if sign > 0 else lower
    for goal in (np.where(sign * beta < 0, 0.0, beta), bounds):
        need = sign * (total - beta.sum())
        if need <= 1e-14 * (abs(total) + np.abs(beta).sum()):
            return
        room = np.minimum(sign * (goal - beta), 2 * need)
        # Free variables go first, since the others are more likely to stay at their bounds.
        order = np.argsort((beta == lower) | (beta == upper), kind="stable")
        n_whole = np.searchsorted(np.cumsum(room[order]), need * (1 + 1e-14), side="right")
        whole, partial = order[:n_whole], order[n_whole : n_whole + 1]
        beta[whole] = goal[whole]
        if (rest := need - room[whole].sum()) > 1e-14 * need:
            beta[partial] += sign * rest
