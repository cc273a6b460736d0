"""Runs independent fits side by side, in threads or in joblib's workers."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from time import perf_counter
from typing import TypeVar

from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from hingemix._compute.threads import Workers, checkpoint, resolve_n_jobs

Item = TypeVar("Item")
Result = TypeVar("Result")

#: On fewer values a fit is mostly Python, which threads cannot run side by side.
LEAST_THREADED_VALUES = 20_000
# About what it takes to start worker processes and import the libraries in them.
_START_SECONDS = 2.0


def with_current_config(task: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """Make a task use the caller's scikit-learn settings, which other threads do not inherit."""
    settings = get_config()

    def run(item: Item) -> Result:
        with config_context(**settings):
            return task(item)

    return run


def in_threads(task: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None) -> list:
    """The results in the order of the items."""
    with Workers(n_jobs) as workers:
        return workers.map(with_current_config(task), items)


def in_processes(
    task: Callable[[Item], Result], items: Iterable[Item], count: int, n_jobs: int | None
) -> Iterator[Result]:
    """The results of ``count`` items in order, through joblib and so through its active backend.

    Unless ``n_jobs`` is given, tasks run in this process until starting workers would save time.
    """
    pending, n_workers, quickest = iter(items), resolve_n_jobs(n_jobs), float("inf")
    if n_jobs is None or n_workers == 1:
        for done, item in enumerate(pending, start=1):
            checkpoint()
            started = perf_counter()
            result = task(item)
            # The quickest, because the first task also pays for imports.
            quickest = min(quickest, perf_counter() - started)
            yield result
            saving = quickest * (count - done) * (1 - 1 / n_workers)
            if saving > _START_SECONDS and (done > 1 or quickest > _START_SECONDS):
                break
    if first := list(islice(pending, 1)):
        calls = (delayed(task)(item) for item in chain(first, pending))
        yield from Parallel(n_workers, return_as="generator")(calls)
