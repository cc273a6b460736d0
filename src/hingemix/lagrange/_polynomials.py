"""The real solutions of polynomial equations, by Gröbner bases in exact arithmetic.

Equations that factor are split into cases. A case with finitely many complex solutions gives a
polynomial in each variable alone, whose real roots are isolated exactly. Any other case is a
family: a curve or surface, which may have few real points or none. The point of each connected
piece that is nearest to a fixed centre solves a smaller system, and represents that piece. Each
split adds an equation, so the process ends.

Cox, Little and O'Shea, "Ideals, Varieties, and Algorithms", chapters 2, 5 and 9.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import Any, TypeAlias

import sympy
from sympy.polys.groebnertools import groebner
from sympy.polys.matrices import DomainMatrix

from hingemix.lagrange._numbers import ROUNDING_ERROR, Number, Point, evaluate, mp, total

#: An element of a SymPy ``ring`` over the rationals, or over the rational functions of π.
Polynomial: TypeAlias = Any


@dataclass
class Family:
    equations: list[Polynomial]
    dimension: int
    #: False if its real points are known to be finite in number.
    extended: bool


@dataclass
class Solutions:
    """``points`` has the isolated solutions, and some point of each piece of each family."""

    points: list[Point] = field(default_factory=list)
    families: list[Family] = field(default_factory=list)
    complete: bool = True


def real_solutions(equations: list[Polynomial], nonzero: set[Polynomial], ring: Any) -> Solutions:
    """Solve ``equations`` = 0. Cases in which one of ``nonzero`` vanishes may be left out."""
    solutions = Solutions()
    for basis, n_equations in _cases(equations, nonzero, ring):
        dimension = _dimension(basis, ring)
        if dimension == 0:
            solutions.points += _finite_solutions(basis, ring)
            continue
        samples = _sample(basis, dimension, nonzero, ring)
        solutions.points += samples.points
        solutions.families += samples.families
        # With more equations than that, a family may hide smaller parts that sampling misses.
        unmixed = min(n_equations, len(basis)) == ring.ngens - dimension
        solutions.complete &= samples.complete and unmixed
    return solutions


def has_finitely_many(equations: list[Polynomial], ring: Any) -> bool:
    """Whether the complex solutions are finite in number."""
    return _dimension(_basis(equations, ring), ring) <= 0


def factors(polynomial: Polynomial) -> list[Polynomial]:
    """The distinct irreducible factors, each with leading coefficient 1."""
    if polynomial.is_ground:
        return []
    if polynomial.is_linear:
        return [polynomial.monic()]
    return [factor.monic() for factor, _ in polynomial.factor_list()[1]]


def generic_rank(rows: list[list[Polynomial]], ring: Any) -> int:
    """The rank that the matrix has almost everywhere."""
    return len(_matrix(rows, ring).rref_den(method="FF")[2]) if rows else 0


def minors(rows: list[list[Polynomial]], size: int, ring: Any) -> list[Polynomial]:
    """Determinants that all vanish exactly where the rank is less than ``size``."""
    matrix = _matrix(rows, ring)
    determinants = (
        matrix.extract(list(some_rows), list(columns)).det()
        for some_rows in combinations(range(len(rows)), size)
        for columns in combinations(range(len(rows[0])), size)
    )
    return list(dict.fromkeys(each.monic() for each in determinants if each))


def _matrix(rows: list[list[Polynomial]], ring: Any) -> DomainMatrix:
    return DomainMatrix(rows, (len(rows), len(rows[0])), ring.to_domain())


def _basis(equations: list[Polynomial], ring: Any) -> list[Polynomial]:
    return groebner([equation for equation in equations if equation], ring)


def _dimension(basis: list[Polynomial], ring: Any) -> int:
    """The size of the largest set of variables that contains no leading monomial; -1 if none."""
    leading = [{i for i, power in enumerate(each.LM) if power} for each in basis]
    for size in range(ring.ngens, -1, -1):
        for chosen in combinations(range(ring.ngens), size):
            if not any(variables.issubset(chosen) for variables in leading):
                return size
    return -1


def _cases(
    equations: list[Polynomial], nonzero: set[Polynomial], ring: Any
) -> Iterator[tuple[list[Polynomial], int]]:
    """Gröbner bases that together have all the solutions, each with its number of equations."""
    pending, seen = [equations], set()
    while pending:
        system = pending.pop()
        basis = _basis(system, ring)
        if frozenset(basis) in seen or not all(each.rem(basis) for each in [ring.one, *nonzero]):
            continue
        seen.add(frozenset(basis))
        for polynomial in [*system, *basis]:
            parts = factors(polynomial)
            if parts and all(part.rem(basis) for part in parts):
                pending += [[*basis, part] for part in parts if part not in nonzero]
                break
        else:
            yield basis, len(system)


def _sample(
    basis: list[Polynomial], dimension: int, nonzero: set[Polynomial], ring: Any
) -> Solutions:
    """Points of a family: where the distance to a centre is stationary, and some between."""
    jacobian = [[each.diff(x) for x in ring.gens] for each in basis]
    # The simplest centre gives the most readable points, but may be equally far from many.
    for scale in range(4):
        centre = [scale * (i + 1) ** (scale - 1) if scale else 0 for i in range(ring.ngens)]
        offset = [x - c for x, c in zip(ring.gens, centre, strict=True)]
        nearest = basis + minors([*jacobian, offset], ring.ngens - dimension + 1, ring)
        if _dimension(_basis(nearest, ring), ring) < dimension:
            break
    else:
        return Solutions(complete=False)

    samples = real_solutions(nearest, nonzero, ring)
    family = Family(basis, dimension, extended=False)
    samples.families.append(family)
    # A piece that is more than a point crosses a sphere between two stationary distances.
    distance = sum((each**2 for each in offset), ring.zero)
    levels = sorted(evaluate(distance.as_expr(), point) for point in samples.points)
    for low, high in pairwise([*levels, 2 * levels[-1] + 2] if levels else []):
        if total([high, -low]):
            crossing = [*basis, distance - _simple_between(low, high)]
            found = real_solutions(crossing, nonzero, ring)
            family.extended |= bool(found.points)
            samples.points += found.points
            samples.complete &= found.complete
    return samples


def _simple_between(low: Number, high: Number) -> sympy.Rational:
    denominator = 2 ** max(0, int(mp.ceil(mp.log(2 / (high - low), 2))))
    return sympy.Rational(int(mp.nint((low + high) / 2 * denominator)), denominator)


def _finite_solutions(basis: list[Polynomial], ring: Any) -> list[Point]:
    """Combine each variable's possible values, and keep what solves the equations."""
    equations = [
        [(powers, evaluate(ring.domain.to_sympy(c), {})) for powers, c in each.terms()]
        for each in basis
    ]
    last_variable = [max(i for i, n in enumerate(each.degrees()) if n) for each in basis]
    partial: list[list[Number]] = [[]]
    for position in range(ring.ngens):
        roots = _real_roots(_eliminant(basis, ring.gens[position]), position)
        due = [each for each, i in zip(equations, last_variable, strict=True) if i == position]
        extended = ([*known, root] for known in partial for root in roots)
        partial = [point for point in extended if all(_vanishes(each, point) for each in due)]
        if not partial:
            break
    return [dict(zip(ring.symbols, point, strict=True)) for point in partial]


