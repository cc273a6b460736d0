"""Finds a feasible point's multipliers, and its kind by the second-order conditions.

With L = f + Σ λᵢGᵢ, a minimum has ∇L = 0 with λᵢ ≥ 0 on inequalities (Karush, Kuhn and Tucker).
The critical cone holds the feasible directions along which f is constant to first order. If ∇²L is
positive on all of it, the point is a strict local minimum. If ∇²L is negative somewhere on it,
the point is no minimum, provided that the active gradients are independent or constant.
A maximum of f is a minimum of −f.

Nocedal and Wright, "Numerical Optimization", 2nd edition, 2006, section 12.5.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

from hingemix.lagrange._numbers import (
    ROUNDING_ERROR,
    Point,
    Vector,
    dot,
    mp,
    null_space,
    rank,
    values,
)
from hingemix.lagrange._problem import Problem

_KINDS = {1: "minimum", -1: "maximum"}


@dataclass
class Classification:
    kind: str
    multipliers: Vector | None
    remark: str = ""


def classify(problem: Problem, point: Point, active: list[int]) -> Classification | None:
    """The kind of a point, or None if first derivatives show that it is no extremum."""
    local = _Derivatives(problem, point, active)
    independent = local.rank == len(active)
    qualified = independent or all(map(problem.is_linear, active))
    solutions = list(local.multipliers())
    # For minima (1) and maxima (-1): the multipliers of the right sign, and the curvatures' signs.
    tests = {
        sense: [(m, local.curvatures(m)) for m in solutions if local.has_sign(m, sense)]
        for sense in _KINDS
    }
    if not any(tests.values()):
        remark = "the constraints' gradients are dependent here, and no multipliers fit"
        return None if qualified else Classification("undetermined", None, remark)

    remark = (
        "" if independent else "the constraints' gradients are dependent: other multipliers fit"
    )
    proven = {sense: m for sense in _KINDS for m, signs in tests[sense] if signs <= {sense}}
    if len(proven) == 2:
        return Classification(
            "undetermined", proven[1], "no other point nearby meets the constraints"
        )
    if proven:
        sense, multipliers = proven.popitem()
        return Classification(_KINDS[sense], multipliers, remark)
    multipliers = (tests[1] or tests[-1])[0][0]
    if qualified and all(-sense in signs for sense in _KINDS for _, signs in tests[sense]):
        return Classification("saddle", multipliers, remark)
    return Classification("undetermined", multipliers, remark or "second derivatives do not decide")


class _Derivatives:
    """The derivatives of f and of the active constraints at one point."""

    def __init__(self, problem: Problem, point: Point, active: list[int]) -> None:
        self.width, self.n_constraints = len(point), len(problem.constraints)
        self.objective_gradient = values(problem.objective_gradient, point)
        self.constraint_gradients = {
            i: values(problem.constraint_gradients[i], point) for i in active
        }
        self.inequalities = [i for i in active if problem.relations[i] != "="]
        self.rank = rank(list(self.constraint_gradients.values()), self.width)
        self.hessians = [
            [values(row, point) for row in problem.hessians[i + 1]] for i in [-1, *active]
        ]

    def multipliers(self) -> Iterator[Vector]:
        """Each solution of ∇L = 0 that uses only a basis of the active gradients."""
        for chosen in combinations(self.constraint_gradients, self.rank):
            columns = [*(self.constraint_gradients[i] for i in chosen), self.objective_gradient]
            kernel = null_space([list(row) for row in zip(*columns, strict=True)], len(columns))
            if len(kernel) == 1 and kernel[0][-1]:
                weights = dict(zip(chosen, kernel[0][:-1], strict=True))
                yield [weights.get(i, 0) / kernel[0][-1] for i in range(self.n_constraints)]

    def has_sign(self, multipliers: Vector, sense: int) -> bool:
        return all(sense * multipliers[i] >= 0 for i in self.inequalities)

    def curvatures(self, multipliers: Vector) -> set[int]:
        """Signs that ∇²L takes on the critical cone, among them its least and its greatest.

        A quadratic form is extreme on a cone at an eigenvector of its restriction to some face.
        """
        weights = [1, *(multipliers[i] for i in self.constraint_gradients)]
        hessian = [
            [dot(weights, entries) for entries in zip(*rows, strict=True)]
            for rows in zip(*self.hessians, strict=True)
        ]
        weakly_active = [i for i in self.inequalities if not multipliers[i]]
        signs = set()
        for free in chain.from_iterable(
            combinations(weakly_active, n) for n in range(len(weakly_active) + 1)
        ):
            face = null_space(
                [g for i, g in self.constraint_gradients.items() if i not in free], self.width
            )
            for sign, direction in _principal_directions(hessian, face):
                slopes = [dot(self.constraint_gradients[i], direction) for i in free]
                if min(slopes, default=0) >= 0 or max(slopes) <= 0:
                    signs.add(sign)
        return signs


def _principal_directions(
    hessian: list[Vector], basis: Sequence[Vector]
) -> Iterator[tuple[int, Vector]]:
    """The sign of each eigenvalue of the form in this basis, and its direction in space."""
    if not basis:
        return
    images = [[dot(row, vector) for row in hessian] for vector in basis]
    restricted = mp.matrix([[dot(vector, image) for image in images] for vector in basis])
    eigenvalues, eigenvectors = mp.eigsy(restricted)
    floor = ROUNDING_ERROR * mp.norm(eigenvalues)
    for k, eigenvalue in enumerate(eigenvalues):
        weights = [w if abs(w) > ROUNDING_ERROR else 0 for w in eigenvectors.column(k)]
        direction = [dot(weights, entries) for entries in zip(*basis, strict=True)]
        yield (int(mp.sign(eigenvalue)) if abs(eigenvalue) > floor else 0), direction
