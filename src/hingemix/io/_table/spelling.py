"""Says when two texts are one category, spelt in two ways."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

from hingemix.io._data.request import quoted

# With so many letters in both cases, a column is an alphabet, in which the case has a meaning.
_FEWEST_LETTERS_OF_AN_ALPHABET = 5


def normalised(text: str) -> str:
    """The text without its case, its surrounding blanks and its Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()


def is_alphabet(values: Iterable[str]) -> bool:
    letters = Counter(value.casefold() for value in set(values) if len(value) == 1)
    return sum(count > 1 for count in letters.values()) >= _FEWEST_LETTERS_OF_AN_ALPHABET


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each text, the most frequent spelling of it."""
    if is_alphabet(counts):
        return {text: text for text in counts}
    usual: dict[str, str] = {}
    ranked = sorted(counts, key=lambda text: (-counts[text], text))
    return {text: usual.setdefault(normalised(text), text.strip()) for text in ranked}


def spelling_note(name: str, usual: Mapping[str, str]) -> str | None:
    """Tells of the texts that ``usual_spellings`` joined, if it joined any."""
    sizes = Counter(usual.values())
    joined = [spelling for spelling, size in sizes.items() if size > 1]
    if not joined:
        return None
    example = quoted(text for text, spelling in usual.items() if spelling == joined[0])
    others = f", and likewise for {len(joined) - 1:,} more" if len(joined) > 1 else ""
    return f"In column {name!r}, the spellings {example} count as one{others}."
