"""A progress bar on stderr, drawn on a terminal only."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: After so many seconds, a fit is long enough for advice on how to shorten it.
LONG_FIT = 10.0

# Writes beside the innermost bar. Our threads inherit it, and a cluster's workers do not.
_write_gap: ContextVar[Callable[[float], None]] = ContextVar("write_gap", default=lambda gap: None)


def show_gap(gap: float) -> None:
    """Write a duality gap beside the bar, if one is drawn."""
    _write_gap.get()(gap)


@contextmanager
def progress_bar(
    enabled: bool | int, description: str, total: float, advice: str = ""
) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar by an amount. Any thread may call it.

    ``advice`` is printed once, if a gap is still shown after `LONG_FIT`.
    """
    if not (enabled and sys.stderr.isatty()):
        yield lambda amount: None
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    columns: tuple = (*Progress.get_default_columns(), "{task.fields[gap]}")
    unsaid, started = iter([advice]), time.monotonic()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(escape(description), total=total, gap="")

        def write_gap(gap: float) -> None:
            progress.update(task, gap=f"gap {gap:.2g}")
            if time.monotonic() - started >= LONG_FIT and (text := next(unsaid, "")):
                progress.console.print(text, markup=False, highlight=False)

        token = _write_gap.set(write_gap)
        try:
            yield lambda amount: progress.advance(task, amount)
        finally:
            _write_gap.reset(token)


@contextmanager
def gap_bar(
    enabled: bool | int, description: str, goal: float
) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes each gap. The bar fills as its logarithm falls to the goal's."""
    first, done = 0.0, 0.0
    with progress_bar(enabled, description, 1) as advance:

        def report(gap: float) -> None:
            nonlocal first, done
            first = first or gap
            if goal < gap < first < math.inf:
                reached = max(done, math.log(first / gap) / math.log(first / goal))
                advance(reached - done)
                done = reached
            show_gap(gap)

        yield report
