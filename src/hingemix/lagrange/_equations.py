"""Writes the conditions for a stationary point as polynomial equations, and solves them.

∇f + Σ λᵢ∇Gᵢ = 0 says that adding ∇f to the constraints' gradients does not raise their rank.
Written with determinants, that needs no multipliers, and also holds where the gradients lose rank
and an extremum may have no multipliers at all.

Denominators are cleared, and each root or function gets a stand-in variable. A root's stand-in
comes with its own equation. Factors that cannot vanish, such as exp(x), are dropped; equations
that still have a function in them are left to the numerical search.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import sympy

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

# Higher roots make polynomials of a degree that exact methods do not finish.
_MAX_ROOT = 6


class Equations:
    """A problem's functions and gradients in one polynomial ring."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._stand_ins: dict[sympy.Expr, sympy.Dummy] = {}
        self._definitions: dict[sympy.Dummy, sympy.Expr] = {}
        rows = [list(map(self._lift, row)) for row in [problem.slope, *problem.normals]]
        constraints = list(map(self._lift, problem.constraints))
        nonzero = list(map(self._lift, problem.open_conditions))
        nonzero += [
            stand_in
            for part, stand_in in self._stand_ins.items()
            if part.is_Pow or isinstance(part, sympy.exp | sympy.cosh)
        ]
        has_pi = any(each.has(sympy.pi) for each in [problem.objective, *problem.constraints])
        self.ring = sympy.ring(
            [*problem.variables, *self._stand_ins.values()],
            sympy.QQ.frac_field(sympy.pi) if has_pi else sympy.QQ,
            sympy.grevlex,
        )[0]
        self._slope, *self._normals = map(self._without_denominators, rows)
        self._constraints = list(map(self._numerator, constraints))
        self._nonzero = {part for each in nonzero for part in factors(self._numerator(each))}

    def systems(self) -> Iterator[tuple[list[int], list[Polynomial]]]:
        """Each set of constraints that could be active together, with its equations."""
        inequalities = self.problem.having("<=")
        pending = [(self.problem.having("="), inequalities)]
        while pending:
            active, remaining = pending.pop(0)
            surface = [self._essential(self._constraints[i]) for i in active]
            if self._is_finite(surface):
                # More constraints could only choose among these few points.
                yield active, surface
                continue
            normals = [self._normals[i] for i in active]
            size = generic_rank(normals, self.ring) + 1
            level = map(self._essential, minors([self._slope, *normals], size, self.ring))
            yield active, [*surface, *level]
            pending += [([*active, i], remaining[k + 1 :]) for k, i in enumerate(remaining)]

    def solve(self, system: list[Polynomial]) -> Solutions:
        """Points that include the real solutions, as far as algebra can find them."""
        equations, ring, whole = self._algebraic_part(system)
        if not (whole or has_finitely_many(equations, ring)):
            return Solutions(complete=False)
        nonzero = {p.set_ring(ring) for p in self._nonzero if _symbols(p) <= set(ring.symbols)}
        return real_solutions(equations, nonzero, ring)

    def expression(self, polynomial: Polynomial) -> sympy.Expr:
        """The polynomial with roots and functions back in place of their stand-ins."""
        parts = {stand_in: part for part, stand_in in self._stand_ins.items()}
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

    def _lift(self, expression: sympy.Expr) -> sympy.Expr:
        """A rational function of the variables and the stand-ins."""
        if expression.is_Symbol or expression.is_Rational or expression is sympy.pi:
            return expression
        if expression.is_Add or expression.is_Mul:
            return expression.func(*map(self._lift, expression.args))
        if not (expression.is_Pow and expression.exp.is_Rational):
            return self._stand_ins.setdefault(expression, sympy.Dummy())
        base, order = self._lift(expression.base), expression.exp.q
        whole, rest = divmod(expression.exp.p, order)
        if order == 1:
            return base**whole
        if order > _MAX_ROOT:
            part = sympy.Pow(expression.base, sympy.Rational(rest, order))
            return base**whole * self._stand_ins.setdefault(part, sympy.Dummy())
        root = self._stand_ins.setdefault(sympy.root(expression.base, order), sympy.Dummy())
        self._definitions[root] = root**order - base
        return base**whole * root**rest

    def _numerator(self, lifted: sympy.Expr) -> Polynomial:
        return self.ring(lifted.as_numer_denom()[0])

    def _without_denominators(self, row: list[sympy.Expr]) -> list[Polynomial]:
        fractions = [[self.ring(part) for part in entry.as_numer_denom()] for entry in row]
        common = reduce(lambda a, b: a.lcm(b), (below for _, below in fractions))
        return [above * common.exquo(below) for above, below in fractions]

    def _essential(self, polynomial: Polynomial) -> Polynomial:
        """Without repeated factors, or those that cannot vanish."""
        kept = (part for part in factors(polynomial) if part not in self._nonzero)
        return math.prod(kept, start=self.ring.one) if polynomial else polynomial


def _symbols(polynomial: Polynomial) -> set[sympy.Symbol]:
    pairs = zip(polynomial.ring.symbols, polynomial.degrees(), strict=True)
    return {symbol for symbol, degree in pairs if degree > 0}
