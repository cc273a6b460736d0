"""Where independent tasks run: on this process's threads, or on a Dask cluster.

``open_executor`` is the one place that chooses. It takes the cluster when the caller has chosen
joblib's Dask backend. A task is an ordinary closure. The large objects that tasks share are sent
once, and wherever a task or its result refers to one of them, only its number travels.
"""

import io
import math
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar

import joblib

from hingemix._compute.threads import Workers, spans

Item = TypeVar("Item")
Result = TypeVar("Result")
Advance = Callable[[float], None]

# More tasks than threads even out their lengths.
_TASKS_PER_THREAD = 4
_is_allowed: ContextVar[bool] = ContextVar("is_allowed", default=True)


def chosen_client() -> Any:
    """The client of ``joblib.parallel_config(backend="dask")``. Tasks do not spread further."""
    if (distributed := sys.modules.get("distributed")) is None or not _is_allowed.get():
        return None
    client = getattr(joblib.parallel.get_active_backend()[0], "client", None)
    if not isinstance(client, distributed.Client):
        return None
    try:
        distributed.get_worker()
    except ValueError:
        return client
    return None


@contextmanager
def without_cluster() -> Iterator[None]:
    """For a fit within a fit, which would send the data again."""
    token = _is_allowed.set(False)
    try:
        yield
    finally:
        _is_allowed.reset(token)


class Cluster:
    """Has the ``count`` and ``map`` of ``Workers``. A task runs on one of a worker's threads.

    Inside tasks, ``advance`` is replaced by a counter whose total moves the caller's bar.
    """

    def __init__(self, shared: Sequence[Any], advance: Advance = lambda amount: None) -> None:
        import dask

        client = chosen_client()
        self._client, self._known = client, [advance, *shared]
        self.count = max(1, sum(client.nthreads().values()))
        # As a task and not scattered, so that the scheduler can restore it if every copy is lost.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            self._shared = client.submit(_SharedObjects, _dumps(list(shared), []), pure=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._shared.release()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        from distributed import as_completed

        client = self._client
        # Left alone, Dask would start every task on the one worker that has the shared objects.
        threads = [worker for worker, count in client.nthreads().items() for _ in range(count)]
        futures = [
            client.submit(
                *(_run, self._shared, _dumps(partial(function, item), self._known)),
                workers=threads[i % len(threads)] if threads else None,
                allow_other_workers=bool(threads),
                pure=False,
            )
            for i, item in enumerate(items)
        ]
        try:
            results = {}
            for future in as_completed(futures):
                results[future], progress = _loads(future.result(), self._known)
                self._known[0](progress)
            return [results[future] for future in futures]
        finally:
            client.cancel(futures)


Executor: TypeAlias = Workers | Cluster


@contextmanager
def open_executor(
    workers: Workers,
    shared: Sequence[Any],
    advance: Advance = lambda amount: None,
    *,
    can_spread: bool = True,
) -> Iterator[Executor]:
    """The cluster, if there is one and the tasks can spread over it; otherwise ``workers``.

    ``shared`` lists the large objects that the tasks refer to. On the cluster, a task that refers
    to ``workers`` finds one thread in their place.
    """
    if can_spread and chosen_client() is not None:
        with Cluster(shared, advance) as cluster:
            yield cluster
    else:
        yield workers


def split_grid(executor: Executor, n_groups: int, n_members: int) -> list[tuple[slice, slice]]:
    """Tasks that cover a grid, each a run of groups and a run of their members.

    The members of a group share work, so they stay together unless the groups are too few for the
    cluster. In this process the grid is one task, which uses the threads itself.
    """
    if isinstance(executor, Workers):
        return [(slice(0, n_groups), slice(0, n_members))]
    groups = spans(n_groups, math.ceil(n_groups / (_TASKS_PER_THREAD * executor.count)))
    members = spans(n_members, math.ceil(n_members / math.ceil(executor.count / n_groups)))
    return [(some, part) for some in groups for part in members]


class _SharedObjects:
    """The shared objects. They are pickled whole, because Dask's buffers may not be aligned."""

    def __init__(self, pickled: bytes) -> None:
        self.contents, self._size = _loads(pickled, []), len(pickled)

    def __reduce__(self) -> tuple:
        return _SharedObjects, (_dumps(self.contents, []),)

    def __sizeof__(self) -> int:
        return self._size


def _run(shared: _SharedObjects, task: bytes) -> bytes:
    amounts: list[float] = []
    known = [amounts.append, *shared.contents]
    result = _loads(task, known)()
    return _dumps((result, sum(amounts)), known)


def _dumps(value: Any, known: list[Any]) -> bytes:
    import cloudpickle

    numbers = {id(each): number for number, each in enumerate(known)}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, each: Any) -> int | None:
            return -1 if isinstance(each, Workers | Cluster) else numbers.get(id(each))

    stream = io.BytesIO()
    Pickler(stream).dump(value)
    return stream.getvalue()


def _loads(pickled: bytes, known: list[Any]) -> Any:
    """Only for what ``_dumps`` wrote, here or on the cluster, which runs the caller's code."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return Workers(1) if number < 0 else known[number]

    return Unpickler(io.BytesIO(pickled)).load()
