"""The chunks of a Dask array as blocks. Dask places the work, and repeats what is lost."""

import sys
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from numpy.typing import NDArray

from hingemix._compute.blocks import Block, Blocks, add, is_dask, unchanged
from hingemix._compute.stored import StoredArray

_RESULTS_PER_SUM = 8


def as_dask(values: Any) -> Any:
    """An array with known chunks, each of whole rows."""
    if isinstance(values, StoredArray):
        return values.to_dask()
    if not is_dask(values):
        return da.from_array(values, name=False)
    if not isinstance(values, da.Array):
        values = values.to_dask_array()
    if np.isnan(values.shape).any():
        values = values.copy().compute_chunk_sizes()
    return values.rechunk(dict.fromkeys(range(1, values.ndim), -1))


class DaskBlocks(Blocks):
    """On a cluster, the workers keep the chunks for as long as this object lives."""

    def __init__(self, X: Any, y: Any, weights: Any) -> None:
        self.shape, self.dtype = X.shape, X.dtype
        columns: list[Any] = []
        for each in (y, weights):
            columns += [None, None] if each is None else [as_dask(each).rechunk(X.chunks[:1]), "i"]
        # Depending on a chunk of X brings its labels and weights to its worker, once.
        beside = da.blockwise(_pair, "i", X, "ij", *columns, meta=np.empty(0, object))
        if _has_client():
            X, beside = dask.persist(X, beside)
        self._get = get_scheduler(collections=[X])
        self._graph = {**X.__dask_graph__(), **beside.__dask_graph__()}
        ends = pairwise(np.cumsum([0, *X.chunks[0]]).tolist())
        filled = {i: slice(start, stop) for i, (start, stop) in enumerate(ends) if start < stop}
        self.spans = list(filled.values())
        self._keys = [((X.name, i, 0), (beside.name, i)) for i in filled]

    def sum(self, function: Callable[[Block], Any], then: Callable[[Any], Any] = unchanged) -> Any:
        graph, token = dict(self._graph), uuid4().hex
        # Partial functions hide their arguments, which Dask would search for keys.
        tasks: list[tuple] = [
            (partial(_call, function, rows.start), *keys)
            for rows, keys in zip(self.spans, self._keys, strict=True)
        ]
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
    graph = dask.highlevelgraph.HighLevelGraph.from_collections(name, tasks, dependencies=[X])
    chunks = (X.chunks[0], *((n,) for n in example.shape[1:]))
    return da.Array(graph, name, chunks, meta=example[:0])


def _has_client() -> bool:
    get = get_scheduler()
    client_type = getattr(sys.modules.get("distributed"), "Client", ())
    return isinstance(getattr(get, "__self__", None), client_type)


def _pair(X: Any, y: Any, weights: Any) -> tuple[Any, Any]:
    return y, weights


def _call(function: Callable[[Block], Any], start: int, X: Any, beside: tuple[Any, Any]) -> Any:
    return function(Block(start, X, *beside))


def _total(then: Callable[[Any], Any], *results: Any) -> Any:
    return then(reduce(add, results))


def _unless_empty(function: Callable[[Any], NDArray], empty: NDArray, X: Any) -> NDArray:
    return function(X) if X.shape[0] else empty
