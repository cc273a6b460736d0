"""Gathers candidates from each set of active constraints, judges them, and notes the gaps."""

from dataclasses import dataclass
from itertools import combinations

import sympy

from hingemix.lagrange._classify import Verdict, classify
from hingemix.lagrange._equations import Equations
from hingemix.lagrange._numbers import Point, closed_form, rank, same_point, total, values
from hingemix.lagrange._polynomials import Polynomial
from hingemix.lagrange._problem import Problem
from hingemix.lagrange._search import has_neighbours, search


@dataclass
class Candidate:
    """A feasible point; its verdict is None if it is not stationary."""

    point: Point
    active: list[int]
    verdict: Verdict | None
    on_family: bool = False


@dataclass
class _Family:
    equations: list[sympy.Expr]
    dimension: int
    active: list[int]
    system: list[sympy.Expr]


class Analysis:
    """The stationary points of a problem, and the ``gaps`` in that list."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.candidates: list[Candidate] = []
        self.gaps: list[str] = []
        self._equations = Equations(problem)
        self._families: list[_Family] = []
        self._unsolved: list[list[sympy.Expr]] = []
        for active, system in self._equations.systems():
            self._solve(active, system)
        for family in sorted(self._families, key=lambda family: -family.dimension):
            self._examine(family)
        if self._unsolved:
            self._search_unsolved()

    @property
    def points(self) -> list[Candidate]:
        return [each for each in self.candidates if each.verdict and not each.on_family]

    def _solve(self, active: list[int], system: list[Polynomial]) -> None:
        equations = list(map(self._equations.expression, system))
        solutions = self._equations.solve(system)
        for lifted in solutions.points:
            # Clearing roots and denominators brings in false solutions, which this turns away.
            self._consider({x: lifted[x] for x in self.problem.variables}, equations)
        for family in (each for each in solutions.families if each.extended):
            written = [each for each in map(self._equations.expression, family.equations) if each]
            self._families.append(_Family(written, family.dimension, active, equations))
        if not solutions.complete:
            self._unsolved.append(equations)

    def _consider(self, point: Point, equations: list[sympy.Expr]) -> Candidate | None:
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

    def _members(self, family: _Family) -> list[Candidate]:
        return [each for each in self.candidates if not any(values(family.equations, each.point))]

    def _examine(self, family: _Family) -> None:
        """Say whether a curve or surface of solutions has stationary points on it."""
        # Its samples may be infeasible, so also try between the places where it meets a boundary.
        for first, second in combinations(self._members(family), 2):
            middle = {x: total([first.point[x], second.point[x]]) / 2 for x in first.point}
            self._consider(middle, family.equations)
        members = self._members(family)
        codimension = len(self.problem.variables) - family.dimension
        # At a singular point, or where a further inequality is active, the family may end.
        inner = [
            member
            for member in members
            if member.verdict
            and set(member.active) <= set(family.active)
            and self._rank_at(family.equations, member.point) == codimension
        ]
        if any(not member.on_family for member in inner):
            self.gaps.append(self._not_isolated(family, inner))
        elif members and not all(member.on_family for member in members) and not inner:
            self.gaps.append(
                f"The solutions {_all_zero(family.equations)} may not be isolated, "
                "and may not all be listed."
            )
        elif not members and self.problem.open_conditions and family.system not in self._unsolved:
            # The samples may all lie outside a domain that the family still enters.
            self._unsolved.append(family.system)
        for member in inner:
            member.on_family = True

    def _not_isolated(self, family: _Family, members: list[Candidate]) -> str:
        regular = all(each.verdict and each.verdict.multipliers is not None for each in members)
        what = "stationary points" if regular else "points with dependent constraint gradients"
        example = min((self._describe(member.point) for member in members), key=len)
        return (
            f"The {what} are not isolated: infinitely many lie {_all_zero(family.equations)}, "
            f"such as {example}. They are not listed."
        )

    def _search_unsolved(self) -> None:
        remarks = dict.fromkeys(map(self._search, self._unsolved))
        others = ", nor in some other cases" * (len(self._unsolved) > 1)
        self.gaps.append(
            f"Could not solve exactly for the points {_all_zero(self._unsolved[0])}{others}. "
            f"A numerical search was used, which may miss points.{''.join(remarks)}"
        )

    def _search(self, equations: list[sympy.Expr]) -> str:
        """Record the points that a search finds, and say why it left any out."""
        roots, stopped = search(self.problem, equations)
        found = [candidate for root in roots if (candidate := self._consider(root, equations))]
        for candidate in found:
            candidate.on_family = has_neighbours(self.problem, equations, candidate.point)
        if crowded := [each for each in found if each.on_family and each.verdict]:
            example = self._describe(crowded[0].point)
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
