"""The chunks of Dask arrays and data frames as blocks. Dask places the work, and repeats lost work.

A merge or a shuffle gives its rows in another order each time it is computed. So X, y and the
weights must come from one run of one graph. Dask's optimiser would give each column selection its
own copy of the shuffle, so frames that belong together are not optimised.
"""

import sys
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from numpy.typing import NDArray
from sklearn.utils.validation import check_array, column_or_1d

from hingemix._compute.blocks import Block, Blocks, add, is_dask, unchanged
from hingemix._compute.stored import StoredArray

_RESULTS_PER_SUM = 8


def compute_together(collections: Sequence[Any]) -> list[Any]:
    """Each collection as a NumPy or pandas object, from one run of their joint graph."""
    if len(collections) == 1:
        return [collections[0].compute()]
    keys = [each.__dask_keys__() for each in collections]
    results = get_scheduler(collections=collections)(_joint_graph(collections), keys)
    finishers = [each.__dask_postcompute__() for each in collections]
    return [finish(parts, *more) for parts, (finish, more) in zip(results, finishers, strict=True)]


def _joint_graph(collections: Sequence[Any]) -> dict:
    graph = {key: task for each in collections for key, task in each.__dask_graph__().items()}
    # The shuffles that change the order of rows end in a task that Dask calls a barrier.
    if barriers := {key for key in graph if "barrier-" in str(key)}:
        needed = (cull(graph, list(flatten(each.__dask_keys__())))[0] for each in collections)
        if len({frozenset(barriers & set(tasks)) for tasks in needed}) > 1:
            warnings.warn(
                "X, y and the weights do not come from the same Dask shuffle, so rows may meet "
                "the wrong labels. Pass columns of one data frame, as in fit(table[names], "
                "table.y), or call persist() on the frame before you take arrays from it.",
                stacklevel=2,
            )
    return graph


def as_matrix(X: Any, *, optimise: bool) -> Any:
    """``X`` as a Dask array with known chunks, each of whole rows."""
    if isinstance(X, da.Array):
        return _with_known_chunks(X).rechunk(dict.fromkeys(range(1, X.ndim), -1))
    if X.ndim != 2:
        return as_column(X)
    return _from_frame(X.optimize() if optimise else X, _numbers)


def as_column(values: Any, chunks: Any = -1) -> Any:
    """Labels or weights as a Dask array with known chunks. A NumPy array is cut into ``chunks``."""
    if isinstance(values, StoredArray):
        return values.to_dask()
    if not is_dask(values):
        return da.from_array(values, chunks, name=False)
    if isinstance(values, da.Array):
        return _with_known_chunks(values)
    return _from_frame(values, column_or_1d)


def _numbers(frame: Any) -> NDArray:
    types = [np.float64, np.float32, np.uint8]
    options = {"ensure_min_samples": 0, "ensure_min_features": 0, "ensure_all_finite": False}
    return check_array(frame, dtype=types, **options)


def _from_frame(frame: Any, convert: Callable[[Any], NDArray]) -> Any:
    """Each partition is converted as a pandas object in memory would be."""
    meta, name = convert(frame._meta), f"values-{uuid4().hex}"
    zeros, graph = (0,) * (meta.ndim - 1), dict(frame.__dask_graph__())
    keys = frame.__dask_keys__()
    graph.update({(name, i, *zeros): (convert, key) for i, key in enumerate(keys)})
    chunks = ((np.nan,) * len(keys), *((n,) for n in meta.shape[1:]))
    return _with_known_chunks(da.Array(graph, name, chunks, meta=meta))


