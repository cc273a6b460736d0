"""Three ways to solve a Newton system, and the choice among them.

The matrix is the identity (with a zero for a free intercept) plus the objective's Hessian.
"""

from collections.abc import Callable

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.svm._linear import _work
from hingemix.svm._linear._cholesky import MAX_ORDER, factorise
from hingemix.svm._linear._objective import Objective, RowObjective
from hingemix.svm._linear._penalty import Penalty

_LEAST_PRODUCTS = 12
MAX_PRODUCTS = 500
_RESIDUAL_SHARE = 0.03


def solve_by_features(objective: Objective, penalty: Penalty, gradient: Floats) -> Floats:
    """Factorise the Hessian itself, for the centred rows, whose intercept is b + centre . w."""
    hessian, centre = objective.hessian(), objective.centre
    shift = penalty.strengths(len(hessian))
    if hessian[-1, -1] <= 0:
        shift[-1] = 1
    solution = factorise(hessian, shift)(gradient - gradient[-1] * centre)
    solution[-1] -= centre @ solution
    return solution


def solve_by_products(
    objective: Objective, penalty: Penalty, gradient: Floats, limit: int, stop: Callable[[], bool]
) -> tuple[Floats, int]:
    """Conjugate gradients with at most ``limit`` products with the Hessian, and how many it took.

    The preconditioner blends the diagonal with the identity, as in Hsia, Chiang and Lin,
    "Preconditioned conjugate gradient methods in truncated Newton frameworks" (2018).
    """
    strengths = penalty.strengths(len(gradient))
    scales = 1 / (1 + 0.01 * objective.hessian_diagonal())
    solution, residual = np.zeros(len(gradient)), gradient.copy()
    direction = scales * residual
    size = first_size = residual @ direction
    for count in range(1, limit + 1):
        image = objective.hessian_product(direction) + strengths * direction
        curvature = direction @ image
        if not curvature > 0:
            return solution + direction, count
        solution += size / curvature * direction
        residual -= size / curvature * image
        scaled = scales * residual
        previous, size = size, residual @ scaled
        if size <= _RESIDUAL_SHARE**2 * first_size or stop():
            return solution, count
        direction = scaled + size / previous * direction
    return solution, limit


class RowSystem:
    """Solves through the inner products of the curved rows, by the Woodbury identity."""

    def __init__(self, objective: RowObjective, penalty: Penalty) -> None:
        self.objective, self.penalty = objective, penalty
        self._rows, self._products = np.empty(0, dtype=np.int64), np.empty((0, 0))

    def count_known(self) -> int:
        return int(np.count_nonzero(self.objective.curved[self._rows]))

    def _update(self) -> None:
        """Keep the products of the rows that are still curved, and append the others."""
        objective = self.objective
        kept = np.flatnonzero(objective.curved[self._rows])
        is_new = objective.curved.copy()
        is_new[self._rows] = False
        self._rows = np.concatenate([self._rows[kept], np.flatnonzero(is_new)])
        products, count = np.zeros((len(self._rows),) * 2), len(kept)
        products[:count, :count] = self._products.take(kept, axis=0).take(kept, axis=1)
        if count < len(products):
            every = objective.design.take(self._rows)
            new = every.take(slice(count, None)) if count else every
            products[:, count:] = new.inner_products(every, objective.centre).T
            if not self.penalty.free_intercept:
                products[:, count:] += every.constant**2
        self._products = products

    def solve(self, gradient: Floats) -> Floats:
        self._update()
        if not len(self._rows):
            return gradient
        loss, centre = self.objective.loss, self.objective.centre
        design = self.objective.design.take(self._rows)
        inverse = factorise(self._products, loss.softness / loss.costs[self._rows])
        if not self.penalty.free_intercept:
            return gradient - design.combine(inverse(design.dot(gradient)))

        # The intercept has no identity to hide behind, so it is eliminated by itself.
        centred = gradient - gradient[-1] * centre
        centred[-1] = 0
        for_gradient = inverse(design.dot(centred) - centre @ centred)
        for_ones = inverse(np.ones(len(design)))
        intercept = (gradient[-1] - for_gradient.sum()) / for_ones.sum()
        solution = gradient - design.combine(for_gradient + intercept * for_ones)
        solution[-1] = intercept - centre[:-1] @ solution[:-1]
        return solution


class Systems:
    """Uses conjugate gradients for as long as they cost less than the cheaper factorisation."""

    def __init__(self, objective: RowObjective, penalty: Penalty, stop: Callable[[], bool]) -> None:
        self.objective, self.penalty, self.stop = objective, penalty, stop
        self._by_rows = RowSystem(objective, penalty)
        self._products_needed = _LEAST_PRODUCTS

    def solve(self, gradient: Floats) -> Floats:
        objective, design = self.objective, self.objective.design
        if len(gradient) <= 64:
            return solve_by_features(objective, self.penalty, gradient)
        count = int(np.count_nonzero(objective.curved))
        # Later steps reuse most of a matrix, so only a part of its cost falls on this one.
        by_features = _work.factorisation(len(gradient))
        by_features += _work.gram(design, objective.count_hessian_updates()) / 4
        by_rows = _work.factorisation(count) + 20 * count**2
        by_rows += _work.inner_products(design, count * (count - self._by_rows.count_known())) / 4
        affordable = min(by_features, by_rows) / _work.hessian_product(design, count)
        if affordable > self._products_needed:
            limit = int(min(affordable, MAX_PRODUCTS))
            solution, used = solve_by_products(objective, self.penalty, gradient, limit, self.stop)
            if used < limit or min(count, len(gradient)) > MAX_ORDER:
                return solution
            self._products_needed = 2 * limit
        if by_rows < by_features:
            return self._by_rows.solve(gradient)
        return solve_by_features(objective, self.penalty, gradient)
