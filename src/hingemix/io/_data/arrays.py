"""Builds a data set from named arrays: those of a MATLAB file, a NumPy file or an IDX folder.

Names and shapes decide which variables are the samples and the labels of each split, and along
which axis the samples lie.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.rows import Matrix
from hingemix.io._data.dataset import (
    Dataset,
    Split,
    as_targets,
    check_sparse_shape,
    picture_shape,
    square_picture_shape,
)
from hingemix.io._data.request import Request, listing, option, quoted, split_names

# The axis along which the samples lie.
_AXES = {"rows": 0, "columns": -1}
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
    # Labels that the caller does not want. Their length still shows which way the samples lie.
    unread_labels: str | None = None


def from_arrays(variables: Variables, request: Request, *, matlab: bool = False) -> Dataset:
    """``matlab`` says that samples in columns are as likely as samples in rows."""
    sources = choose_sources(variables, request)
    notes = [describe_source(split, source, len(sources)) for split, source in sources.items()]
    labels = {
        split: _labels(source.labels, variables[source.labels], notes)
        for split, source in sources.items()
        if source.labels
    }
    axis = _sample_axis(variables, sources, labels, request, matlab)
    splits = {
        split: _split(variables, source, labels.get(split), axis)
        for split, source in sources.items()
    }
    first = variables[sources["train"].samples[0]]
    if axis and first.ndim > 1:
        notes.append(f"Each {'column' if first.ndim == 2 else 'last-axis slice'} is one sample.")
    elif (
        matlab
        and first.ndim == 2
        and not (labels or request.samples_in or sources["train"].unread_labels)
    ):
        notes.append(f"Each row is taken for one sample; {option('samples_in')} changes that.")
    image_shape = picture_shape(_sample_shape(first, axis))
    if image_shape is None and (image_shape := square_picture_shape(splits["train"].X)):
        side = image_shape[0]
        notes.append(f"The samples look like {side} × {side} pictures, and are shown row by row.")
    used = {name for source in sources.values() for name in [*source.samples, source.labels]}
    used.update(split_names(request.ignore, variables))
    unused = [name for name in variables if name not in used]
    if len(splits) == 1 and (marker := _find_split_vector(variables, unused, splits["train"])):
        splits = _divide(splits["train"], variables[marker].ravel())
        unused.remove(marker)
        notes.append(f"{marker!r} gives the splits: 1 is training, 2 validation and 3 test.")
    if unused:
        notes.append(f"Not used: {quoted(unused)}.")
    return Dataset(
        splits["train"],
        splits.get("validation"),
        splits.get("test"),
        target_name=sources["train"].labels,
        image_shape=image_shape,
        notes=tuple(dict.fromkeys(notes)),
    )


def describe_source(split: str, source: Source, n_splits: int) -> str:
    title = {"train": "Training samples" if n_splits > 1 else "Samples"}
    start = f"{title.get(split, f'{split.capitalize()} samples')}: {quoted(source.samples)}"
    if source.classes:
        return f"{start}, each labelled with the number in its name."
    return (
        f"{start}, with the labels {source.labels!r}." if source.labels else f"{start}, no labels."
    )


def _labels(name: str, value: Any, notes: list[str]) -> NDArray:
    if sparse.issparse(value):
        check_sparse_shape(value)
        value = value.toarray()
    value = np.atleast_1d(value.squeeze())
    if value.ndim == 1:
        return as_targets(value, repr(name))
    if value.ndim == 2 and value.dtype.kind in "biuf" and np.isin(value, (-1, 0, 1)).all():
        for axis in (1, 0):
            if ((value == 1).sum(axis) == 1).all():
                notes.append("The labels are one-hot; the classes are numbered from 0.")
                return value.argmax(axis).astype(np.int64)
    raise ValueError(
        f"{name!r} has the shape {value.shape}, but labels must be a vector or one-hot. "
        f"Name others with {option('target')}."
    )


def _sample_shape(array: Any, axis: int) -> tuple[int, ...]:
    if array.ndim == 1:
        return array.shape if axis else ()
    return array.shape[:-1] if axis else array.shape[1:]


def _n_samples(array: Any, axis: int) -> int:
    # MATLAB's single rows arrive as vectors. Along axis -1, a vector counts as one sample.
    return 1 if array.ndim == 1 and axis else array.shape[axis]


def _sample_axis(
    variables: Variables,
    sources: dict[str, Source],
    labels: dict[str, NDArray],
    request: Request,
    matlab: bool,
) -> int:
    """The one axis that agrees with the labels' lengths and gives every sample the same shape."""
    arrays = [variables[name] for source in sources.values() for name in source.samples]
    axes = [_AXES[request.samples_in]] if request.samples_in else [0, -1]
    for split, y in labels.items():
        source = sources[split]
        array = variables[source.samples[0]]
        axes = [axis for axis in axes if _n_samples(array, axis) == len(y)]
        if not axes:
            raise error_with_variables(
                variables,
                f"Unequal lengths: {source.labels!r} has {len(y):,} labels, but "
                f"{source.samples[0]!r} has the shape {array.shape}.",
            )
    axes = [axis for axis in axes if len({_sample_shape(array, axis) for array in arrays}) == 1]
    if not axes:
        raise error_with_variables(
            variables, "The sample variables differ in their numbers of features."
        )
    if request.layout:
        width = request.layout.n_features
        axes = [a for a in axes if math.prod(_sample_shape(arrays[0], a)) == width] or axes
    if unread_labels := sources["train"].unread_labels:
        axes = [
            a for a in axes if _n_samples(arrays[0], a) in variables[unread_labels].shape
        ] or axes
    if len(axes) == 1 or not matlab:
        return axes[0]
    labelled = bool(labels or sources["train"].classes)
    return _likelier_axis(arrays[0], sources["train"].samples[0], labelled)


