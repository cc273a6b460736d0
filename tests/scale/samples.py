"""Seeded data, in memory and in files."""

import os
import signal
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest

from hingemix import read_data
from hingemix._compute.stored import StoredArray
from hingemix._compute.threads import spans


def classes(n_rows=4000, n_features=6, n_classes=2, seed=0):
    """Overlapping clouds, away from the origin."""
    random = np.random.default_rng(seed)
    y = random.integers(n_classes, size=n_rows)
    centres = random.normal(1, 2 / np.sqrt(n_features), (n_classes, n_features))
    return centres[y] + random.normal(size=(n_rows, n_features)), y


def mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def table(X, y=None):
    frame = pd.DataFrame(X).add_prefix("x")
    return frame if y is None else frame.assign(label=y)


def write_parquet(frame, path):
    import duckdb

    # DuckDB 1.3 does not know the type that pandas 3 gives to text.
    frame = frame.astype({name: object for name in frame if frame[name].dtype == "str"})
    with duckdb.connect() as connection:
        connection.from_df(frame).write_parquet(str(path))
    return path


def streamed(kind, X, y, folder):
    """``X`` and ``y`` as the estimators get them from that kind of storage."""
    if kind == "memmap":
        return mapped(X, folder), y
    if kind == "npz":
        np.savez(folder / "data.npz", X=X, y=y)
        rows = read_data(folder / "data.npz", stream=True).train
    else:
        rows = read_data(write_parquet(table(X, y), folder / "data.parquet"), stream=True).train
    return rows.X, rows.y


def assert_same_linear_model(ours, expected):
    np.testing.assert_allclose(ours.coef_, expected.coef_, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(ours.intercept_, expected.intercept_, rtol=1e-7, atol=1e-9)
    np.testing.assert_array_equal(ours.classes_, expected.classes_)
    assert_same_certificate(ours.certificate_, expected.certificate_)


def assert_same_certificate(ours, expected):
    assert astuple(ours) == pytest.approx(astuple(expected), rel=1e-7, abs=1e-8)


def in_blocks(X, length):
    return StoredArray(X.__getitem__, X.shape, X.dtype, spans(len(X), length))


def watched(X, length, log):
    """A Dask array that notes each process that makes or unpickles one of its chunks."""
    import dask.array as da

    def note(chunk):
        with log.open("a") as stream:
            print(os.getpid(), file=stream)
        return chunk

    class Chunk(np.ndarray):
        def __reduce_ex__(self, protocol):
            return note, (np.asarray(self),)

    chunks = da.from_array(X, chunks=(length, -1))
    return chunks.map_blocks(lambda chunk: note(chunk).view(Chunk), meta=X[:0])


def kill_a_worker_in_pass(number, client, monkeypatch):
    """Have a worker die while it works on a block in that pass. Returns the passes so far."""
    from hingemix._compute.dask_blocks import DaskBlocks

    passes, total = [], DaskBlocks.sum

    def counted(blocks, function, *rest):
        passes.append(function)
        if len(passes) != number:
            return total(blocks, function, *rest)
        address = next(worker for worker, keys in client.has_what().items() if keys)
        victim = client.run(os.getpid)[address]

        def deadly(block):
            if os.getpid() == victim:
                os.kill(victim, signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
            return function(block)

        return total(blocks, deadly, *rest)

    monkeypatch.setattr(DaskBlocks, "sum", counted)
    return passes
