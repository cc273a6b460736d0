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

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import checkpoint, single_threaded_blas
from hingemix.svm._kernel.problem import DualProblem

# A factorisation of more variables would delay Ctrl-C.
_MOST_FREE_VARIABLES = 1500
_PASSES = 3


def newton_steps(part: DualProblem, gram: NDArray, slots: Indices) -> int:
    """Raise the objective by moving the free variables, which have these slots in ``gram``.

    Returns about as many SMO steps as would have taken the same time.
    """
    work = 0
    with single_threaded_blas():
        for _ in range(_PASSES):
            free = np.flatnonzero(part.is_free())
            if not 2 < len(free) <= _MOST_FREE_VARIABLES:
                break
            work += len(free) ** 2 // 8
            own = part.restricted_to(free)
            hessian = gram[np.ix_(slots[free], slots[free])] + np.diag(own.shift)
            # The ridge stands in for the curvature that rounding has lost.
            ridge = 4 * np.finfo(gram.dtype).eps * np.trace(hessian)
            try:
                goal = _follow_steps(own, linalg.cho_factor(hessian + ridge * np.eye(len(free))))
            except linalg.LinAlgError:
                break
            step = goal - own.beta
            fall = hessian @ step
            if not step @ (own.residual - fall / 2) > 0:
                break
            part.beta[free] = goal
            part.residual[free] -= fall
    return work


def _follow_steps(problem: DualProblem, factor: tuple) -> Floats:
    """Where the steps end. Each constraint that joins takes one rank from the inverse Hessian."""
    size, beta = len(problem), problem.beta.copy()
    in_first = np.arange(size) < problem.split
    groups = [group for group in (in_first, ~in_first) if group.any()]
    inverse, removed, rank = linalg.cho_solve(factor, np.eye(size)), np.empty((size, size)), 0
    direction, is_free = inverse @ problem.residual, np.ones(size, bool)
    normals = [group.astype(float) for group in groups]
    columns = [inverse @ normal for normal in normals]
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
        normals, columns = [np.eye(1, size, blocked)[0]], [inverse[blocked]]
    return beta
