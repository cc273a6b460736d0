"""A progress bar on stderr, drawn on a terminal only."""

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
