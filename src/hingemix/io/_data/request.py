"""The options of the readers, and how messages name them."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Names = str | Sequence[str]
_MOST_LISTED = 30


@dataclass(frozen=True)
class Layout:
    """The columns that a model was fitted on, which another file must supply."""

    n_features: int
    feature_names: Sequence[str] | None = None
    text_names: Sequence[str] = ()
    target_name: str | None = None
    # Whether the labels are text, even where a file has only those that look like numbers.
    text_target: bool = False
    # ``Dataset.first_index`` of the training data.
    first_index: int | None = None
    # ``Dataset.missing`` of the training data.
    missing: Sequence[str] = ()


@dataclass(frozen=True)
class Request:
    """The options of ``read_data``, which describes them."""

    target: Names | Literal[False] | None = None
    features: Names | None = None
    ignore: Names | None = None
    text: Names | None = None
    test: str | os.PathLike | None = None
    samples_in: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    missing: Names | None = None
    first_index: int | None = None
    keep: Names | None = None
    sheet: str | None = None
    stream: bool = False
    layout: Layout | None = None

    def __post_init__(self) -> None:
        if self.samples_in not in (None, "rows", "columns"):
            raise ValueError(
                f"{option('samples_in')} must be 'rows' or 'columns'; got {self.samples_in!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"{option('decimal')} must be '.' or ','; got {self.decimal!r}.")
        if self.first_index not in (None, 0, 1):
            raise ValueError(f"{option('first_index')} must be 0 or 1; got {self.first_index!r}.")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"{option('skip_rows')} cannot be negative; got {self.skip_rows}.")

    @property
    def missing_words(self) -> list[str]:
        """Those that were given now, and those that the model was fitted with."""
        given = [word.strip() for word in as_list(self.missing)]
        return [*given, *(self.layout.missing if self.layout else ())]


def option(name: str, value: object = None) -> str:
    """An option as shell users and as Python users spell it."""
    flag = name.replace("_", "-")
    if value is None:
        return f"--{flag} ({name}= in Python)"
    if isinstance(value, bool):
        return f"--{'' if value else 'no-'}{flag} ({name}={value} in Python)"
    return f"--{flag} {value!r} ({name}={value!r} in Python)"


def listing(items: Iterable[str]) -> str:
    """Items joined by commas, with the middle of a long list left out."""
    shown = list(items)
    if len(shown) > _MOST_LISTED:
        shown[_MOST_LISTED - 3 : -3] = [f"... {len(shown) - _MOST_LISTED:,} more ..."]
    return ", ".join(shown)


def quoted(names: Iterable[str]) -> str:
    """Names in quotes, with control characters escaped."""
    return listing(repr(str(name)) for name in names)


def as_list(names: Names | None) -> list[str]:
    if names is None:
        return []
    return [str(names)] if isinstance(names, str | int) else [str(name) for name in names]


def _plain_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def find_names(wanted: Iterable[str], names: Sequence[str]) -> dict[str, int]:
    """The position of each wanted name that is there: as it is spelt, or else in another case."""
    exact = {name: j for j, name in enumerate(names)}
    alike: dict[str, list[int]] = {}
    for name, j in exact.items():
        alike.setdefault(_plain_name(name), []).append(j)
    found = {}
    for name in wanted:
        places = [exact[name]] if name in exact else alike.get(_plain_name(name), [])
        if len(places) > 1:
            raise ValueError(
                f"{name!r} could mean any of {quoted(names[j] for j in places)}. Spell it exactly."
            )
        if places:
            found[name] = places[0]
    return found


def split_names(names: Names | None, known: Iterable[str]) -> list[str]:
    """The names that an option gives. "a,b" is two, unless something is called "a,b"."""
    known = set(map(_plain_name, known))
    return [
        part
        for name in as_list(names)
        for part in ([name] if _plain_name(name) in known else map(str.strip, name.split(",")))
    ]
