"""Newton's method on the free variables, for problems on which SMO is slow.

SMO needs about as many steps as the kernel's condition number, which unscaled features or a large
C make enormous. With the other variables held at their bounds, the best point is the solution of a
linear system. The step toward it stops at the first bound that it meets, fixes that variable and
goes on, until a step meets no bound. The result is kept only if it raises the objective.

That takes cubic time. But under a kernel of low rank, the steps fix all but about as many variables
as the rank, in any set of them. So many free variables are first thinned out, a sample at a time.

Scheinberg, "An efficient implementation of an active set method for SVMs", JMLR 2006.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import checkpoint, single_threaded_blas
from hingemix.svm._kernel.problem import DualProblem

# Samples of this size are taken while each fixes this share, and more than so many are free.
_SAMPLE_SIZE, _LEAST_SHARE_FIXED, _MOST_WITHOUT_SAMPLES = 192, 1 / 3, 288
# One column of the inverse takes this many times longer alone than as a part of the whole inverse.
_COST_OF_LONE_COLUMN = 16


class Newton(NamedTuple):
    """Newton's method on a problem whose variables have these slots in its kernel matrix."""

    problem: DualProblem
    gram: NDArray
    slots: Indices
    #: Gives the variables in some slots new values, and updates the residuals.
    move: Callable[[Indices, Floats], None]

    def thin_out(self) -> Indices:
        """Work on samples while that takes many variables to a bound. Returns the free ones."""
        free = np.flatnonzero(self.problem.is_free())
        # A shift gives the Hessian full rank.
        while len(free) > _MOST_WITHOUT_SAMPLES and not self.problem.has_shift:
            self.improve(free[np.linspace(0, len(free) - 1, _SAMPLE_SIZE).astype(int)], n_passes=1)
            n_before, free = len(free), np.flatnonzero(self.problem.is_free())
            if n_before - len(free) < _LEAST_SHARE_FIXED * _SAMPLE_SIZE:
                break
        return free

    def improve(self, free: Indices, n_passes: int = 3) -> None:
        """Raise the objective by moving these free variables."""
        inverse = None
        with single_threaded_blas(), suppress(linalg.LinAlgError):
            for _ in range(n_passes):
                if len(free) <= 2:
                    break
                own = self.problem.restricted_to(free)
                if inverse is None or len(inverse.hessian) > len(free):
                    inverse = _Inverse(self.gram, self.slots[free], own.shift)
                goal = _follow_steps(own, inverse)
                step = goal - own.beta
                if not step @ (own.residual - inverse.hessian @ step / 2) > 0:
                    break
                self.move(self.slots[free], goal)
                free = free[self.problem.is_free()[free]]


class _Inverse:
    """The inverse of the free variables' Hessian, as its Cholesky factor."""

    def __init__(self, gram: NDArray, slots: Indices, shift: Floats) -> None:
        size = len(slots)
        values = np.empty((size, size), gram.dtype)
        core().gather_stored(gram, slots, slots, values, np.arange(size), 0)
        self.hessian = values.astype(np.float64, copy=False)
        diagonal = self.hessian.reshape(-1)[:: size + 1]
        exact = diagonal + shift
        # The ridge stands in for the curvature that rounding has lost. Errors that are independent
        # need only the smaller one.
        largest_ridge = 4 * np.finfo(gram.dtype).eps * exact.sum()
        diagonal[:] = exact + largest_ridge / size**0.5
        try:
            lower = np.linalg.cholesky(self.hessian)
        except linalg.LinAlgError:
            diagonal[:] = exact + largest_ridge
            lower = np.linalg.cholesky(self.hessian)
        diagonal[:] = exact
        self._upper, self._whole, self._n_columns = lower.T, np.empty(0), 0

    def times(self, vector: Floats) -> Floats:
        return linalg.cho_solve((self._upper, False), vector, check_finite=False)

    def column(self, index: int) -> Floats:
        size, self._n_columns = len(self.hessian), self._n_columns + 1
        if self._n_columns * _COST_OF_LONE_COLUMN < size:
            return self.times(np.eye(1, size, index)[0])
        if not len(self._whole):
            self._whole = linalg.lapack.dpotri(self._upper)[0]
        return np.concatenate([self._whole[:index, index], self._whole[index, index:]])


def _follow_steps(problem: DualProblem, inverse: _Inverse) -> Floats:
    """Where the steps end. Each constraint that joins takes one rank from the inverse Hessian."""
    size, beta = len(problem), problem.beta.copy()
    groups = [slice(a, b) for a, b in pairwise((0, problem.split, size)) if a < b]
    removed, direction = np.empty((size, size)), inverse.times(problem.residual)
    is_free, reach = np.ones(size), np.empty(size)

    def hold(variables: slice, column: Floats, rank: int) -> bool:
        """Keep the sum of these variables. ``column`` is the inverse times its normal."""
        column = column - removed[:rank, variables].sum(axis=1) @ removed[:rank]
        if not (pivot := column[variables].sum()) > 0:
            return False
        direction[:] -= column * (direction[variables].sum() / pivot)
        removed[rank] = column / math.sqrt(pivot)
        return True

    for rank, group in enumerate(groups):
        normal = np.zeros(size)
        normal[group] = 1
        if not hold(group, inverse.times(normal), rank):
            return beta
    for rank in range(len(groups), size):
        checkpoint()
        # Rounding must not move a fixed variable, or change a group's sum.
        direction *= is_free
        for group in groups:
            moving = is_free[group]
            direction[group] -= moving * (direction[group].sum() / max(1, moving.sum()))
        bounds = np.where(direction > 0, problem.upper, problem.lower)
        reach.fill(np.inf)
        np.divide(bounds - beta, direction, out=reach, where=direction != 0)
        length = min(1.0, reach[blocked := int(reach.argmin())])
        beta += length * direction
        np.minimum(np.maximum(beta, problem.lower, out=beta), problem.upper, out=beta)
        if length == 1:
            break
        beta[blocked], is_free[blocked] = bounds[blocked], 0
        direction *= 1 - length
        if not hold(slice(blocked, blocked + 1), inverse.column(blocked), rank):
            break
    return beta
