"""Builds a data set from named arrays: those of a MATLAB file, an .npz file or an IDX folder."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.rows import Matrix
from hingemix.io._data.dataset import Dataset, Split, as_targets, check_sparse_shape
from hingemix.io._data.pictures import square_shape, stack_shape
from hingemix.io._data.request import Request, option, quoted, split_names
from hingemix.io._data.variables import (
    Source,
    Variables,
    choose_sources,
    is_split_vector,
    refusal,
)

# The axis along which the samples lie.
_AXES = {"rows": 0, "columns": -1}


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
        and not (labels or request.samples_in or sources["train"].declined)
    ):
        notes.append(f"Each row is taken for one sample; {option('samples_in')} changes that.")
    image_shape = stack_shape(_sample_shape(first, axis))
    if image_shape is None and (image_shape := square_shape(splits["train"].X)):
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
            raise refusal(
                variables,
                f"Unequal lengths: {source.labels!r} has {len(y):,} labels, but "
                f"{source.samples[0]!r} has the shape {array.shape}.",
            )
    axes = [axis for axis in axes if len({_sample_shape(array, axis) for array in arrays}) == 1]
    if not axes:
        raise refusal(variables, "The sample variables differ in their numbers of features.")
    if request.layout:
        width = request.layout.n_features
        axes = [a for a in axes if math.prod(_sample_shape(arrays[0], a)) == width] or axes
    if declined := sources["train"].declined:
        axes = [a for a in axes if _n_samples(arrays[0], a) in variables[declined].shape] or axes
    if len(axes) == 1 or not matlab:
        return axes[0]
    labelled = bool(labels or sources["train"].classes)
    return _break_tie(arrays[0], sources["train"].samples[0], labelled)


def _break_tie(array: Any, name: str, labelled: bool) -> int:
    if array.ndim == 1:
        return 0
    if array.ndim > 2:
        likely = [axis for axis in (0, -1) if len(set(_sample_shape(array, axis)[:2])) == 1]
    else:
        likely = [axis for axis in (0, -1) if square_shape(array.T if axis else array)]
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
    for name in filter(is_split_vector, names):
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
