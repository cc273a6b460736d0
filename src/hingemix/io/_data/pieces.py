"""Works through the rows of a split a piece at a time, whether they are in memory or in a file."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from hingemix._compute.executor import Cluster, open_executor
from hingemix._compute.rows import Indices
from hingemix._compute.stored import StoredArray
from hingemix._compute.threads import Workers, spans
from hingemix._progress import progress_bar
from hingemix.io._data.dataset import Split

Result = TypeVar("Result")

_ROWS_PER_PIECE = 20_000
_BLOCKS_PER_THREAD = 4


def is_streamed(split: Split) -> bool:
    return isinstance(split.X, StoredArray)


def take_rows(split: Split, rows: slice | Indices) -> Split:
    text = {name: column[rows] for name, column in split.text.items()}
    kept = {name: column[rows] for name, column in split.kept.items()}
    return Split(split.X[rows], None if split.y is None else split.y[rows], text, kept=kept)


def map_pieces(function: Callable[[Split], Result], split: Split, title: str) -> Iterator[Result]:
    """``function`` of each piece, in the order of the rows, under a progress bar with this title.

    It runs on the Dask cluster if one was chosen. Only a few results are held at a time.
    """
    blocks = split.X.spans if is_streamed(split) else spans(split.X.shape[0], _ROWS_PER_PIECE)
    with (
        open_executor(Workers(1), [function, split]) as executor,
        progress_bar(True, title, len(blocks)) as advance,
    ):
        batch_size = _BLOCKS_PER_THREAD * executor.count if isinstance(executor, Cluster) else 1
        for batch in spans(len(blocks), batch_size):
            for results in executor.map(partial(_on_block, function, split), blocks[batch]):
                yield from results
                advance(1)


def _on_block(function: Callable[[Split], Any], split: Split, rows: slice) -> list:
    block, results = take_rows(split, rows), []
    for piece in spans(rows.stop - rows.start, _ROWS_PER_PIECE):
        try:
            results.append(function(take_rows(block, piece)))
        except ValueError as error:
            where = f"rows {rows.start + piece.start + 1:,} to {rows.start + piece.stop:,}"
            raise ValueError(f"Among {where}: {error}") from None
    return results
