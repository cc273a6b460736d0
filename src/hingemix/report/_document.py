"""A report as plain data, which ``_html`` and ``_pdf`` each lay out.

Every string but a formula's LaTeX is text, so it may hold whatever a user's file does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hingemix._versions import versions


@dataclass(frozen=True)
class Paragraph:
    text: str
    kind: str = field(default="paragraph", init=False)


@dataclass(frozen=True)
class Formula:
    """One centred line of mathematics, written in Unicode.

    If ``latex`` is given, it is typeset instead. It is markup, so it must never hold a user's text.
    """

    text: str
    latex: str = ""
    kind: str = field(default="formula", init=False)


@dataclass(frozen=True)
class Code:
    """A listing in Python."""

    text: str
    kind: str = field(default="code", init=False)


@dataclass(frozen=True)
class Table:
    """The first ``text_columns`` are aligned left, and the rest, which are numbers, right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    marked_row: int | None = None
    text_columns: int = 1
    kind: str = field(default="table", init=False)


@dataclass(frozen=True)
class Figure:
    """A picture that is also written as ``name.png``. ``width`` is its share of the page.

    ``table`` has the numbers that the picture shows, and stays on its page.
    """

    name: str
    png: bytes
    caption: str
    width: float = 1.0
    table: Table | None = None
    kind: str = field(default="figure", init=False)


Block = Paragraph | Formula | Code | Table | Figure


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    """``highlights`` are (label, value) pairs, and ``notes`` are shown first, as warnings."""

    title: str
    subtitle: str
    highlights: Sequence[tuple[str, str]]
    notes: Sequence[str]
    sections: Sequence[Section]
    footer: str
    author: str = ""

    def blocks(self) -> list[Block]:
        return [block for section in self.sections for block in section.blocks]

    def figures(self) -> list[Figure]:
        return [block for block in self.blocks() if isinstance(block, Figure)]


def footer(seed: object) -> str:
    """What a reader needs to repeat the run."""
    software = ", ".join(f"{name} {number}" for name, number in versions().items())
    return f"Seed {seed}. Made with {software}."
