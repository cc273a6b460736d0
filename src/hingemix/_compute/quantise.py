"""Recognises data that are bytes times a constant, on which exact integer products are possible."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.native import core
from hingemix._compute.rows import Matrix
from hingemix._compute.threads import Workers, spans

_SAMPLE_SIZE = 4096
_VALUES_PER_TASK = 1 << 19

# For matrices that do not change, by id: a lock, and the bytes once someone has looked for them.
_remembered: dict[int, tuple[Lock, list]] = {}


def remember_bytes(X: Matrix) -> Callable[[], object]:
    """Look for the bytes of ``X`` only once, until it dies or the result is called."""
    entry: tuple[Lock, list] = (Lock(), [])
    if _remembered.setdefault(id(X), entry) is not entry:
        return lambda: None
    return weakref.finalize(X, _remembered.pop, id(X))


@contextmanager
def sharing_bytes(X: Any) -> Iterator[None]:
    """Let the fits inside share one copy of ``X`` in bytes. ``X`` must not change meanwhile."""
    forget = remember_bytes(X) if isinstance(X, np.ndarray) or sparse.issparse(X) else lambda: None
    try:
        yield
    finally:
        forget()


def as_bytes(X: Matrix, workers: Workers) -> tuple[Matrix, float] | None:
    """``(bytes, scale)`` with ``bytes * scale`` equal to ``X`` within its type's rounding, or None.

    The scale is guessed from a sample, and then checked against every value.
    """
    if X.dtype == np.uint8:
        return X, 1.0
    lock, found = _remembered.get(id(X)) or (Lock(), [])
    with lock:
        if not found:
            found.append(_find_bytes(X, workers))
    return found[0]


def _find_bytes(X: Matrix, workers: Workers) -> tuple[Matrix, float] | None:
    values = np.ascontiguousarray(X.data if sparse.issparse(X) else X).reshape(-1)
    for scale in _likely_scales(values):
        if (found := _quantise(values, scale, workers)) is None:
            continue
        if sparse.issparse(X):
            return type(X)((found, X.indices, X.indptr), shape=X.shape), scale
        return found.reshape(X.shape), scale
    return None


def _likely_scales(values: NDArray[np.floating]) -> list[float]:
    # An odd stride avoids landing on the same few columns of every row.
    sample = values[:: (len(values) // _SAMPLE_SIZE) | 1]
    levels = np.unique(np.append(sample, 0).astype(np.float64))
    # The solvers square the scale.
    if len(levels) > 256 or levels[0] < 0 or levels[-1] > 1e100:
        return []
    scales = [1.0, 1 / 255]
    if len(levels) > 1 and (step := np.diff(levels).min()) >= max(levels[-1] / 256, 1e-100):
        count = round(levels[-1] / step)
        # A whole divisor is known exactly, while the quotient is already two roundings off.
        scales += [1 / max(1, round(count / levels[-1])), float(levels[-1] / count)]
    return list(dict.fromkeys(scales))


def _quantise(
    values: NDArray[np.floating], scale: float, workers: Workers
) -> NDArray[np.uint8] | None:
    found = np.empty(len(values), dtype=np.uint8)
    failures: list[slice] = []

    def convert(span: slice) -> None:
        if not failures and not core().quantise(values[span], scale, found[span]):
            failures.append(span)

    workers.map(convert, spans(len(values), _VALUES_PER_TASK))
    return None if failures else found
