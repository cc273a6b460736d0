"""``stationary_points``: reads a problem, has another process solve it, and builds the result."""

import json
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import sympy

from hingemix.lagrange._formulas import (
    RELATIONS,
    Tree,
    check_names,
    from_tree,
    parse_constraint,
    parse_objective,
    standard_form,
    to_tree,
    variable_names,
)

MAX_VARIABLES = 12
MAX_CONSTRAINTS = 24
MAX_TIME_LIMIT = 86_400


@dataclass(frozen=True)
class StationaryPoint:
    """One point that ``stationary_points`` found. Its numbers are SymPy's.

    Attributes
    ----------
    point : dict
        Each variable's value. Keys are names, or the symbols of a problem given in SymPy.
    multipliers : tuple or None
        One for each constraint, in order. None where no multipliers exist.
    value : sympy.Expr
        The objective at the point.
    kind : {"minimum", "maximum", "saddle", "undetermined"}
        Minima and maxima are local and strict.
    remark : str
        Why the kind is undetermined, or what else is unusual here; often empty.
    """

    point: dict[Any, sympy.Expr]
    multipliers: tuple[sympy.Expr, ...] | None
    value: sympy.Expr
    kind: str
    remark: str


class StationaryPoints(list[StationaryPoint]):
    """The points in order of value, with the steps of the calculation.

    Attributes
    ----------
    variables : list of sympy.Symbol
    objective, lagrangian : sympy.Expr
    constraints : list of (sympy.Expr, str)
        Each G, with "=", "<=" or "<" for how it compares with 0.
    derivatives : dict
        The Lagrangian's derivative by each variable, then by each multiplier.
    complete : bool
        Whether the method shows that there are no other stationary points.
    notes : list of str
        What could not be solved or listed, and where the functions are smooth.
    """

    variables: list[sympy.Symbol]
    objective: sympy.Expr
    lagrangian: sympy.Expr
    constraints: list[tuple[sympy.Expr, str]]
    derivatives: dict[sympy.Symbol, sympy.Expr]
    complete: bool
    notes: list[str]


def stationary_points(
    objective: str | sympy.Expr, constraints: Any = (), *, time_limit: float = 30.0
) -> StationaryPoints:
    """Find and classify the real stationary points of a function under constraints.

    The Lagrangian is f + Σ λᵢGᵢ, with each constraint written G = 0 or G ≤ 0. An inequality's
    multiplier is then ≥ 0 at a minimum and ≤ 0 at a maximum.

    Parameters
    ----------
    objective : str or sympy.Expr
        For example ``"a^2 + 2b^2"``. Text is parsed, never run as Python.
    constraints : str, SymPy relation, or a list of them, default=()
        For example ``["a^2 + b^2 = 1", "0 <= a <= 1/2"]``. A bare expression is set equal to 0.
    time_limit : float, default=30
        Seconds after which the work is stopped.

    Returns
    -------
    StationaryPoints
        A list of points with ``point``, ``multipliers``, ``value``, ``kind`` and ``remark``, lowest
        value first. It also has ``lagrangian``, ``derivatives``, ``complete`` and ``notes``.

    Raises
    ------
    ValueError
        If a formula cannot be read, or is past a limit on size.
    TimeoutError
        If the time runs out.

    Warns
    -----
    UserWarning
        If the points are not isolated, or a system could not be solved exactly.

    References
    ----------
    .. [1] J. Nocedal and S. J. Wright, "Numerical Optimization", 2nd edition, 2006, chapter 12.

    Examples
    --------
    >>> from hingemix.lagrange import stationary_points
    >>> for each in stationary_points("x + y", "x^2 + y^2 = 2"):
    ...     print(each.kind, each.point, each.multipliers)
    minimum {'x': -1, 'y': -1} (1/2,)
    maximum {'x': 1, 'y': 1} (-1/2,)
    """
    if not (isinstance(time_limit, Real) and 0 < time_limit <= MAX_TIME_LIMIT):
        raise ValueError(
            f"The time limit must be above 0 and at most {MAX_TIME_LIMIT:,} seconds; "
            f"got {time_limit!r}."
        )
    single = isinstance(constraints, str) or not isinstance(constraints, Iterable)
    given = [] if constraints is None else [constraints] if single else list(constraints)
    request = _request(objective, given)
    symbols = _own_symbols([objective, *given])
    reply = _solve_in_subprocess(request, float(time_limit))
    result = _result(reply, request["variables"], symbols)
    if not result.complete:
        warnings.warn(" ".join(reply["caveats"]), stacklevel=2)
    return result


