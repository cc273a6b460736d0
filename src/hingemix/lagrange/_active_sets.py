"""Finds the stationary points of f under constraints Gᵢ = 0 and Gᵢ ≤ 0, by Lagrange's method.

For each set A of constraints that could be active together, a stationary point solves

    Gᵢ = 0 for i in A,    ∇f + Σ λᵢ∇Gᵢ = 0.

The second equation says that adding ∇f to the constraints' gradients does not raise their rank.
Written with determinants, that needs no multipliers. It also holds where the gradients are
dependent and an extremum may have no multipliers at all (the conditions of Fritz John).

`Equations` makes these polynomial. Denominators are cleared, and each root or function is replaced
by an auxiliary variable; that of a root gets its own equation. Factors that cannot vanish, such as
exp(x), are dropped. `_polynomials` solves the result exactly, and equations that still hold a
function go to `_newton`. `Analysis` keeps the feasible solutions, and `_second_order` classifies
them. The work ends when every active set has been tried.

Nocedal and Wright, "Numerical Optimization", 2nd edition, 2006, chapter 12.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Any

import sympy

from hingemix.lagrange._newton import has_neighbours, search
from hingemix.lagrange._numbers import Point, closed_form, rank, same_point, total, values
from hingemix.lagrange._polynomials import (
    Polynomial,
    Solutions,
    factors,
    generic_rank,
    has_finitely_many,
    minors,
    real_solutions,
)
from hingemix.lagrange._problem import Problem
from hingemix.lagrange._second_order import Classification, classify

# Higher roots make polynomials of a degree that exact methods do not finish.
_MAX_ROOT = 6


@dataclass
class Candidate:
    """A feasible point; its classification is None if it is not stationary."""

    point: Point
    active: list[int]
    classification: Classification | None
    on_family: bool = False


@dataclass
class _Family:
    equations: list[sympy.Expr]
    dimension: int
    active: list[int]
    system: list[sympy.Expr]


class Analysis:
    """The stationary points of a problem, and ``caveats`` that say what the list may lack."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.candidates: list[Candidate] = []
        self.caveats: list[str] = []
        self._equations = Equations(problem)
        self._families: list[_Family] = []
        self._unsolved: list[list[sympy.Expr]] = []
        for active, system in self._equations.systems():
            self._solve(active, system)
        for family in sorted(self._families, key=lambda family: -family.dimension):
            self._report_family(family)
        if self._unsolved:
            self._search_unsolved()

    @property
    def points(self) -> list[Candidate]:
        return [each for each in self.candidates if each.classification and not each.on_family]

    def _solve(self, active: list[int], system: list[Polynomial]) -> None:
        equations = list(map(self._equations.expression, system))
        solutions = self._equations.solve(system)
        for solution in solutions.points:
            # Clearing roots and denominators adds false solutions, which are rejected here.
            self._add_candidate({x: solution[x] for x in self.problem.variables}, equations)
        for family in (each for each in solutions.families if each.extended):
            written = [each for each in map(self._equations.expression, family.equations) if each]
            self._families.append(_Family(written, family.dimension, active, equations))
        if not solutions.complete:
            self._unsolved.append(equations)

    def _add_candidate(self, point: Point, equations: list[sympy.Expr]) -> Candidate | None:
        """Record the point, if it solves the equations and is feasible and new."""
        if not self.problem.solves(equations, point):
            return None
        active = self.problem.active_at(point)
        if active is None or any(same_point(point, each.point) for each in self.candidates):
            return None
        self.candidates.append(Candidate(point, active, classify(self.problem, point, active)))
        return self.candidates[-1]

    def _rank_at(self, equations: list[sympy.Expr], point: Point) -> int:
        return rank([values(self.problem.gradient(each), point) for each in equations], len(point))

    def _candidates_on(self, family: _Family) -> list[Candidate]:
        return [each for each in self.candidates if not any(values(family.equations, each.point))]

    def _report_family(self, family: _Family) -> None:
        """Say whether a curve or surface of solutions has stationary points on it."""
        # Its samples may be infeasible, so also try between the places where it meets a boundary.
        for first, second in combinations(self._candidates_on(family), 2):
            middle = {x: total([first.point[x], second.point[x]]) / 2 for x in first.point}
            self._add_candidate(middle, family.equations)
        members = self._candidates_on(family)
        codimension = len(self.problem.variables) - family.dimension
        # At a singular point, or where a further inequality is active, the family may end.
        inner = [
            member
            for member in members
            if member.classification
            and set(member.active) <= set(family.active)
            and self._rank_at(family.equations, member.point) == codimension
        ]
        if any(not member.on_family for member in inner):
            self.caveats.append(self._not_isolated(family, inner))
        elif members and not all(member.on_family for member in members) and not inner:
            self.caveats.append(
                f"The solutions {_all_zero(family.equations)} may not be isolated, "
                "and may not all be listed."
            )
        elif not members and self.problem.open_conditions and family.system not in self._unsolved:
            # The samples may all lie outside a domain that the family still enters.
            self._unsolved.append(family.system)
        for member in inner:
            member.on_family = True

    def _not_isolated(self, family: _Family, members: list[Candidate]) -> str:
        regular = all(
            each.classification and each.classification.multipliers is not None for each in members
        )
        what = "stationary points" if regular else "points with dependent constraint gradients"
        example = min((self._describe(member.point) for member in members), key=len)
        return (
            f"The {what} are not isolated: infinitely many lie {_all_zero(family.equations)}, "
            f"such as {example}. They are not listed."
        )

    def _search_unsolved(self) -> None:
        remarks = dict.fromkeys(map(self._search, self._unsolved))
        others = ", nor in some other cases" * (len(self._unsolved) > 1)
        self.caveats.append(
            f"Could not solve exactly for the points {_all_zero(self._unsolved[0])}{others}. "
            f"A numerical search was used, which may miss points.{''.join(remarks)}"
        )

    def _search(self, equations: list[sympy.Expr]) -> str:
        """Record the points that a search finds, and say why it left any out."""
        roots, stopped = search(self.problem, equations)
        found = [candidate for root in roots if (candidate := self._add_candidate(root, equations))]
        for candidate in found:
            candidate.on_family = has_neighbours(self.problem, equations, candidate.point)
        if not_isolated := [each for each in found if each.on_family and each.classification]:
            example = self._describe(not_isolated[0].point)
            return f" Some are not isolated, such as {example}, and those are not listed."
        return " It stopped at some near the origin: there may be infinitely many." * stopped

    def _describe(self, point: Point) -> str:
        numbers = (sympy.sstr(_rounded(closed_form(number))) for number in point.values())
        return ", ".join(f"{x} = {number}" for x, number in zip(point, numbers, strict=True))


