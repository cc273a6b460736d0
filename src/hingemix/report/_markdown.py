"""The derivations, which are kept as GitHub's Markdown, as Typst markup."""

import re
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from hingemix.report._latex import math_to_typst

_WRAPPERS = {
    "root": "{}",
    "inline": "{}",
    "paragraph": "{}\n\n",
    "em": "#emph[{}];",
    "strong": "#strong[{}];",
    "blockquote": "#quote(block: true)[{}]\n\n",
    "bullet_list": "#list({})\n\n",
    "list_item": "[{}],",
    "thead": "table.header({}),",
    "tbody": "{}",
    "tr": "{}",
    "th": "[{}],",
    "td": "[{}],",
    "softbreak": " ",
}


def derivation_files() -> list[Path]:
    """A wheel holds the pages beside this module, and a checkout in docs/."""
    here = Path(__file__).resolve().parent
    for folder in here / "derivations", here.parent.parent.parent / "docs" / "derivations":
        if pages := sorted(folder.glob("[0-9]*.md")):
            return pages
    raise FileNotFoundError("This installation of hingemix lacks its derivations.")


def markdown_to_typst(markdown: str) -> str:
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
