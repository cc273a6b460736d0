"""Works through a split a piece at a time: here, or on the cluster if one was named."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

from hingemix._compute.executor import Cluster, chosen_client
from hingemix._compute.rows import Indices
from hingemix._compute.stored import StoredArray
from hingemix._compute.threads import Workers, spans
from hingemix._progress import progress_bar
from hingemix.io import Split

Result = TypeVar("Result")

ROWS_PER_PIECE = 20_000
_BLOCKS_PER_THREAD = 4


def is_streamed(split: Split) -> bool:
    return isinstance(split.X, StoredArray)


def take(split: Split, rows: slice | Indices) -> Split:
    text = {name: column[rows] for name, column in split.text.items()}
    return Split(split.X[rows], None if split.y is None else split.y[rows], text)


def over_pieces(function: Callable[[Split], Result], split: Split, title: str) -> Iterator[Result]:
    """The results in the order of the rows. Only a few are held at a time."""
    blocks = split.X.spans if is_streamed(split) else spans(split.X.shape[0], ROWS_PER_PIECE)
    is_spread = chosen_client() is not None
    with (
        Cluster([function, split]) if is_spread else nullcontext(Workers(1)) as pool,
        progress_bar(True, title, len(blocks)) as advance,
    ):
        for wave in spans(len(blocks), _BLOCKS_PER_THREAD * pool.count if is_spread else 1):
            for results in pool.map(partial(_on_block, function, split), blocks[wave]):
                yield from results
                advance(1)


def _on_block(function: Callable[[Split], Any], split: Split, rows: slice) -> list:
    block, results = take(split, rows), []
    for piece in spans(rows.stop - rows.start, ROWS_PER_PIECE):
        try:
            results.append(function(take(block, piece)))
        except ValueError as error:
            where = f"rows {rows.start + piece.start + 1:,} to {rows.start + piece.stop:,}"
            raise ValueError(f"Among {where}: {error}") from None
    return results