def _likelier_axis(array: Any, name: str, labelled: bool) -> int:
    if array.ndim == 1:
        return 0
    if array.ndim > 2:
        likely = [axis for axis in (0, -1) if len(set(_sample_shape(array, axis)[:2])) == 1]
    else:
        likely = [axis for axis in (0, -1) if square_picture_shape(array.T if axis else array)]
    if len(likely) == 1:
        return likely[0]
    if array.ndim == 2 and not labelled:
        return 0
    raise ValueError(
        f"{name!r} has the shape {array.shape}, and its samples could be its rows or its "
        f"columns. Say which with {option('samples_in')}."
    )


def _split(variables: Variables, source: Source, y: NDArray | None, axis: int) -> Split:
    parts = [as_rows(variables[name], axis) for name in source.samples]
    if source.classes:
        y = np.repeat(np.array(source.classes, np.int64), [part.shape[0] for part in parts])
    if len(parts) == 1:
        return Split(parts[0], y)
    if any(map(sparse.issparse, parts)):
        return Split(sparse.vstack([sparse.csr_matrix(part) for part in parts], "csr"), y)
    return Split(np.concatenate(parts), y)


def as_rows(array: Any, axis: int) -> Matrix:
    narrow = {"b1": np.uint8, "u1": np.uint8, "f2": np.float32, "f4": np.float32}
    dtype = narrow.get(array.dtype.str[1:], np.float64)
    if sparse.issparse(array):
        check_sparse_shape(array)
        return sparse.csr_matrix(array.T if axis else array, dtype=dtype)
    rows = np.ascontiguousarray(np.moveaxis(array, axis, 0), dtype=dtype)
    return rows.reshape(_n_samples(array, axis), -1)


def _find_split_vector(variables: Variables, names: list[str], whole: Split) -> str | None:
    for name in filter(_is_split_vector, names):
        marks = variables[name]
        if isinstance(marks, np.ndarray) and marks.dtype.kind in "iuf":
            fits = marks.size == whole.X.shape[0] and np.isin(marks, (1, 2, 3)).all()
            if fits and (marks == 1).any():
                return name
    return None


def _divide(whole: Split, marks: NDArray) -> dict[str, Split]:
    rows = {"train": marks == 1, "validation": marks == 2, "test": marks == 3}
    return {
        split: Split(whole.X[chosen], None if whole.y is None else whole.y[chosen])
        for split, chosen in rows.items()
        if chosen.any()
    }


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
        raise error_with_variables(
            variables, "There is no matrix of real numbers to take the samples from."
        )
    if targets and len(targets) != len(groups):
        raise error_with_variables(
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


def error_with_variables(variables: Variables, problem: str) -> ValueError:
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
        raise error_with_variables(variables, f"There is no variable {quoted(unknown)}.")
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
        raise error_with_variables(
            variables, f"Name one, two or three sample variables, not {len(names)}."
        )
    if unusable := [name for name in names if not _is_numeric(variables[name])]:
        raise error_with_variables(
            variables, f"{quoted(unusable)} is not an array of real numbers."
        )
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
        raise error_with_variables(variables, "No variable is named like training samples.")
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
            if not _is_split_vector(name) and _looks_like_classes(variables[name], lengths)
        ]
    )


def _looks_like_classes(value: Any, lengths: tuple[int, ...]) -> bool:
    if not (isinstance(value, np.ndarray) and _is_vector(value) and value.size in lengths):
        return False
    return value.dtype.kind in "biufUS" and 2 <= len(np.unique(value)) <= value.size / 2


def _is_split_vector(name: str) -> bool:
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
            raise error_with_variables(
                variables, f"Each of {quoted(names)} could hold the samples."
            )
        classes = [int(match[2]) for match in matches]
        return Source([match[0] for match in matches], classes=classes if wanted else None)
    if not wanted:
        return Source(names, unread_labels=labels[0] if len(labels) == 1 else None)
    if len(labels) > 1:
        raise error_with_variables(variables, f"Each of {quoted(labels)} could hold the labels.")
    return Source(names, labels[0] if labels else None)
