"""The options that take a command beyond one machine's memory or cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

_PANEL = "Scaling out"
_SECONDS_TO_CONNECT = 10

StreamOption = Annotated[
    bool,
    typer.Option(
        "--stream",
        help="Read a Parquet or NumPy file in blocks, instead of loading it.",
        rich_help_panel=_PANEL,
    ),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Use this Dask scheduler's workers. With --stream, they read the file themselves.",
        rich_help_panel=_PANEL,
    ),
]


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Within this block, Dask arrays and independent fits use that cluster, if one is named."""
    if address is None:
        yield
        return
    import joblib

    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("--scheduler needs Dask: pip install 'hingemix[dask]'") from error
    try:
        client = Client(address or "?", timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise OSError(f"No Dask scheduler answers at {address!r}: {error}") from None
    with client, joblib.parallel_config(backend="dask"):
        if not client.nthreads():
            typer.echo(f"Note: The scheduler at {address} has no workers yet. Waiting.", err=True)
            client.wait_for_workers(1)
        yield
