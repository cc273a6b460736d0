"""Formulas as text, as trees of plain lists, and as SymPy expressions.

Text is parsed by recursive descent, and never run as Python. Trees can be sent as JSON. The
grammar:

    sum     = product (("+" | "-") product)*
    product = signed (("*" | "/") signed | power)*        the last form is 2x or (a)(b)
    signed  = ("+" | "-") signed | power
    power   = atom ("^" signed)?
    atom    = number | name | function "(" sum ")" | "(" sum ")"

A tree is ["number", text], ["variable", name] or [operation, *trees].
"""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NoReturn, TypeAlias

import sympy

Tree: TypeAlias = list[Any]

MAX_LENGTH = 2000
MAX_DEPTH = 30
MAX_DIGITS = 100
FUNCTIONS = (
    *("sqrt", "exp", "log", "ln", "abs", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "tanh"),
)
RELATIONS = ("=", "<=", ">=", "<", ">")

_MINUS_ONE = ["number", "-1"]
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"{_NUMBER}|[^\W\d_]\w*|\*\*|[<>=!]=|\S")
_SPELLINGS = {"**": "^", "==": "=", "≤": "<=", "≥": ">=", "−": "-", "·": "*", "×": "*", "√": "sqrt"}
# As variables, these words would silently change the problem.
_WORDS = {
    r"(min|max)(imi[sz]e)?": "give the objective alone, as both minima and maxima are listed",
    r"and|or|subject": "give each constraint by itself",
    r"inf(inity)?|oo|nan": "numbers must be finite, so leave out a bound at infinity",
}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
MAX_EXPONENT = 1000
#: The precision of a number that has no closed form.
FLOAT_DIGITS = 30

_OPERATIONS: dict[str, Callable[..., sympy.Expr]] = {
    "add": sympy.Add,
    "multiply": sympy.Mul,
    "power": sympy.Pow,
    "pi": lambda: sympy.pi,
    # As a root, so that the point where it has no derivative is left out, as for any root.
    "abs": lambda argument: sympy.sqrt(argument**2),
    **{name: getattr(sympy, name) for name in FUNCTIONS if name != "abs"},
}
_NAMES = {
    **{operation: name for name, operation in _OPERATIONS.items()},
    sympy.Abs: "abs",
    type(sympy.pi): "pi",
}


def parse_objective(text: str) -> Tree:
    """The tree of a formula with no relation in it."""
    parser = _Parser(text)
    tree = parser.sum()
    if parser.next in RELATIONS:
        parser.fail(f"the objective comes first and is a formula without {parser.next!r}")
    parser.expect("")
    return tree


def parse_constraint(text: str) -> list[tuple[Tree, str]]:
    """One standard form for each link of a chain such as 0 <= x <= 1. No relation means = 0."""
    parser = _Parser(text)
    left, links = parser.sum(), []
    while parser.next in RELATIONS:
        relation, right = parser.take(), parser.sum()
        links.append(standard_form(left, relation, right))
        left = right
    parser.expect("")
    return links or [(left, "=")]


def standard_form(left: Tree, relation: str, right: Tree) -> tuple[Tree, str]:
    """G and the relation of G = 0, G <= 0 or G < 0."""
    if ">" in relation:
        left, right = right, left
    return ["add", left, ["multiply", _MINUS_ONE, right]], relation.replace(">", "<")


def variable_names(tree: Tree) -> set[str]:
    """The names of the variables in a tree."""
    if tree[0] == "variable":
        return {tree[1]}
    return {name for part in tree[1:] if isinstance(part, list) for name in variable_names(part)}


def check_names(names: set[str], texts: list[str]) -> None:
    """Refuse names, such as xy or sinx, that were almost surely meant as something else."""
    for name in sorted(names):
        meant = _likely_meaning(name, (names | {*"xyze", "pi"}) - {name})
        if meant and any(name in _TOKEN.findall(text) for text in texts):
            raise ValueError(f"{name!r} would be a variable of its own. Write {meant}.")
    if "e" in names and any(re.search(r"\be *(\^|\*\*)[ (+-]*[^\W\d]", text) for text in texts):
        raise ValueError("e is both a variable and the base of e^x. For the number, write exp(1).")


