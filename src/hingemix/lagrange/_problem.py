"""A problem in standard form: its functions, their derivatives and where they are smooth."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import sympy

from hingemix.lagrange._numbers import Point, value


class Problem:
    """The objective f, and constraints G = 0, G <= 0 or G < 0."""

    def __init__(
        self,
        objective: sympy.Expr,
        constraints: Sequence[tuple[sympy.Expr, str]],
        variables: Sequence[sympy.Symbol],
    ) -> None:
        self.objective = objective
        self.constraints = [function for function, _ in constraints]
        self.relations = [relation for _, relation in constraints]
        self.variables = list(variables)
        self.objective_gradient = self.gradient(objective)
        self.constraint_gradients = [self.gradient(function) for function in self.constraints]
        functions = [objective, *self.constraints]
        #: Pairs of an expression and ">" or "!=", to be compared with 0; inner ones come first.
        self.domain = list(dict.fromkeys(pair for f in functions for pair in smoothness(f)))

    def gradient(self, function: sympy.Expr) -> list[sympy.Expr]:
        return [function.diff(variable) for variable in self.variables]

    def having(self, relation: str) -> list[int]:
        """The positions of the constraints with this relation."""
        return [i for i, each in enumerate(self.relations) if each == relation]

    @cached_property
    def hessians(self) -> list[list[list[sympy.Expr]]]:
        """The second derivatives of f, then of each G."""
        return [
            [self.gradient(entry) for entry in row]
            for row in [self.objective_gradient, *self.constraint_gradients]
        ]

    @cached_property
    def open_conditions(self) -> list[sympy.Expr]:
        """Expressions that are not zero at any point of interest."""
        strict = [self.constraints[i] for i in self.having("<")]
        return [expression for expression, _ in self.domain] + strict

    def is_linear(self, constraint: int) -> bool:
        return all(entry.is_number for entry in self.constraint_gradients[constraint])

    def is_smooth_at(self, point: Point) -> bool:
        return all(
            value(expression, point) > 0 if relation == ">" else value(expression, point) != 0
            for expression, relation in self.domain
        )

    def solves(self, equations: list[sympy.Expr], point: Point) -> bool:
        return self.is_smooth_at(point) and not any(value(each, point) for each in equations)

    def active_at(self, point: Point) -> list[int] | None:
        """The constraints that hold with equality, or None if the point breaks one."""
        active = []
        for i, relation in enumerate(self.relations):
            level = value(self.constraints[i], point)
            if level == 0 and relation != "<":
                active.append(i)
            elif level >= 0 or relation == "=":
                return None
        return active


def smoothness(function: sympy.Expr) -> Iterator[tuple[sympy.Expr, str]]:
    """Expressions that must be ">" or "!=" 0 for the function to have derivatives."""
    for part in sympy.postorder_traversal(function):
        condition = _condition(part)
        real = {x: sympy.Dummy(real=True) for x in part.free_symbols} if condition else {}
        if condition and not condition[0].xreplace(real).is_positive:
            yield condition


def _condition(part: sympy.Expr) -> tuple[sympy.Expr, str] | None:
    if part.is_Pow and not part.exp.is_Integer:
        return part.base, ">"
    if part.is_Pow and part.exp < 0:
        return part.base, "!="
    if isinstance(part, sympy.log):
        return part.args[0], ">"
    if isinstance(part, sympy.tan):
        return sympy.cos(part.args[0]), "!="
    if isinstance(part, sympy.asin | sympy.acos):
        return 1 - part.args[0] ** 2, ">"
    return None
