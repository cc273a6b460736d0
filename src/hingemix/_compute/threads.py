"""Python threads that run native loops side by side, and stop together on an error or Ctrl-C.

The threads live only as long as one fit, so a forked child inherits none.
"""

import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from numbers import Integral
from queue import SimpleQueue
from typing import Any, Self, TypeVar

import joblib
from threadpoolctl import LibController, ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# One event for each parallel map that encloses the running code.
_stop_events: ContextVar[tuple[threading.Event, ...]] = ContextVar("stop_events", default=())
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class OutOfTimeError(Exception):
    """Work inside ``time_limit`` went past its deadline."""


@cache
def _usable_cores(process_id: int) -> int:
    """Cached for each process, because joblib reads the container's limits from files."""
    return joblib.cpu_count()


def resolve_n_jobs(n_jobs: int | None) -> int:
    """The number of threads that ``n_jobs`` asks for; negative values count as in joblib."""
    if type(n_jobs) is int and n_jobs > 0:
        return n_jobs
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")
    cores = _usable_cores(os.getpid())
    if n_jobs is not None:
        return int(n_jobs) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))
    if _stop_events.get():
        return 1
    # joblib gives each worker process its share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdecimal() and int(share) > 0:
        return min(cores, int(share))
    return 1 if joblib.parallel.get_active_backend()[0].nesting_level else cores


def checkpoint() -> None:
    """Leave a task that is out of time, or whose siblings failed. Long loops call this often."""
    for event in _stop_events.get():
        if event.is_set():
            raise CancelledError
    if time.monotonic() > _deadline.get():
        raise OutOfTimeError


@contextmanager
def time_limit(deadline: float) -> Iterator[None]:
    """Make ``checkpoint`` raise once ``time.monotonic()`` passes the deadline, in all threads."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def spans(count: int, size: int) -> list[slice]:
    """Cut ``range(count)`` into slices of ``size``, the last of them shorter."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


class _Helpers:
    """Threads that take offers of work.

    A solver shares out steps of 100 µs. ``ThreadPoolExecutor`` takes that long for each future.
    """

    def __init__(self, most: int) -> None:
        self._most, self._wanted = most, 0
        self._threads: list[threading.Thread] = []
        self._offers: deque[tuple[Callable[[], None], threading.Lock]] = deque()
        # True wakes a thread, and False ends one.
        self._signals: SimpleQueue[bool] = SimpleQueue()
        self._lock = threading.Lock()

    def run_with(self, count: int, work: Callable[[], None]) -> None:
        """Run ``work`` here, and on up to ``count`` helpers that are free before it ends here.

        The caller never waits for a helper that has not begun, so nesting cannot deadlock.
        """
        offers = [(partial(copy_context().run, work), threading.Lock()) for _ in range(count)]
        with self._lock:
            self._wanted += count
            while len(self._threads) < min(self._wanted, self._most):
                thread = threading.Thread(target=self._serve, name="hingemix", daemon=True)
                thread.start()
                self._threads.append(thread)
            self._offers.extend(offers)
            for _ in range(min(count, self._most - self._signals.qsize())):
                self._signals.put(True)
        copy_context().run(work)
        with self._lock:
            self._wanted -= count
            for offer in offers:
                if offer in self._offers:
                    self._offers.remove(offer)
        for _, running in offers:
            running.acquire()

    def _serve(self) -> None:
        while self._signals.get():
            while self._take_offer():
                pass

    def _take_offer(self) -> bool:
        with self._lock:
            if not self._offers:
                return False
            work, running = self._offers.popleft()
            running.acquire()
        try:
            work()
        finally:
            running.release()
        return True

    def dismiss(self) -> None:
        # One more, for a thread that Ctrl-C kept off the list.
        for _ in range(len(self._threads) + 1):
            self._signals.put(False)

    def join(self) -> None:
        for thread in self._threads:
            thread.join()


class Workers:
    """A pool for one fit or prediction. Threads start on first use; ``map`` may be nested."""

    def __init__(self, n_jobs: int | None) -> None:
        self._count = None if n_jobs is None else resolve_n_jobs(n_jobs)
        self._helpers: _Helpers | None = None

    @property
    def count(self) -> int:
        """The number of threads. Finding the default takes longer than many a small task does."""
        if self._count is None:
            self._count = resolve_n_jobs(None)
        return self._count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._helpers is not None:
            helpers, self._helpers = self._helpers, None
            self._dismiss()
            helpers.join()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Results in the order of the items, whichever thread computed them."""
        tasks = list(items)
        if len(tasks) < 2 or self.count == 1:
            return [checkpoint() or function(task) for task in tasks]  # type: ignore[func-returns-value]
        results: list[Any] = [None] * len(tasks)
        pending = iter(range(len(tasks)))

        def drain() -> None:
            for position in pending:
                checkpoint()
                results[position] = function(tasks[position])

        self._run_together(drain, min(self.count, len(tasks)))
        return results

    def _run_together(self, drain: Callable[[], None], n_threads: int) -> None:
        if self._helpers is None:
            self._helpers = _Helpers(self.count - 1)
            # This also ends the threads of a pool that is dropped without ``with``.
            self._dismiss = weakref.finalize(self, self._helpers.dismiss)
        stop = threading.Event()
        errors: list[BaseException] = []

        def guarded() -> None:
            _stop_events.set((*_stop_events.get(), stop))
            try:
                drain()
            except BaseException as error:
                errors.append(error)
                stop.set()

        try:
            self._helpers.run_with(n_threads - 1, guarded)
        finally:
            stop.set()
        if errors:
            raise errors[0]


@cache
def _blas_libraries() -> list[LibController]:
    """Each is set directly, because ``threadpool_limits`` also gathers a report, which is slow."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas_threads(counts: list[int]) -> None:
    for library, count in zip(_blas_libraries(), counts, strict=True):
        library.set_num_threads(count)
        # threadpoolctl 3.8 would now ignore other threads, and another may be the last to finish.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


class _BlasLimit:
    """Counts its holders, because the limit is process-wide and fits may overlap in threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.usual_counts: list[int] = []


_blas_limit = _BlasLimit()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep the BLAS's spinning threads off the cores that our own threads use."""
    with _blas_limit.lock:
        if _blas_limit.holders == 0:
            _blas_limit.usual_counts = [library.num_threads for library in _blas_libraries()]
            _set_blas_threads([1] * len(_blas_libraries()))
        _blas_limit.holders += 1
    try:
        yield
    finally:
        with _blas_limit.lock:
            _blas_limit.holders -= 1
            if _blas_limit.holders == 0:
                _set_blas_threads(_blas_limit.usual_counts)
