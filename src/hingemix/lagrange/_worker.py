"""The process that solves one problem: a request as JSON on stdin, the answer as JSON on stdout."""

import faulthandler
import json
import sys
from itertools import count
from typing import Any

import sympy

from hingemix.lagrange._active_sets import Analysis, Candidate
from hingemix.lagrange._formulas import from_input, to_tree
from hingemix.lagrange._numbers import closed_form, value
from hingemix.lagrange._problem import Problem


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """Solve the problem in a request. Every expression, going in or out, is a tree."""
    problem = Problem(
        from_input(request["objective"]),
        [(from_input(tree), relation) for tree, relation in request["constraints"]],
        [sympy.Symbol(name) for name in request["variables"]],
    )
    multipliers = _multiplier_symbols(len(problem.constraints), request["variables"])
    terms = zip(multipliers, problem.constraints, strict=True)
    lagrangian = problem.objective + sum(multiplier * function for multiplier, function in terms)
    analysis = Analysis(problem)

    def order(candidate: Candidate) -> list[float]:
        numbers = [value(problem.objective, candidate.point), *candidate.point.values()]
        return [float(number) for number in numbers]

    return {
        "objective": to_tree(problem.objective),
        "constraints": list(zip(map(to_tree, problem.constraints), problem.relations, strict=True)),
        "lagrangian": to_tree(lagrangian),
        "derivatives": {
            x.name: to_tree(lagrangian.diff(x)) for x in [*problem.variables, *multipliers]
        },
        "points": [_describe(problem, each) for each in sorted(analysis.points, key=order)],
        "caveats": list(dict.fromkeys(analysis.caveats)),
        "domain": [f"{expression} {relation} 0" for expression, relation in problem.domain],
    }


def _multiplier_symbols(n_constraints: int, taken: list[str]) -> list[sympy.Symbol]:
    suffixes = [""] if n_constraints == 1 else [str(i + 1) for i in range(n_constraints)]
    choices = ([f"λ{'_' * n}{suffix}" for suffix in suffixes] for n in count())
    return list(map(sympy.Symbol, next(names for names in choices if set(names).isdisjoint(taken))))


def _describe(problem: Problem, candidate: Candidate) -> dict[str, Any]:
    classification = candidate.classification
    assert classification is not None
    point = {x: closed_form(number) for x, number in candidate.point.items()}
    height = closed_form(value(problem.objective, candidate.point))
    multipliers = list(map(closed_form, classification.multipliers or []))
    # At an exact point, substitution finds closed forms that the digits alone do not suggest.
    if not any(number.is_Float for number in point.values()):
        height = _prefer(problem.objective.xreplace(point), height)
        if any(multiplier.is_Float for multiplier in multipliers):
            multipliers = _exact_multipliers(problem, point, multipliers)
    return {
        "point": list(map(to_tree, point.values())),
        "multipliers": None
        if classification.multipliers is None
        else list(map(to_tree, multipliers)),
        "value": to_tree(height),
        "kind": classification.kind,
        "remark": classification.remark,
    }


def _exact_multipliers(
    problem: Problem, point: dict[sympy.Symbol, sympy.Expr], multipliers: list[sympy.Expr]
) -> list[sympy.Expr]:
    """Solve ∇L = 0 for a lone multiplier that has no closed form yet."""
    unknown, *others = [i for i, multiplier in enumerate(multipliers) if multiplier.is_Float]
    if others:
        return multipliers
    gradients = sympy.Matrix(problem.constraint_gradients).xreplace(point)
    row = max(range(len(point)), key=lambda j: abs(gradients[unknown, j].evalf()))
    known = sum(m * gradients[i, row] for i, m in enumerate(multipliers) if i != unknown)
    exact = -(problem.objective_gradient[row].xreplace(point) + known) / gradients[unknown, row]
    return [_prefer(exact, multiplier) for multiplier in multipliers]


def _prefer(exact: sympy.Expr, number: sympy.Expr) -> sympy.Expr:
    """The exact form in place of a Float, if it is short enough to read."""
    short = sympy.count_ops(exact) < 12 and all(
        max(abs(n.p), n.q) < 10**12 for n in exact.atoms(sympy.Rational)
    )
    return exact if number.is_Float and short else number


def main() -> None:
    request = json.load(sys.stdin)
    # Ends this process even inside one long multiplication, should its parent have been killed.
    faulthandler.dump_traceback_later(request["time_limit"] + 1, exit=True)
    try:
        reply = answer(request)
    except ValueError as error:
        reply = {"error": str(error)}
    json.dump(reply, sys.stdout)


if __name__ == "__main__":
    main()
