"""Decides, from names and shapes, which variables are the samples and labels of each split."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from hingemix.io._data.request import Request, listing, option, quoted, split_names

Variables = dict[str, Any]

_SPLIT_WORDS = {
    "train": "training|train|trn|tr",
    "validation": "validation|validate|valid|val|vali|dev|cv|va",
    "test": "testing|test|t10k|tst|te|ts",
}
_SAMPLE_WORDS = "x|data|images?|imgs?|features?|feats?|fea|inputs?|samples?|patterns?|digits"
_LABEL_WORDS = "y|labels?|lbls?|labs?|targets?|class|classes|gnd|outputs?"
_ROLE_WORDS = f"{_SAMPLE_WORDS}|{_LABEL_WORDS}|set"
_SPLITS_BY_COUNT = {1: ["train"], 2: ["train", "test"], 3: ["train", "validation", "test"]}


@dataclass(frozen=True)
class Source:
    """Where one split is. Several matrices are one per class, which ``classes`` names."""

    samples: list[str]
    labels: str | None = None
    classes: list[int] | None = None
    # Labels that the caller has declined. Their length still shows which way the samples lie.
    declined: str | None = None


def choose_sources(variables: Variables, request: Request) -> dict[str, Source]:
    """The source of each split that the file has, "train" first."""
    ignored = _named(variables, request.ignore)
    targets = _named(variables, request.target or None)
    free = {name: value for name, value in variables.items() if name not in ignored}
    if request.features is None:
        groups = _find_samples({name: free[name] for name in free if name not in targets})
    else:
        groups = _name_samples(variables, _named(variables, request.features))
    if not groups:
        raise refusal(variables, "There is no matrix of real numbers to take the samples from.")
    if targets and len(targets) != len(groups):
        raise refusal(
            variables, f"{len(groups)} splits need as many label variables, not {len(targets)}."
        )
    sources = {}
    for position, (split, names) in enumerate(groups.items()):
        if targets:
            labels = [targets[position]]
        else:
            labels = _find_labels(free, names, [n for group in groups.values() for n in group])
        sources[split] = _source(variables, names, labels, request)
    return sources


def may_be_wanted(name: str, request: Request) -> bool:
    """Whether an option asks for a variable or a part of it, or its name suggests data."""
    if name in split_names(request.ignore, []):
        return False
    asked = [*split_names(request.features, []), *split_names(request.target or None, [])]
    if any(re.split(r"[.{]", each)[0] == name for each in asked):
        return True
    if request.features is None and (_is_called(name, _SAMPLE_WORDS) or _split_of(name)):
        return True
    return request.target is None and _is_called(name, _LABEL_WORDS)


def refusal(variables: Variables, problem: str) -> ValueError:
    """An error that lists the variables, and the options that pick among them."""
    found = listing(f"{name!r} {_describe(value)}" for name, value in variables.items())
    return ValueError(
        f"{problem} Variables found: {found or 'none'}. Name the samples with "
        f"{option('features')} and the labels with {option('target')}; for several splits, list "
        "them as train,test or train,validation,test."
    )


def _describe(value: Any) -> str:
    kinds = {"U": "text", "S": "text", "O": "objects", "V": "records"}
    shape = " × ".join(map(str, value.shape)) or "one value"
    return f"({shape}, {kinds.get(value.dtype.kind, value.dtype.name)})"


def _named(variables: Variables, given: Any) -> list[str]:
    names = split_names(given, variables)
    if unknown := [name for name in names if name not in variables]:
        raise refusal(variables, f"There is no variable {quoted(unknown)}.")
    return names


def _words(name: str) -> list[str]:
    """ "trainData_2" gives "train", "data" and "2"."""
    return [word.lower() for word in re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _split_of(name: str) -> str | None:
    for word in reversed(_words(name)):
        for split, spellings in _SPLIT_WORDS.items():
            if re.fullmatch(f"({_ROLE_WORDS})?({spellings})({_ROLE_WORDS})?", word):
                return split
    return None


def _is_called(name: str, role_words: str) -> bool:
    split = "|".join(_SPLIT_WORDS.values())
    pattern = f"({split})?({role_words})({split})?"
    return any(re.fullmatch(pattern, word) for word in _words(name.rpartition(".")[2]))


def _is_numeric(value: Any) -> bool:
    return value.dtype.kind in "biuf" and value.ndim > 0 and 0 not in value.shape


def _is_vector(value: Any) -> bool:
    return value.ndim > 0 and sum(length != 1 for length in value.shape) <= 1


def _name_samples(variables: Variables, names: list[str]) -> dict[str, list[str]]:
    if len(names) not in _SPLITS_BY_COUNT:
        raise refusal(variables, f"Name one, two or three sample variables, not {len(names)}.")
    if unusable := [name for name in names if not _is_numeric(variables[name])]:
        raise refusal(variables, f"{quoted(unusable)} is not an array of real numbers.")
    return {split: [name] for split, name in zip(_SPLITS_BY_COUNT[len(names)], names, strict=True)}


def _find_samples(variables: Variables) -> dict[str, list[str]]:
    usable = [
        name
        for name, value in variables.items()
        if _is_numeric(value) and not _is_called(name, _LABEL_WORDS)
    ]
    # A vector is taken for one feature only if it is named like samples and no matrix is there.
    names = [name for name in usable if not _is_vector(variables[name])] or [
        name for name in usable if _is_called(name, _SAMPLE_WORDS)
    ]
    groups = {split: [name for name in names if _split_of(name) == split] for split in _SPLIT_WORDS}
    groups["train"] = groups["train"] or [name for name in names if _split_of(name) is None]
    found = {
        split: [name for name in group if _is_called(name, _SAMPLE_WORDS)] or group
        for split, group in groups.items()
        if group
    }
    if len(found) == 1:
        return {"train": next(iter(found.values()))}
    if found and "train" not in found:
        raise refusal(variables, "No variable is named like training samples.")
    return found


def _find_labels(variables: Variables, samples: list[str], taken: list[str]) -> list[str]:
    """The variables that could be the labels of ``samples``."""
    candidates = [
        name
        for name, value in variables.items()
        if name not in taken and value.ndim > 0 and _split_of(name) == _split_of(samples[0])
    ]
    lengths = variables[samples[0]].shape
    named = [name for name in candidates if _is_called(name, _LABEL_WORDS)]
    fitting = [name for name in named if set(variables[name].shape) - {1} & set(lengths)]
    return (
        fitting
        or named
        or [
            name
            for name in candidates
            if not is_split_vector(name) and _looks_like_classes(variables[name], lengths)
        ]
    )


def _looks_like_classes(value: Any, lengths: tuple[int, ...]) -> bool:
    if not (isinstance(value, np.ndarray) and _is_vector(value) and value.size in lengths):
        return False
    return value.dtype.kind in "biufUS" and 2 <= len(np.unique(value)) <= value.size / 2


def is_split_vector(name: str) -> bool:
    """MatConvNet's convention: ``set`` is 1, 2 or 3 for training, validation and test samples."""
    return name.rpartition(".")[2] == "set"


def _source(variables: Variables, names: list[str], labels: list[str], request: Request) -> Source:
    wanted = request.target is not False
    if len(names) > 1:
        numbered = [re.fullmatch(r"(\D+)(\d+)", name) for name in names]
        matches = sorted(filter(None, numbered), key=lambda match: int(match[2]))
        prefixes = {match[1] for match in matches}
        # "X1" and "X2" could be anything; "train3" and "digit3" are the samples of class 3.
        per_class = len(prefixes) == 1 and (
            _split_of(names[0]) or _words(names[0])[0] in ("digit", "class")
        )
        if labels or len(matches) < len(names) or not per_class:
            raise refusal(variables, f"Each of {quoted(names)} could hold the samples.")
        classes = [int(match[2]) for match in matches]
        return Source([match[0] for match in matches], classes=classes if wanted else None)
    if not wanted:
        return Source(names, declined=labels[0] if len(labels) == 1 else None)
    if len(labels) > 1:
        raise refusal(variables, f"Each of {quoted(labels)} could hold the labels.")
    return Source(names, labels[0] if labels else None)
