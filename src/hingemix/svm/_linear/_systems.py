"""Three ways to solve a Newton system, and the choice among them.

The matrix is the identity (with a zero for a free intercept) plus the objective's Hessian.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from hingemix._compute.rows import Floats
from hingemix.svm._linear._objective import Objective, RowObjective
from hingemix.svm._linear._penalty import Penalty

#: The largest matrix to factorise: 128 MB, and a fraction of a second.
MAX_ORDER = 4096
# Work is counted in dense values read by a product with a vector. In the same time the BLAS does
# this many multiplications, and a call from Python costs this many values.
_BLAS_SPEED = 4
_CALL_WORK = 3e5
_MAX_PRODUCTS = 500
_RESIDUAL_SHARE = 0.03


def solve_positive(matrix: Floats, right: Floats) -> Floats:
    """Solve by the lower triangle, which is overwritten, damping it if rounding spoilt it."""
    diagonal = matrix.diagonal().copy()
    for damping in (0, 1e-13, 1e-10, 1e-7, 1e-4, 1e-1):
        if damping:
            np.fill_diagonal(matrix, np.abs(diagonal) * (1 + damping) + damping * diagonal.mean())
        factor, failed = dpotrf(matrix.T, lower=False, clean=False)
        if not failed:
            return dpotrs(factor, right, lower=False)[0]
    return (right.T / np.maximum(np.abs(diagonal), 1)).T


def solve_by_features(objective: Objective, penalty: Penalty, gradient: Floats) -> Floats:
    """Factorise the Hessian itself, for the centred rows, whose intercept is b + centre . w."""
    matrix, centre = objective.hessian(), objective.centre
    diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
    diagonal += penalty.strengths(len(matrix))
    if diagonal[-1] <= 0:
        diagonal[-1] = 1
    solution = solve_positive(matrix, gradient - gradient[-1] * centre)
    solution[-1] -= centre @ solution
    return solution


def solve_by_products(
    objective: Objective, penalty: Penalty, gradient: Floats, limit: int, stop: Callable[[], bool]
) -> tuple[Floats, bool]:
    """Conjugate gradients, and whether ``limit`` products with the Hessian were enough.

    The preconditioner blends the diagonal with the identity, as in Hsia, Chiang and Lin,
    "Preconditioned conjugate gradient methods in truncated Newton frameworks" (2018).
    """
    strengths = penalty.strengths(len(gradient))
    scales = 1 / (1 + 0.01 * objective.hessian_diagonal())
    solution, residual = np.zeros(len(gradient)), gradient.copy()
    direction = scales * residual
    size = first_size = residual @ direction
    for _ in range(limit):
        image = objective.hessian_product(direction) + strengths * direction
        curvature = direction @ image
        if not curvature > 0:
            return solution + direction, True
        solution += size / curvature * direction
        residual -= size / curvature * image
        scaled = scales * residual
        previous, size = size, residual @ scaled
        if size <= _RESIDUAL_SHARE**2 * first_size or stop():
            return solution, True
        direction = scaled + size / previous * direction
    return solution, False


class RowSystem:
    """Solves through the inner products of the curved rows, by the Woodbury identity."""

    def __init__(self, objective: RowObjective, penalty: Penalty) -> None:
        self.objective, self.penalty = objective, penalty
        self._rows, self._products = np.empty(0, dtype=np.int64), np.empty((0, 0))

    def _update(self) -> None:
        """Keep the products of the rows that are still curved, and append the others."""
        objective = self.objective
        kept = np.flatnonzero(objective.curved[self._rows])
        is_new = objective.curved.copy()
        is_new[self._rows] = False
        self._rows = np.concatenate([self._rows[kept], np.flatnonzero(is_new)])
        products, count = np.empty((len(self._rows),) * 2), len(kept)
        products[:count, :count] = self._products.take(kept, axis=0).take(kept, axis=1)
        if count < len(products):
            every = objective.design.take(self._rows)
            new = every.take(slice(count, None)) if count else every
            products[count:] = new.inner_products(every, objective.centre)
            products[:count, count:] = products[count:, :count].T
        self._products = products

    def solve(self, gradient: Floats) -> Floats:
        self._update()
        if not len(self._rows):
            return gradient
        loss, centre = self.objective.loss, self.objective.centre
        design, free = self.objective.design.take(self._rows), self.penalty.free_intercept
        matrix = self._products + (0 if free else design.constant**2)
        matrix.reshape(-1)[:: len(matrix) + 1] += loss.softness / loss.costs[self._rows]
        if not free:
            return gradient - design.combine(solve_positive(matrix, design.dot(gradient)))

        centred = gradient - gradient[-1] * centre
        centred[-1] = 0
        right = np.stack([design.dot(centred) - centre @ centred, np.ones(len(design))], axis=1)
        for_gradient, for_ones = solve_positive(matrix, right).T
        intercept = (gradient[-1] - for_gradient.sum()) / for_ones.sum()
        solution = gradient - design.combine(for_gradient + intercept * for_ones)
        solution[-1] = 0
        solution[-1] = intercept - centre @ solution
        return solution


def product_work(objective_rows: float, row_length: float, is_sparse: bool, size: int) -> float:
    """The cost of one step of conjugate gradients."""
    return 2 * objective_rows * row_length * (6 if is_sparse else 1) + 30 * size + _CALL_WORK


def factor_work(order: float) -> float:
    return (
        order**3 / 6 / _BLAS_SPEED * 2 + 20 * order**2 + _CALL_WORK
        if order <= MAX_ORDER
        else np.inf
    )


class Systems:
    """Tries conjugate gradients while they cost less than a factorisation, then factorises."""

    def __init__(self, objective: RowObjective, penalty: Penalty, stop: Callable[[], bool]) -> None:
        self.objective, self.penalty, self.stop = objective, penalty, stop
        self._by_rows = RowSystem(objective, penalty)
        self._products_needed = 12

    def solve(self, gradient: Floats) -> Floats:
        objective, design = self.objective, self.objective.design
        count, size = int(np.count_nonzero(objective.curved)), len(gradient)
        per_product = product_work(count, design.row_length, design.is_sparse, size)
        affordable = factor_work(min(count, size)) / per_product
        if affordable > self._products_needed:
            limit = int(min(affordable, _MAX_PRODUCTS))
            solution, solved = solve_by_products(
                objective, self.penalty, gradient, limit, self.stop
            )
            if solved or affordable == np.inf:
                return solution
            self._products_needed = 2 * limit
        if (count < 0.8 * size and size > 64) or size > MAX_ORDER:
            return self._by_rows.solve(gradient)
        return solve_by_features(objective, self.penalty, gradient)
