"""Converts between SymPy expressions and trees of plain lists, which can travel as JSON."""

from collections.abc import Callable, Mapping
from fractions import Fraction

import sympy

from hingemix.lagrange._syntax import FUNCTIONS, MAX_DEPTH, MAX_DIGITS, Tree

MAX_EXPONENT = 1000
#: The precision of a number that has no closed form.
FLOAT_DIGITS = 30

_OPERATIONS: dict[str, Callable[..., sympy.Expr]] = {
    "add": sympy.Add,
    "multiply": sympy.Mul,
    "power": sympy.Pow,
    "pi": lambda: sympy.pi,
    # As a root, so that its corner is set aside like that of any other root.
    "abs": lambda argument: sympy.sqrt(argument**2),
    **{name: getattr(sympy, name) for name in FUNCTIONS if name != "abs"},
}
_NAMES = {
    **{operation: name for name, operation in _OPERATIONS.items()},
    sympy.Abs: "abs",
    type(sympy.pi): "pi",
}


def to_tree(expression: sympy.Basic, depth: int = 0) -> Tree:
    """The tree of an expression that has only the operations that formulas can have."""
    if depth > 4 * MAX_DEPTH:
        raise ValueError("An expression is nested too deeply.")
    if isinstance(expression, sympy.Symbol):
        return ["variable", expression.name]
    if isinstance(expression, sympy.Rational):
        return ["number", f"{expression.p}/{expression.q}"]
    if isinstance(expression, sympy.Float):
        return ["float", str(expression)]
    if expression is sympy.E:
        return ["exp", ["number", "1"]]
    if type(expression) not in _NAMES:
        raise ValueError(
            f"{type(expression).__name__} is not supported. Use real numbers, symbols, pi, "
            f"arithmetic and {', '.join(FUNCTIONS)}."
        )
    return [_NAMES[type(expression)], *(to_tree(part, depth + 1) for part in expression.args)]


def from_tree(tree: Tree, symbols: Mapping[str, sympy.Symbol]) -> sympy.Expr:
    """The expression of a tree that the solver made, in the caller's own ``symbols``."""
    operation, *parts = tree
    if operation == "variable":
        return symbols.get(parts[0], sympy.Symbol(parts[0]))
    if operation == "number":
        return sympy.Rational(Fraction(parts[0]))
    if operation == "float":
        return sympy.Float(parts[0], FLOAT_DIGITS)
    return _OPERATIONS[operation](*(from_tree(part, symbols) for part in parts))


def from_input(tree: Tree) -> sympy.Expr:
    """The expression of a user's tree. Decimals are exact, and sizes are checked on the way."""
    operation, *parts = tree
    if operation in ("variable", "number", "float"):
        result = from_tree(["number", *parts] if operation == "float" else tree, {})
    else:
        arguments = [from_input(part) for part in parts]
        if operation in ("power", "exp"):
            _check_exponent(arguments[-1])
        result = _OPERATIONS[operation](*arguments)
    if any(max(abs(n.p), n.q) > 10**MAX_DIGITS for n in result.atoms(sympy.Rational)):
        raise ValueError(f"A number is too large: it has more than {MAX_DIGITS} digits.")
    if result.has(sympy.zoo, sympy.nan) or (result.is_number and result.is_real is False):
        raise ValueError(
            "A formula is not a finite real number: it divides by zero, or takes a root, "
            "logarithm or inverse function outside its domain."
        )
    return result


def _check_exponent(exponent: sympy.Expr) -> None:
    if exponent.is_number and abs(exponent) > MAX_EXPONENT:
        raise ValueError(
            f"The exponent {exponent.evalf(4)} is too large; the limit is {MAX_EXPONENT:,}."
        )
