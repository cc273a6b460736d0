"""Newton's method on the free variables, for problems on which SMO is slow.

SMO needs about as many steps as the kernel's condition number, which unscaled features or a large
C make enormous. With the other variables held at their bounds, the best point is the solution of a
linear system. The step toward it stops at the first bound that it meets, fixes that variable and
goes on, until a step meets no bound. The result is kept only if it raises the objective.

Scheinberg, "An efficient implementation of an active set method for SVMs", JMLR 2006.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import checkpoint, single_threaded_blas
from hingemix.svm._kernel.problem import DualProblem

# A factorisation of more variables would delay Ctrl-C.
MOST_FREE_VARIABLES = 2000
_PASSES = 3
# One column of the inverse takes this many times longer alone than as a part of the whole inverse.
_COST_OF_LONE_COLUMN = 16


def newton_steps(part: DualProblem, gram: NDArray, slots: Indices) -> None:
    """Raise the objective by moving the free variables, which have these slots in ``gram``."""
    inverse = None
    with single_threaded_blas():
        for _ in range(_PASSES):
            free = np.flatnonzero(part.is_free())
            if not 2 < len(free) <= MOST_FREE_VARIABLES:
                break
            own = part.restricted_to(free)
            if inverse is None or len(inverse.hessian) > len(free):
                try:
                    inverse = _Inverse(gram, slots[free], own.shift)
                except linalg.LinAlgError:
                    break
            goal = _follow_steps(own, inverse)
            step = goal - own.beta
            fall = inverse.hessian @ step
            if not step @ (own.residual - fall / 2) > 0:
                break
            part.beta[free] = goal
            part.residual[free] -= fall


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
    in_first = np.arange(size) < problem.split
    groups = [group for group in (in_first, ~in_first) if group.any()]
    removed, rank = np.empty((size, size)), 0
    direction, is_free = inverse.times(problem.residual), np.ones(size, bool)
    normals = [group.astype(float) for group in groups]
    columns = [inverse.times(normal) for normal in normals]
    while rank + len(normals) < size:
        checkpoint()
        for normal, column in zip(normals, columns, strict=True):
            column = column - (removed[:rank] @ normal) @ removed[:rank]
            if not (pivot := column @ normal) > 0:
                return beta
            direction -= column * (direction @ normal / pivot)
            removed[rank], rank = column / np.sqrt(pivot), rank + 1
        # Rounding must not move a fixed variable, or change a group's sum.
        direction[~is_free] = 0
        for moving in (group & is_free for group in groups):
            direction[moving] -= direction[moving].sum() / max(1, moving.sum())
        bounds = np.where(direction > 0, problem.upper, problem.lower)
        reach = np.divide(bounds - beta, direction, out=np.full(size, np.inf), where=direction != 0)
        length = min(1.0, reach[blocked := reach.argmin()])
        beta = np.clip(beta + length * direction, problem.lower, problem.upper)
        if length == 1:
            break
        beta[blocked], is_free[blocked] = bounds[blocked], False
        direction *= 1 - length
        normals, columns = [np.eye(1, size, blocked)[0]], [inverse.column(int(blocked))]
    return beta
