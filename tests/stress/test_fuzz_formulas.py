"""Formulas mean what they say, and text that is no formula is refused."""

import math
import operator

import pytest

from tests.stress.mutations import mutate
from tests.stress.seeded import for_seeds, pick

sympy = pytest.importorskip("sympy")

from hingemix.lagrange._formulas import (  # noqa: E402
    from_input,
    parse_objective,
    to_tree,
)
from hingemix.lagrange._stationary import _request  # noqa: E402

_POINT = {"x": 0.7, "y": -1.3, "a_1": 0.4}
_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_OPERATORS = (
    ("+", operator.add, _SUM),
    (" - ", operator.sub, _SUM),
    ("−", operator.sub, _SUM),
    ("*", operator.mul, _PRODUCT),
    (" · ", operator.mul, _PRODUCT),
)
_TOKENS = [
    token.encode()
    for token in (
        *"()^*/+-=<>,.e_ 0²⁻√π≤½٣λ∞'\"\\\n",
        *("**", "<=", "!=", "1e99", "1e-99", "999", "/0", "sqrt(", "log(", "asin(", "exp(", "tan("),
        *("lambda", "__import__", "(" * 40, "pi/2", "^(1/3)", "^-1"),
    )
]


def draw_formula(rng, depth):
    """Text with only the brackets that it needs, its value at the point, and its precedence."""

    def operand(least):
        text, value, precedence = draw_formula(rng, depth - 1)
        return (text if precedence >= least else f"({text})"), value

    kind = pick(rng, "operator", "operator", "quotient", "minus", "power", "call", "juxtaposed")
    if depth == 0:
        text = pick(rng, *_POINT, *_POINT, "2", "0.5", ".25", "3e-1", "pi")
        return text, _POINT.get(text) or (math.pi if text == "pi" else float(text)), _ATOM
    if kind == "operator":
        sign, function, precedence = pick(rng, *_OPERATORS)
        (left, a), (right, b) = operand(precedence), operand(precedence + 1)
        return left + sign + right, function(a, b), precedence
    if kind == "quotient":
        (left, a), (right, b) = operand(_PRODUCT), operand(_ATOM)
        return f"{left}/(1+{right}²)", a / (1 + b * b), _PRODUCT
    text, value = operand(_ATOM if kind == "power" else _POWER)
    if kind == "minus":
        return f"-{text}", -value, _SUM
    if kind == "power":
        return text + pick(rng, "^3", "**3", "³", "^(6/2)", "^3^1"), value**3, _POWER
    if kind == "juxtaposed":
        return f"2({text})", 2 * value, _PRODUCT
    name = pick(rng, "sin", "cos", "atan", "tanh", "abs")
    return f"{name}({text})", getattr(math, name, abs)(value), _ATOM


def check_formula(rng, kind, folder=None):
    text, value, _ = draw_formula(rng, pick(rng, 1, 2, 3))
    if kind == "sound":
        found = from_input(parse_objective(text)).evalf(subs=_POINT)
        assert float(found) == pytest.approx(value, rel=1e-6, abs=1e-9), text
        return
    texts = [text, f"{draw_formula(rng, 1)[0]} <= 1"]
    victim = rng.integers(2)
    texts[victim] = mutate(rng, texts[victim].encode(), _TOKENS).decode(errors="surrogateescape")
    try:
        request = _request(texts[0], texts[1:])
        trees = [request["objective"], *(tree for tree, _ in request["constraints"])]
        expressions = [from_input(tree) for tree in trees]
        # What the solver is given, it must be able to send back.
        sent = [from_input(to_tree(expression)) for expression in expressions]
    except ValueError as error:
        assert str(error)[0].isupper() or str(error).startswith(("'", "e is")), (texts, error)
        return
    for expression in sent:
        assert {symbol.name for symbol in expression.free_symbols} <= set(request["variables"])


@pytest.mark.parametrize(("kind", "count"), [("sound", 100), ("damaged", 400)])
def test_formulas(kind, count):
    for_seeds(count, check_formula, kind)
