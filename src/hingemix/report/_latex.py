"""Translates the LaTeX that the derivations use into Typst's mathematics, and refuses the rest."""

import re
from collections import deque

_TOKEN = re.compile(r"\\text\{[^{}]*\}|\\(?:begin|end)\{aligned\}|\\[a-zA-Z]+|\\.|\d+\.\d+|\d+|\S")

_SAME_NAME = (
    "alpha beta gamma delta theta eta kappa lambda mu xi pi rho sigma Sigma "
    "sum min max ln det partial nabla quad top"
)
_SYMBOLS = {f"\\{name}": name for name in _SAME_NAME.split()} | {
    r"\epsilon": "epsilon.alt",
    r"\phi": "phi.alt",
    r"\prod": "product",
    r"\ge": ">=",
    r"\le": "<=",
    r"\pm": "plus.minus",
    r"\cdot": "dot.op",
    r"\cdots": "dots.c",
    r"\dots": "dots",
    r"\mid": "divides",
    r"\qquad": "wide",
    r"\\": "\\",
    # Typst sizes brackets and aligns at "&" unasked.
    r"\left": "",
    r"\right": "",
    r"\begin{aligned}": "",
    r"\end{aligned}": "",
    # These would otherwise make a fraction, or end an argument.
    "/": r"\/",
    ",": r"\,",
}
_FENCES = {r"\|": "norm", "|": "abs"}
_FUNCTIONS = {
    r"\frac": ("frac", 2),
    r"\binom": ("binom", 2),
    r"\sqrt": ("sqrt", 1),
    r"\mathbb": ("bb", 1),
    r"\mathcal": ("cal", 1),
}


def math_to_typst(latex: str) -> str:
    tokens = deque([*_TOKEN.findall(latex), "}"])
    typst = _group(tokens)
    if tokens:
        raise ValueError(f"Unbalanced braces in {latex!r}.")
    return typst


def _group(tokens: deque[str], closer: str = "}") -> str:
    """Everything up to ``closer``, which is consumed."""
    typst = ""
    while (token := _next(tokens)) != closer:
        if token in ("_", "^"):
            typst += f"{token}({_atom(_next(tokens), tokens)})"
        elif token == "'":
            typst += token
        else:
            # Typst reads adjacent letters as one name.
            typst += " " + _atom(token, tokens)
    return typst.strip()


def _atom(token: str, tokens: deque[str]) -> str:
    if token == "{":
        return _group(tokens)
    if token in _FENCES:
        return f"{_FENCES[token]}({_group(tokens, token)})"
    if token in _SYMBOLS:
        return _SYMBOLS[token]
    if token in _FUNCTIONS:
        name, count = _FUNCTIONS[token]
        return f"{name}({', '.join(_atom(_next(tokens), tokens) for _ in range(count))})"
    if token.startswith(r"\text{"):
        return '"' + token.removeprefix(r"\text{").removesuffix("}").strip() + '"'
    if token == r"\operatorname":
        return 'op("' + _atom(_next(tokens), tokens).replace(" ", "") + '")'
    if token == r"\underbrace":
        # Typst sets a subscript under the brace only if it is told to.
        return f"limits(underbrace({_atom(_next(tokens), tokens)}))"
    if token.startswith("\\") or token in '#$";}':
        raise ValueError(f"The LaTeX {token} has no translation into Typst.")
    return token


def _next(tokens: deque[str]) -> str:
    if not tokens:
        raise ValueError("Unbalanced braces or bars in a formula.")
    return tokens.popleft()
