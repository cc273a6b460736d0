import os
from contextlib import suppress
from unittest import mock

import pytest

from hingemix._compute import blocks, stored


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback, shared by all tests."""
    distributed = pytest.importorskip("distributed")
    # A worker that is held up would lose its tasks to the other, and tests count each one's share.
    no_stealing = pytest.importorskip("dask").config.set(
        {"distributed.scheduler.work-stealing": False}
    )
    # Starting a worker sets OMP_NUM_THREADS in this process too, which other tests must not see.
    with no_stealing, mock.patch.dict(os.environ):
        running = distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
        )
    yield running
    # Older Dask gives a worker five seconds to end, which a busy machine can miss.
    with suppress(TimeoutError):
        running.close()


@pytest.fixture
def client(cluster):
    """Made for each test, because a client is Dask's default for as long as it lives."""
    with cluster.get_client() as connected:
        connected.wait_for_workers(2)
        yield connected


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks of some hundred rows, and a memory that no memory map fits."""
    monkeypatch.setattr(stored, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    monkeypatch.setattr(blocks, "_LIBRARY_BYTES", 0)
    monkeypatch.setattr(blocks, "memory_limit", lambda: 100_000)
