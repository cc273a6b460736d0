"""A progress bar on stderr, drawn on a terminal only."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    enabled: bool | int, description: str, total: float
) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar by an amount. Any thread may call it."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda amount: None
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(escape(description), total=total)
        yield lambda amount: progress.advance(task, amount)


@contextmanager
def gap_bar(
    enabled: bool | int, description: str, goal: float
) -> Iterator[Callable[[float], None]]:
    """Yield a function that shows a gap. The bar fills as its logarithm falls to the goal's."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda gap: None
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), "{task.fields[state]}", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task, gaps = progress.add_task(escape(description), total=1, state=""), []

        def show(gap: float) -> None:
            gaps.append(gap)
            is_between = goal < min(gaps) <= gaps[0] < math.inf
            done = math.log(gaps[0] / min(gaps)) / math.log(gaps[0] / goal) if is_between else 0
            progress.update(task, completed=done, state=f"gap {gap:.2g}, goal {goal:.2g}")

        yield show