def _request(objective: Any, constraints: list[Any]) -> dict[str, Any]:
    if not isinstance(objective, str | sympy.Expr):
        raise ValueError(
            f"The objective must be text or a SymPy expression; got {type(objective).__name__}."
        )
    tree = parse_objective(objective) if isinstance(objective, str) else to_tree(objective)
    forms = [form for constraint in constraints for form in _standard_forms(constraint)]
    names = variable_names(tree).union(*(variable_names(function) for function, _ in forms))
    if not names:
        raise ValueError("The problem has no variables.")
    if len(names) > MAX_VARIABLES or len(forms) > MAX_CONSTRAINTS:
        raise ValueError(
            f"The problem has {len(names)} variables and {len(forms)} constraints; "
            f"the limits are {MAX_VARIABLES} and {MAX_CONSTRAINTS}."
        )
    check_names(names, [each for each in [objective, *constraints] if isinstance(each, str)])
    return {"objective": tree, "constraints": forms, "variables": sorted(names, key=_natural)}


def _natural(name: str) -> list[str]:
    """Sorts x2 before x10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _standard_forms(constraint: Any) -> list[tuple[Tree, str]]:
    if isinstance(constraint, str):
        return parse_constraint(constraint)
    if isinstance(constraint, sympy.Expr):
        return [(to_tree(constraint), "=")]
    if isinstance(constraint, sympy.And):
        return [form for part in constraint.args for form in _standard_forms(part)]
    if isinstance(constraint, sympy.Rel) and constraint.rel_op in ("==", *RELATIONS):
        relation = constraint.rel_op.replace("==", "=")
        return [standard_form(to_tree(constraint.lhs), relation, to_tree(constraint.rhs))]
    raise ValueError(
        "A constraint must be text, or a SymPy expression, equation or inequality; got "
        f"{type(constraint).__name__}. In SymPy an equation is Eq(left, right), not left == right."
    )


def _own_symbols(formulas: list[Any]) -> dict[str, sympy.Symbol]:
    symbols = {x for each in formulas if isinstance(each, sympy.Basic) for x in each.free_symbols}
    by_name = {symbol.name: symbol for symbol in symbols}
    if len(by_name) < len(symbols):
        raise ValueError("Two different SymPy symbols have the same name.")
    return by_name


def _solve_in_subprocess(request: dict[str, Any], time_limit: float) -> dict[str, Any]:
    """SymPy cannot be interrupted in a thread, but a process can be stopped at the time limit."""
    try:
        worker = subprocess.run(
            [sys.executable, "-P", "-m", "hingemix.lagrange._worker"],
            input=json.dumps({**request, "time_limit": time_limit}).encode(),
            capture_output=True,
            timeout=time_limit,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(str(p) for p in sys.path if p)},
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(
            f"Could not solve the problem within the time limit of {time_limit:g} s. "
            "Simplify it, or raise the limit."
        ) from None
    if worker.returncode:
        cause = worker.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(f"Could not solve the problem ({cause or f'status {worker.returncode}'}).")
    return json.loads(worker.stdout)


def _result(
    reply: dict[str, Any], names: list[str], symbols: dict[str, sympy.Symbol]
) -> StationaryPoints:
    if "error" in reply:
        raise ValueError(reply["error"])

    def build(tree: Tree) -> sympy.Expr:
        return from_tree(tree, symbols)

    result = StationaryPoints()
    result.variables = [build(["variable", name]) for name in names]
    keys = result.variables if symbols else names
    for found in reply["points"]:
        point = dict(zip(keys, map(build, found["point"]), strict=True))
        if symbols and not all(_sign_allowed(x, number) for x, number in point.items()):
            continue
        multipliers = found["multipliers"]
        if multipliers is not None:
            multipliers = tuple(map(build, multipliers))
        value = build(found["value"])
        result.append(StationaryPoint(point, multipliers, value, found["kind"], found["remark"]))
    result.objective, result.lagrangian = build(reply["objective"]), build(reply["lagrangian"])
    result.constraints = [(build(tree), relation) for tree, relation in reply["constraints"]]
    result.derivatives = {build(["variable", x]): build(d) for x, d in reply["derivatives"].items()}
    result.complete, result.notes = not reply["caveats"], list(reply["caveats"])
    if reply["domain"]:
        result.notes.append(
            f"Only points with {' and '.join(reply['domain'])} were examined: "
            "elsewhere a function may be undefined or have no derivative."
        )
    return result


def _sign_allowed(symbol: sympy.Symbol, number: sympy.Expr) -> bool:
    """Honours assumptions such as ``Symbol("x", positive=True)``."""
    signs = ("positive", "negative", "zero")
    return not any(
        symbol.assumptions0.get(s) is False and getattr(number, f"is_{s}") for s in signs
    )