def _vanishes(terms: list[tuple[Sequence[int], Number]], point: list[Number]) -> bool:
    return not total(
        coefficient * mp.fprod(x**n for x, n in zip(point, powers, strict=False) if n)
        for powers, coefficient in terms
    )


def _eliminant(basis: list[Polynomial], x: Polynomial) -> Polynomial:
    """The first linear relation among the remainders of 1, x, x², …"""
    echelon: dict[tuple[int, ...], tuple[Polynomial, Polynomial]] = {}
    remainder = power = x.ring.one
    while True:
        rest, relation = remainder, power
        while rest and rest.LM in echelon:
            row, source = echelon[rest.LM]
            rest, relation = rest - row * rest.LC, relation - source * rest.LC
        if not rest:
            return relation
        echelon[rest.LM] = rest.monic(), relation.quo_ground(rest.LC)
        remainder, power = (remainder * x).rem(basis), power * x


def _real_roots(polynomial: Polynomial, position: int) -> list[Number]:
    roots = []
    for factor in factors(polynomial):
        # The roots of an irreducible factor are simple, so rounding π does not remove them.
        rounded = factor.as_expr().xreplace({sympy.pi: sympy.Rational(str(+mp.pi))})
        exact = sympy.Poly(rounded, factor.ring.symbols[position]).clear_denoms(convert=True)[1]
        coefficients = [int(c) for c in exact.all_coeffs()]
        if len(coefficients) == 2:
            roots.append(mp.mpf(-coefficients[1]) / coefficients[0])
        else:
            roots += [_refine(coefficients, *ends) for ends in exact.intervals(sqf=True, fast=True)]
    return roots


def _refine(coefficients: list[int], start: sympy.Rational, stop: sympy.Rational) -> Number:
    """The one root in an interval, by Newton's method where it stays inside, else by halving."""
    with mp.workdps(2 * mp.dps):
        low, high = evaluate(start, {}), evaluate(stop, {})
        rising = mp.polyval(coefficients, low) < 0
        x = (low + high) / 2
        while high - low > ROUNDING_ERROR**2 * abs(x):
            height, slope = mp.polyval(coefficients, x, derivative=True)
            if abs(height) <= ROUNDING_ERROR**2 * abs(x * slope):
                break
            low, high = (x, high) if (height < 0) == rising else (low, x)
            inside = slope and low < x - height / slope < high
            x = x - height / slope if inside else (low + high) / 2
    return +x
