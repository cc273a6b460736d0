"""Solves systems whose matrix is positive definite, or would be but for rounding."""

from collections.abc import Callable

import numpy as np

from hingemix._compute.native import core
from hingemix._compute.rows import Floats
from hingemix._compute.threads import checkpoint

#: The largest matrix to factorise: 128 MB, and about half a second.
MAX_ORDER = 4096
_COLUMNS_PER_CALL = 256


def factorise(matrix: Floats, shift: Floats) -> Callable[[Floats], Floats]:
    """The inverse of ``matrix + diag(shift)`` as a function. Only the upper triangle is read."""
    factor = core().LinearCholesky(len(matrix))
    for done in range(0, len(matrix), _COLUMNS_PER_CALL):
        checkpoint()
        factor.factorise(matrix, shift, done + _COLUMNS_PER_CALL)

    def solve(right: Floats) -> Floats:
        solution = np.array(right, dtype=np.float64)
        factor.solve(solution)
        return solution

    return solve