def _rounded(number: sympy.Expr) -> sympy.Expr:
    return number.evalf(6) if number.is_Float else number


def _all_zero(equations: list[sympy.Expr]) -> str:
    written = [f"{each} = 0" for each in equations if each != 0]
    return f"where {' and '.join(written)}" if written else "throughout the feasible region"


class Equations:
    """A problem's functions and gradients in one polynomial ring."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._auxiliaries: dict[sympy.Expr, sympy.Dummy] = {}
        self._definitions: dict[sympy.Dummy, sympy.Expr] = {}
        rows = [
            list(map(self._as_rational, row))
            for row in [problem.objective_gradient, *problem.constraint_gradients]
        ]
        constraints = list(map(self._as_rational, problem.constraints))
        nonzero = list(map(self._as_rational, problem.open_conditions))
        nonzero += [
            auxiliary
            for part, auxiliary in self._auxiliaries.items()
            if part.is_Pow or isinstance(part, sympy.exp | sympy.cosh)
        ]
        has_pi = any(each.has(sympy.pi) for each in [problem.objective, *problem.constraints])
        self.ring = sympy.ring(
            [*problem.variables, *self._auxiliaries.values()],
            sympy.QQ.frac_field(sympy.pi) if has_pi else sympy.QQ,
            sympy.grevlex,
        )[0]
        self._objective_gradient, *self._constraint_gradients = map(
            self._without_denominators, rows
        )
        self._constraints = list(map(self._numerator, constraints))
        self._nonzero = {part for each in nonzero for part in factors(self._numerator(each))}

    def systems(self) -> Iterator[tuple[list[int], list[Polynomial]]]:
        """Each set of constraints that could be active together, with its equations."""
        inequalities = self.problem.having("<=")
        pending = [(self.problem.having("="), inequalities)]
        while pending:
            active, remaining = pending.pop(0)
            surface = [self._simplified(self._constraints[i]) for i in active]
            if self._is_finite(surface):
                # More constraints could only choose among these few points.
                yield active, surface
                continue
            gradients = [self._constraint_gradients[i] for i in active]
            size = generic_rank(gradients, self.ring) + 1
            level = map(
                self._simplified, minors([self._objective_gradient, *gradients], size, self.ring)
            )
            yield active, [*surface, *level]
            pending += [([*active, i], remaining[k + 1 :]) for k, i in enumerate(remaining)]

    def solve(self, system: list[Polynomial]) -> Solutions:
        """Points that include the real solutions, where the equations are polynomial."""
        equations, ring, whole = self._algebraic_part(system)
        if not (whole or has_finitely_many(equations, ring)):
            return Solutions(complete=False)
        nonzero = {p.set_ring(ring) for p in self._nonzero if _symbols(p) <= set(ring.symbols)}
        return real_solutions(equations, nonzero, ring)

    def expression(self, polynomial: Polynomial) -> sympy.Expr:
        """The polynomial with roots and functions back in place of their auxiliary variables."""
        parts = {auxiliary: part for part, auxiliary in self._auxiliaries.items()}
        return polynomial.as_expr().xreplace(parts)

    def _is_finite(self, system: list[Polynomial]) -> bool:
        return has_finitely_many(*self._algebraic_part(system)[:2])

    def _algebraic_part(self, system: list[Polynomial]) -> tuple[list[Polynomial], Any, bool]:
        """The equations with no function in them, their ring, and whether they are all."""
        definitions, allowed = {}, set(self.problem.variables)
        for root, definition in self._definitions.items():
            if definition.free_symbols - {root} <= allowed:
                definitions[root] = self._numerator(definition)
                allowed.add(root)
        equations = [each for each in system if _symbols(each) <= allowed]
        whole = len(equations) == len(system)
        used = set(self.problem.variables).union(*map(_symbols, equations))
        for root in reversed(definitions):
            if root in used:
                equations.append(definitions[root])
                used |= _symbols(definitions[root])
        ring = self.ring.clone(symbols=tuple(s for s in self.ring.symbols if s in used))
        return [each.set_ring(ring) for each in equations], ring, whole

    def _as_rational(self, expression: sympy.Expr) -> sympy.Expr:
        """A rational function of the variables and the auxiliary variables."""
        if expression.is_Symbol or expression.is_Rational or expression is sympy.pi:
            return expression
        if expression.is_Add or expression.is_Mul:
            return expression.func(*map(self._as_rational, expression.args))
        if not (expression.is_Pow and expression.exp.is_Rational):
            return self._auxiliaries.setdefault(expression, sympy.Dummy())
        base, order = self._as_rational(expression.base), expression.exp.q
        whole, rest = divmod(expression.exp.p, order)
        if order == 1:
            return base**whole
        if order > _MAX_ROOT:
            part = sympy.Pow(expression.base, sympy.Rational(rest, order))
            return base**whole * self._auxiliaries.setdefault(part, sympy.Dummy())
        root = self._auxiliaries.setdefault(sympy.root(expression.base, order), sympy.Dummy())
        self._definitions[root] = root**order - base
        return base**whole * root**rest

    def _numerator(self, rational: sympy.Expr) -> Polynomial:
        return self.ring(rational.as_numer_denom()[0])

    def _without_denominators(self, row: list[sympy.Expr]) -> list[Polynomial]:
        fractions = [[self.ring(part) for part in entry.as_numer_denom()] for entry in row]
        common = reduce(lambda a, b: a.lcm(b), (below for _, below in fractions))
        return [above * common.exquo(below) for above, below in fractions]

    def _simplified(self, polynomial: Polynomial) -> Polynomial:
        """Without repeated factors, or those that cannot vanish."""
        kept = (part for part in factors(polynomial) if part not in self._nonzero)
        return math.prod(kept, start=self.ring.one) if polynomial else polynomial


def _symbols(polynomial: Polynomial) -> set[sympy.Symbol]:
    pairs = zip(polynomial.ring.symbols, polynomial.degrees(), strict=True)
    return {symbol for symbol, degree in pairs if degree > 0}
