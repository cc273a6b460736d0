"""What a file in workloads/ declares.

A workload is a generator of rows. It loads its data, untimed, and yields what to time::

    @workload("X1")
    def iris():
        X, y = load_iris(return_X_y=True)

        def check(ours, peers):
            for peer in peers.values():
                expect(ours.score(X, y) >= peer.score(X, y), "the accuracy is lower")
            return f"accuracy {ours.score(X, y):.2%}"

        yield Row(
            "`SVC` on iris",
            ours=lambda: hingemix.SVC().fit(X, y),
            peers=[Peer("scikit-learn", lambda: sklearn.svm.SVC().fit(X, y))],
            check=check,
        )
"""

import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any


class Unavailable(Exception):
    """A data set or a peer is not on this machine, so the work is skipped and named."""


class WrongAnswer(Exception):
    """A check failed, which fails the run."""


def expect(condition: Any, complaint: str) -> None:
    if not condition:
        raise WrongAnswer(complaint)


@dataclass(frozen=True)
class Timed:
    """Return this to replace the wall clock: for one iteration, or for another process's time."""

    seconds: float
    answer: Any


@dataclass(frozen=True)
class Peer:
    """Another library doing the same work. ``run`` may raise ``Unavailable``."""

    name: str
    run: Callable[[], Any]
    #: A module to import before the clock starts. The peer is skipped without it.
    needs: str | None = None
    #: Runs once before the clock starts.
    prepare: Callable[[], Any] = lambda: None


@dataclass(frozen=True)
class Row:
    """One line of the table."""

    work: str
    ours: Callable[[], Any]
    #: The peers, or a function that chooses them.
    peers: Sequence[Peer] | Callable[[], Sequence[Peer]]
    #: Takes our answer and the answers of the peers that ran, by name (perhaps none). It calls
    #: ``expect``, and returns a few words on the answer's quality.
    check: Callable[[Any, dict[str, Any]], str]
    #: Bytes beyond the input that ``ours`` may use. Using more fails the run.
    memory_limit: float | None = None
    #: Work that takes minutes runs only once, for both its time and its memory.
    is_long: bool = False


@dataclass(frozen=True)
class Suite:
    """One line of the table for many cases: the geometric means of their times."""

    work: str
    cases: Iterable[Row]
    #: A few words on the answers, or a function that gives them after the cases have run.
    quality: str | Callable[[], str]


Workload = Callable[[], Iterable[Row | Suite]]
_registry: dict[str, Workload] = {}


def workload(name: str) -> Callable[[Workload], Workload]:
    def register(rows: Workload) -> Workload:
        if _registry.setdefault(name, rows) is not rows:
            raise ValueError(f"Two workloads are named {name}.")
        return rows

    return register


def discover() -> dict[str, Workload]:
    package = import_module("benchmarks.workloads")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    return dict(sorted(_registry.items()))
