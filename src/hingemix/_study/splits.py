"""Prepares the study's data: picks the classes, makes the missing splits, and scales them."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Indices, Matrix
from hingemix._scaling import Scale, apply_scaling, learn_scaling
from hingemix._study.settings import Settings
from hingemix._validation import check_matrix, encode_classes

#: X and y under "train" and, where the data has them, "validation" and "test".
Labelled = Mapping[str, tuple[Matrix, NDArray]]


@dataclass(frozen=True, eq=False)
class Samples:
    """``codes`` index the classes. ``rows`` are positions in the data's own split ``source``."""

    X: Matrix
    codes: Indices
    rows: Indices
    source: str

    def __len__(self) -> int:
        return len(self.codes)

    def where(self, keep: NDArray[np.bool_]) -> "Samples":
        if keep.all():
            return self
        return Samples(self.X[keep], self.codes[keep], self.rows[keep], self.source)


@dataclass(frozen=True, eq=False)
class Splits:
    """``search`` trains each λ. It is ``train`` without any rows that became ``validation``."""

    classes: NDArray
    train: Samples
    search: Samples
    validation: Samples
    test: Samples
    #: The data was already cut to two classes, labelled ±1, so ``--classes`` had nothing to choose.
    classes_ignored: bool = False

    @property
    def parts(self) -> dict[str, Samples]:
        return {name: getattr(self, name) for name in ("train", "search", "validation", "test")}


def make_splits(data: Labelled, settings: Settings) -> Splits:
    _check_labels(data)
    ignored = _names_lost(data["train"][1], settings.classes)
    classes = _choose_classes(data, None if ignored else settings.classes)
    given = {name: _samples(name, X, y, classes) for name, (X, y) in data.items()}
    random = np.random.default_rng(settings.seed)
    train, validation, test = given["train"], given.get("validation"), given.get("test")
    if test is None:
        train, test = _hold_out(train, settings.test_share, "test", random)
    search = train
    if validation is None:
        search, validation = _hold_out(train, settings.validation_share, "validation", random)
    return Splits(classes, train, search, validation, test, ignored)


def _check_labels(data: Labelled) -> None:
    for name, (X, y) in data.items():
        if X.shape[0] != len(y):
            raise ValueError(f"The {name} split has {X.shape[0]:,} samples but {len(y):,} labels.")
        # None marks a missing word, and NaN, which differs from itself, a missing number.
        if len(gaps := np.flatnonzero((y != y) | np.equal(y, np.array(None)))):
            raise ValueError(f"Sample {gaps[0] + 1:,} of the {name} split has no label.")


def _names_lost(labels: NDArray, wanted: Sequence[str] | None) -> bool:
    """Whether two classes are asked for by name, in data that calls its only two −1 and +1.

    Courses hand out two digits of MNIST in that form.
    """
    if wanted is None or labels.dtype.kind not in "if" or np.unique(labels).tolist() != [-1, 1]:
        return False
    return len(set(wanted)) == 2 and not {_number(word) for word in wanted} <= {-1, 1}


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None


def _choose_classes(data: Labelled, wanted: Sequence[str] | None) -> NDArray:
    labels = data["train"][1]
    if wanted is not None:
        found = np.unique(labels)
        chosen = sorted({_find_class(word, found) for word in wanted})
        if len(chosen) < 2:
            raise ValueError("--classes needs two different classes.")
        return found[chosen]
    classes, _ = encode_classes(labels)
    for name, (_, y) in data.items():
        if unseen := sorted(set(y.tolist()) - set(classes.tolist())):
            raise ValueError(
                f"The {name} split has classes that the training split lacks: {_list(unseen)}. "
                "Choose two that both have with --classes."
            )
    return classes


def _find_class(word: str, found: NDArray) -> int:
    labels = found.tolist()
    if (label := _number(word) if found.dtype.kind in "biuf" else word) in labels:
        return labels.index(label)
    message = f"The training split has no class {word!r}. Its classes are {_list(labels)}."
    if len(labels) > 1:
        example = shlex.join(str(int(one) if isinstance(one, bool) else one) for one in labels[:2])
        message += f" Type two of them, as in --classes {example}, or leave --classes out."
    raise ValueError(message)


def _list(labels: list) -> str:
    return ", ".join(map(repr, labels[:30])) + (", ..." if len(labels) > 30 else "")


def _samples(name: str, X: Matrix, y: NDArray, classes: NDArray) -> Samples:
    positions = {label: code for code, label in enumerate(classes.tolist())}
    codes = np.array([positions.get(label, -1) for label in y.tolist()], dtype=np.int64)
    if not (codes >= 0).any():
        raise ValueError(f"The {name} split has no sample of classes {_list(classes.tolist())}.")
    return Samples(check_matrix(X), codes, np.arange(len(y)), name).where(codes >= 0)


def _hold_out(
    samples: Samples, share: float, purpose: str, random: np.random.Generator
) -> tuple[Samples, Samples]:
    """The rest, and ``share`` of each class. Every class keeps a row, however rare it is."""
    held = np.zeros(len(samples), dtype=bool)
    for code in np.unique(samples.codes):
        members = random.permutation(np.flatnonzero(samples.codes == code))
        held[members[: min(round(share * len(members)), len(members) - 1)]] = True
    if not held.any():
        raise ValueError(
            f"{len(samples):,} training samples are too few to spare {100 * share:g}% as a "
            f"{purpose} split. Give more samples, or a larger --{purpose}-share."
        )
    return samples.where(~held), samples.where(held)


def rescale(splits: Splits, scale: Scale) -> tuple[Splits, str]:
    """The splits, scaled by statistics of the training rows, and a sentence that says how."""
    X = splits.train.X
    offsets, divisors = learn_scaling(X, scale)
    if divisors is None:
        low, high = float(X.min()), float(X.max())
        return splits, f"The features are used as they are, with values from {low:g} to {high:g}."
    # ``search`` may be ``train`` itself, and is then scaled only once.
    new = {
        part: replace(part, X=apply_scaling(part.X, offsets, divisors))
        for part in set(splits.parts.values())
    }
    parts: dict[str, Any] = {name: new[part] for name, part in splits.parts.items()}
    scaled = replace(splits, **parts)
    centred = "" if offsets is None else "centred and "
    return scaled, {
        Scale.standard: f"Each feature was {centred}divided by its deviation "
        "over the training rows.",
        Scale.range: f"Each feature was {centred}scaled to lie within ±1 over the training rows.",
        Scale.max: f"All features were divided by {divisors[0]:g}, their largest absolute value "
        "in training.",
    }[scale]
