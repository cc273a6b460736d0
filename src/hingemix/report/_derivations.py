"""Translates the derivations from GitHub's Markdown, with LaTeX formulas, into Typst.

Only what those pages use is translated, and anything else is an error. docs/architecture.md says
why no library does this.
"""

import re
from collections import deque
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

_WRAPPERS = {
    "root": "{}",
    "inline": "{}",
    "paragraph": "{}\n\n",
    "em": "#emph[{}];",
    "strong": "#strong[{}];",
    "blockquote": "#quote(block: true)[{}]\n\n",
    "bullet_list": "#list({})\n\n",
    "ordered_list": "#enum({})\n\n",
    "list_item": "[{}],",
    "thead": "table.header({}),",
    "tbody": "{}",
    "tr": "{}",
    "th": "[{}],",
    "td": "[{}],",
    "softbreak": " ",
    # The manual's other pages and its figures are not part of an installation.
    "link": "{}",
    "image": "",
}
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
    r"\;": "thick",
    r"\Rightarrow": "arrow.r.double",
    r"\\": "\\",
    # Typst sizes brackets and aligns at "&" by itself.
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


def derivation_files() -> list[Path]:
    """A wheel holds the pages beside this module, and a checkout in docs/."""
    here = Path(__file__).resolve().parent
    for folder in here / "derivations", here.parent.parent.parent / "docs" / "derivations":
        if pages := sorted(folder.glob("[0-9]*.md")):
            return pages
    raise FileNotFoundError("This installation of hingemix lacks its derivations.")


def markdown_to_typst(markdown: str) -> str:
    # Only the manual's site draws the figures, so their captions are left out.
    markdown = re.sub(r"^\*\*Figure\.\*\* (.+\n?)+", "", markdown, flags=re.MULTILINE)
    # Moving the dollar signs inside the code span lets a plain parser keep a formula whole.
    markdown = re.sub(r"\$`([^`]+)`\$", r"`$\1$`", markdown)
    return _convert(SyntaxTreeNode(MarkdownIt("commonmark").enable("table").parse(markdown)))


def _convert(node: SyntaxTreeNode) -> str:
    inner = "".join(map(_convert, node.children))
    if node.type == "paragraph" and node.next_sibling and node.next_sibling.type == "fence":
        # A formula stays on the page of the words that lead into it.
        return f"#block(sticky: true, width: 100%, par[{inner}])\n\n"
    if node.type in _WRAPPERS:
        return _WRAPPERS[node.type].format(inner)
    if node.type == "text":
        return re.sub(r"[\\#$*_`<>@\[\]~/=+-]", r"\\\g<0>", node.content)
    if node.type == "heading":
        return f"#heading(level: {node.tag[1]})[{inner}]\n\n"
    if node.type == "table":
        return f"#table(columns: {len(node.children[0].children[0].children)}, {inner})\n\n"
    if node.type == "fence" and node.info == "math":
        return f"$ {math_to_typst(node.content)} $\n\n"
    if node.type == "code_inline":
        formula = re.fullmatch(r"\$(.+)\$", node.content)
        return f"${math_to_typst(formula[1])}$" if formula else f"`{node.content}`"
    raise ValueError(f"Markdown's {node.type} has no translation into Typst.")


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