def _with_known_chunks(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


class DaskBlocks(Blocks):
    """On a cluster, the workers keep the blocks for as long as this object lives.

    ``X`` comes from ``as_matrix``, and ``y`` and the weights are None or flat.
    """

    def __init__(self, X: Any, y: Any, weights: Any) -> None:
        self.shape, self.dtype = X.shape, X.dtype
        columns = [None if each is None else as_column(each, X.chunks[:1]) for each in (y, weights)]
        graph = _joint_graph([X, *(each for each in columns if each is not None)])
        ends = pairwise(accumulate(X.chunks[0], initial=0))
        filled = {i: slice(start, stop) for i, (start, stop) in enumerate(ends) if start < stop}
        self.spans = list(filled.values())
        name, parts = f"rows-{uuid4().hex}", [_parts(each, self.spans) for each in columns]
        self._keys = [(name, i) for i in filled]
        # One task holds a block's rows and labels, so a lost block is computed again as a whole.
        for (i, rows), *beside in zip(filled.items(), *parts, strict=True):
            graph[name, i] = (partial(_block, rows), (X.name, i, 0), *beside)
        self._get, self._graph = get_scheduler(collections=[X]), graph
        if _has_client():
            futures = self._get(graph, self._keys, sync=False)
            self._graph = dict(zip(self._keys, futures, strict=True))

    def sum(self, function: Callable[[Block], Any], then: Callable[[Any], Any] = unchanged) -> Any:
        graph, token = dict(self._graph), uuid4().hex
        # Partial functions hide their arguments, which Dask would search for keys.
        tasks: list[tuple] = [(partial(_call, function), key) for key in self._keys]
        name = f"block-{token}"
        while True:
            keys = [(name, len(graph) + i) for i in range(len(tasks))]
            graph.update(zip(keys, tasks, strict=True))
            name = f"add-{token}"
            if len(keys) <= _RESULTS_PER_SUM:
                graph[name] = (partial(_total, then), *keys)
                return self._get(graph, name)
            firsts = range(0, len(keys), _RESULTS_PER_SUM)
            tasks = [(partial(_total, unchanged), *keys[i : i + _RESULTS_PER_SUM]) for i in firsts]


def map_rows(function: Callable[[Any], NDArray], X: Any, example: NDArray) -> Any:
    """A lazy array of each chunk's result, whose rows are like those of ``example``."""
    name, zeros = f"predict-{uuid4().hex}", (0,) * (example.ndim - 1)
    task = partial(_unless_empty, function, example[:0])
    tasks: dict = {(name, i, *zeros): (task, (X.name, i, 0)) for i in range(X.numblocks[0])}
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[X])
    chunks = (X.chunks[0], *((n,) for n in example.shape[1:]))
    return da.Array(graph, name, chunks, meta=example[:0])


def _has_client() -> bool:
    get = get_scheduler()
    client_type = getattr(sys.modules.get("distributed"), "Client", ())
    return isinstance(getattr(get, "__self__", None), client_type)


def _parts(column: Any, runs: list[slice]) -> list[tuple | None]:
    """For each run of rows, a task that joins its values from the column's chunks."""
    if column is None:
        return [None] * len(runs)
    starts = list(accumulate(column.chunks[0], initial=0))
    tasks: list[tuple | None] = []
    for rows in runs:
        touched = range(bisect_right(starts, rows.start) - 1, bisect_left(starts, rows.stop))
        # An empty chunk may have another type than the rest, so it is left out.
        used = [i for i in touched if starts[i] < starts[i + 1]]
        cuts = [slice(max(rows.start - starts[i], 0), rows.stop - starts[i]) for i in used]
        tasks.append((partial(_join, cuts), *((column.name, i) for i in used)))
    return tasks


def _join(cuts: list[slice], *chunks: NDArray) -> NDArray:
    return np.concatenate([chunk[cut] for chunk, cut in zip(chunks, cuts, strict=True)])


def _block(rows: slice, X: Any, y: Any, weights: Any) -> Block:
    if any(
        each is not None and each.shape[0] != rows.stop - rows.start for each in (X, y, weights)
    ):
        raise ValueError(
            "A Dask chunk has another length each time it is computed. Call persist() on the data."
        )
    return Block(rows.start, X, y, weights)


def _call(function: Callable[[Block], Any], block: Block) -> Any:
    return function(block)


def _total(then: Callable[[Any], Any], *results: Any) -> Any:
    return then(reduce(add, results))


def _unless_empty(function: Callable[[Any], NDArray], empty: NDArray, X: Any) -> NDArray:
    return function(X) if X.shape[0] else empty
