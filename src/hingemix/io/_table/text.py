"""Tells what a text column holds, and turns categories and free text into features."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Floats
from hingemix.io._data.booleans import respell_booleans
from hingemix.io._table.dates import Dates, are_dates
from hingemix.io._table.spelling import is_alphabet, normalised, usual_spellings

MAX_CATEGORIES = 1000
# Beyond this many, text that seldom repeats is taken for names or identifiers.
_FEW_CATEGORIES = 30
_MOST_UNPOOLED_CATEGORIES = 200
# A category is rare with under a hundredth of the rows, but always with 1 and never with 10.
_RARE_COUNTS = (2, 10)
_MOST_WORDS = 20_000
_TEXTS_INSPECTED = 2000
_WORD = re.compile(r"\w\w+")


def count_values(cells: NDArray) -> Counter[str]:
    """How often each text stands in a column. A blank one is missing."""
    counts = Counter(cells.tolist())
    return Counter({text: count for text, count in counts.items() if text and text.strip()})


@dataclass(frozen=True)
class Categories:
    """A 0/1 feature for each value, and a last one for the rare values if there are any."""

    values: tuple[str, ...]
    rare: tuple[str, ...] = ()
    #: Whether rare values were looked for.
    pools: bool = False
    #: Whether other spellings of a value are other values.
    is_exact: bool = True

    @classmethod
    def learn(cls, counts: Mapping[str, int], *, pools: bool) -> Self:
        totals: Counter[str] = Counter()
        for text, usual in usual_spellings(counts).items():
            totals[usual] += counts[text]
        rare: set[str] = set()
        if pools and totals.total() > _FEW_CATEGORIES:
            least = np.clip(totals.total() // 100, *_RARE_COUNTS)
            frequent = totals.most_common(_MOST_UNPOOLED_CATEGORIES)
            rare = totals.keys() - {value for value, count in frequent if count >= least}
            rare = rare if len(rare) > 1 else set()
        return cls(
            tuple(sorted(totals.keys() - rare)), tuple(sorted(rare)), pools, is_alphabet(counts)
        )

    def learnt_again(self, name: str, cells: NDArray) -> Self:
        return self.learn(count_values(cells), pools=self.pools)

    def feature_names(self, name: str) -> list[str]:
        return [f"{name}={value}" for value in self.values] + [f"{name}:rare"] * bool(self.rare)

    @property
    def width(self) -> int:
        return len(self.values) + bool(self.rare)

    @cached_property
    def _positions(self) -> dict[str, int]:
        pooled = dict.fromkeys(map(self._key, self.rare), len(self.values))
        return pooled | {self._key(value): k for k, value in enumerate(self.values)}

    def _key(self, text: str) -> str:
        return text if self.is_exact else normalised(text)

    def encode(self, name: str, cells: NDArray) -> tuple[NDArray, list[str]]:
        """The features, and the unknown values. Those count as rare, or else as missing."""
        listed = respell_booleans(cells, self.values).tolist()
        found = {text: self._positions.get(self._key(text)) for text in set(listed) - {None}}
        unknown = sorted(text for text, code in found.items() if code is None and text.strip())
        found |= dict.fromkeys(unknown, len(self.values))
        known = {text: code for text, code in found.items() if code is not None}
        codes = np.array([known.get(cell, -1) for cell in listed], np.int64)
        return (codes[:, None] == np.arange(self.width)).astype(np.uint8), unknown


@dataclass(frozen=True, eq=False)
class Words:
    """TF-IDF: each word's count times its weight, with the row scaled to length 1."""

    vocabulary: tuple[str, ...]
    weights: Floats

    @classmethod
    def learn(cls, cells: NDArray) -> Self:
        texts = [cell or "" for cell in cells.tolist()]
        if not any(_WORD.search(normalised(text)) for text in texts):
            return cls((), np.empty(0))
        found = _vectorizer(max_features=_MOST_WORDS).fit(texts)
        return cls(tuple(found.get_feature_names_out().tolist()), found.idf_.astype(np.float64))

    def learnt_again(self, name: str, cells: NDArray) -> Self:
        return self.learn(cells)

    def feature_names(self, name: str) -> list[str]:
        return [f"{name}:{word}" for word in self.vocabulary]

    @property
    def width(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def _fitted(self) -> Any:
        vectorizer = _vectorizer(vocabulary=self.vocabulary)
        vectorizer.idf_ = self.weights
        return vectorizer

    def encode(self, name: str, cells: NDArray) -> tuple[Any, list[str]]:
        """The features. New words are usual, so none is reported."""
        if not self.vocabulary:
            return np.empty((len(cells), 0)), []
        return self._fitted.transform([cell or "" for cell in cells.tolist()]), []


def _vectorizer(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(preprocessor=normalised, **options)


Encoder = Categories | Dates | Words


def is_free_text(counts: Mapping[str, int]) -> bool:
    """Whether the texts seldom repeat, and are sentences or share their words."""
    n_values, n_rows = len(counts), sum(counts.values())
    if n_values <= min(n_rows / 2, max(_FEW_CATEGORIES, n_rows / 20)):
        return False
    texts = [text.split() for text in islice(counts, _TEXTS_INSPECTED)]
    lengths = [sum(_WORD.search(word) is not None for word in words) for words in texts]
    n_words = len({word for words in texts for word in words})
    shares_words = n_values > _FEW_CATEGORIES and n_words < len(texts) / 2
    return bool(np.mean(lengths) >= (1.5 if shares_words else 3))


def has_too_many_values(values: Collection[str], n_rows: int) -> bool:
    """Whether a feature for each value would make no sense."""
    most = min(MAX_CATEGORIES, max(_FEW_CATEGORIES, n_rows // 2))
    return len(values) > most and len(set(map(normalised, values))) > most


def learn_encoder(
    name: str,
    counts: Mapping[str, int],
    cells: NDArray,
    *,
    is_automatic: bool,
    may_be_dates: bool,
    date_order: str | None,
) -> Encoder:
    """Unless ``is_automatic``, there are no words and no pooling, and ``cells`` is not read."""
    if may_be_dates and are_dates(counts):
        return Dates.learn(name, counts, date_order)
    if is_automatic and is_free_text(counts):
        return Words.learn(cells)
    if not is_automatic and has_too_many_values(counts, len(cells)):
        raise ValueError(
            f"Column {name!r} has {len(counts):,} different texts in {len(cells):,} rows, such "
            f"as {min(counts)[:40]!r}: too many for categories. Leave it out with --ignore."
        )
    return Categories.learn(counts, pools=is_automatic)
