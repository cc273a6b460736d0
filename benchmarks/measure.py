"""Runs one row: our time and memory, each peer's time, and the check of the answers."""

import ctypes
import gc
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter
from typing import Any

from benchmarks.workload import Peer, Row, Suite, Timed, Unavailable, expect

# Work is repeated until it has had this long, so slow peers run once and quick fits many times.
_SECONDS_EACH, _SECONDS_IN_SUITE = 2.0, 0.3
_MOST_REPEATS = 200


@dataclass
class Result:
    work: str
    seconds: float
    memory: int | None
    quality: str = ""
    peer_seconds: dict[str, float] = field(default_factory=dict)
    absent_peers: list[str] = field(default_factory=list)


def measure(row: Row, with_peers: bool) -> Result:
    ours = None if row.is_long else best_time(row.ours)
    # By now everything is imported, so this run's memory is the work's own.
    again, memory = peak_memory(lambda: _time_once(row.ours))
    ours = ours or again
    result = Result(row.work, min(ours.seconds, again.seconds), memory)
    _compare(row, ours.answer, result, with_peers, _SECONDS_EACH)
    if memory is not None and row.memory_limit is not None:
        expect(memory <= row.memory_limit, f"used {memory:,} bytes of {row.memory_limit:,.0f}")
    return result


def measure_suite(suite: Suite, with_peers: bool, show: Callable[[Result], None]) -> Result:
    """``show`` gets the result of each case."""
    cases = []
    for row in suite.cases:
        ours = best_time(row.ours, _SECONDS_IN_SUITE)
        cases.append(Result(row.work, ours.seconds, None))
        _compare(row, ours.answer, cases[-1], with_peers, _SECONDS_IN_SUITE)
        show(cases[-1])
    quality = suite.quality() if callable(suite.quality) else suite.quality
    result = Result(suite.work, geometric_mean(case.seconds for case in cases), None, quality)
    if all(case.peer_seconds for case in cases):
        fastest = [min(case.peer_seconds.values()) for case in cases]
        result.peer_seconds["the faster peer"] = geometric_mean(fastest)
        ratios = sorted(
            (theirs / case.seconds, case.work) for theirs, case in zip(fastest, cases, strict=True)
        )
        ends = " to ".join(f"{ratio:.1f}× ({work})" for ratio, work in (ratios[0], ratios[-1]))
        result.quality += f"; from {ends}"
    return result


def _compare(row: Row, answer: Any, result: Result, with_peers: bool, seconds: float) -> None:
    """Add the peers' times and the check of the answers to the result."""
    answers = {}
    peers = () if not with_peers else row.peers() if callable(row.peers) else row.peers
    for peer in peers:
        try:
            theirs = _time_peer(peer, seconds)
        except Unavailable:
            result.absent_peers.append(peer.name)
        else:
            result.peer_seconds[peer.name], answers[peer.name] = theirs.seconds, theirs.answer
    result.quality = row.check(answer, answers)


def best_time(run: Callable[[], Any], seconds: float = _SECONDS_EACH) -> Timed:
    deadline = perf_counter() + seconds
    best = _time_once(run)
    for _ in range(_MOST_REPEATS - 1):
        if perf_counter() > deadline:
            break
        best = min(best, _time_once(run), key=lambda each: each.seconds)
    return best


def peak_memory(run: Callable[[], Any]) -> tuple[Any, int | None]:
    """The result, and how far resident memory rose. Only Linux can reset its high-water mark."""
    if sys.platform != "linux":
        return run(), None
    gc.collect()
    # Freed pages that the allocator still holds would be reused without showing as growth.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _high_water_mark()
    result = run()
    return result, max(0, _high_water_mark() - before)


def _high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _time_once(run: Callable[[], Any]) -> Timed:
    started = perf_counter()
    answer = run()
    return answer if isinstance(answer, Timed) else Timed(perf_counter() - started, answer)


def _time_peer(peer: Peer, seconds: float) -> Timed:
    if peer.needs:
        if find_spec(peer.needs.partition(".")[0]) is None:
            raise Unavailable(peer.needs)
        import_module(peer.needs)
    peer.prepare()
    return best_time(peer.run, seconds)