def _likely_meaning(name: str, known: set[str]) -> str | None:
    """A call or a product of ``known`` names that ``name`` spells without its punctuation."""
    piece = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    for function in sorted(FUNCTIONS, key=len, reverse=True):
        if name.startswith(function):
            argument = name.removeprefix(function)
            if not re.sub(piece, "", argument.lstrip("0123456789")):
                return f"{function}({argument})"
    factors = re.findall(piece, name)
    return "*".join(factors) if "".join(factors) == name else None


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(
                f"A formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}."
            )
        self.text, self.depth = text, 0
        plain = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda run: f"^({run[0].translate(_SUPERSCRIPTS)})", text)
        tokens = _TOKEN.findall(plain.replace("π", " pi "))
        self.pending = ["", *(_SPELLINGS.get(token, token) for token in reversed(tokens))]

    @property
    def next(self) -> str:
        return self.pending[-1]

    def take(self) -> str:
        return self.pending.pop()

    def fail(self, reason: str) -> NoReturn:
        raise ValueError(f"Cannot read {self.text!r}: {reason}.")

    def unexpected(self, wanted: str) -> NoReturn:
        found = repr(self.next) if self.next else "the end"
        hint = " (give constraints one by one, and decimals with a point)" * (self.next == ",")
        self.fail(f"expected {wanted} but found {found}{hint}")

    def expect(self, token: str) -> None:
        if self.next != token:
            self.unexpected(repr(token) if token else "an operator")
        self.take()

    def sum(self) -> Tree:
        terms = [self.product()]
        while self.next in ("+", "-"):
            terms.append(self.product())
        return ["add", *terms] if len(terms) > 1 else terms[0]

    def product(self) -> Tree:
        factors = [self.signed()]
        while True:
            if self.next in ("*", "/"):
                operator, factor = self.take(), self.signed()
                factors.append(factor if operator == "*" else ["power", factor, _MINUS_ONE])
            elif self.next == "(" or self.next.isidentifier():
                factors.append(self.power())
            else:
                return ["multiply", *factors] if len(factors) > 1 else factors[0]

    def signed(self) -> Tree:
        negative = False
        while self.next in ("+", "-"):
            negative ^= self.take() == "-"
        return ["multiply", _MINUS_ONE, self.power()] if negative else self.power()

    def power(self) -> Tree:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"it is nested more than {MAX_DEPTH} deep")
        tree = self.atom()
        if self.next == "^":
            self.take()
            exponent = self.signed()
            natural = tree == ["variable", "e"] and variable_names(exponent)
            tree = ["exp", exponent] if natural else ["power", tree, exponent]
        self.depth -= 1
        return tree

    def atom(self) -> Tree:
        if self.next == "(":
            self.take()
            tree = self.sum()
            self.expect(")")
            return tree
        if re.fullmatch(_NUMBER, self.next):
            return self.number(self.take())
        if not (self.next.isidentifier() and self.next[0].isalpha()):
            self.unexpected("a number, a name or '('")
        return self.name(self.take())

    def number(self, token: str) -> Tree:
        digits, _, exponent = token.lower().partition("e")
        if len(digits) + abs(float(exponent or 0)) > MAX_DIGITS:
            self.fail(f"a number has more than {MAX_DIGITS} digits")
        return ["number", token]

    def name(self, token: str) -> Tree:
        if token in FUNCTIONS:
            if self.next != "(":
                self.fail(f"{token} needs brackets, as in {token}(x) or {token}(x)^2")
            return [token, self.atom()]
        if token == "pi":
            return ["pi"]
        for words, advice in _WORDS.items():
            if re.fullmatch(words, token, re.IGNORECASE):
                self.fail(f"{token!r} cannot be used; {advice}")
        if len(token) > 1 and token.isalpha() and self.next.isidentifier():
            self.fail(f"the word {token!r} is not a function; for a product, put * after it")
        # x(1 - x) is a product, but f(x) and floor(x + 1) are calls.
        short = re.fullmatch(r"\w(_?\d+)?", token)
        if self.next == "(" and (not short or self.pending[-3:-2] in ([")"], [","])):
            self.fail(
                f"{token!r} is not one of the functions {', '.join(FUNCTIONS)}; "
                "for a product, put * before the bracket"
            )
        return ["variable", token]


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
