import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from threadpoolctl import threadpool_limits

from hingemix._compute.threads import (
    Workers,
    _blas_libraries,
    checkpoint,
    resolve_n_jobs,
    single_threaded_blas,
)


def test_nested_maps_keep_their_order():
    with Workers(3) as workers:
        table = workers.map(lambda a: workers.map(lambda b: a * b, range(20)), range(20))
    assert table == [[a * b for b in range(20)] for a in range(20)]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failure_stops_the_other_tasks(failure):
    both_running = threading.Barrier(2)

    def task(position):
        both_running.wait()
        while position:
            checkpoint()
        raise failure

    with pytest.raises(failure), Workers(2) as workers:
        workers.map(task, range(2))


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_the_default_shrinks_inside_a_joblib_worker(backend, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = joblib.cpu_count()
    in_workers = joblib.Parallel(2, backend)(joblib.delayed(resolve_n_jobs)(None) for _ in range(2))
    assert resolve_n_jobs(None) == cores
    assert max(in_workers) <= max(1, cores // 2)


def test_nested_maps_do_not_pile_up_behind_a_busy_thread():
    both_started, finished = threading.Barrier(2), threading.Event()

    def task(position):
        both_started.wait()
        if position:
            return finished.wait()
        tracemalloc.start()
        try:
            for _ in range(2000):
                workers.map(abs, [1, 2])
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
            finished.set()

    with Workers(2) as workers:
        assert workers.map(task, [0, 1])[0] < 1e6


def meet_on_all_threads(workers):
    """The threads of a map whose tasks can end only if all of them run at once."""
    barrier = threading.Barrier(workers.count, timeout=60)

    def meet(_):
        barrier.wait()
        return threading.current_thread()

    return set(workers.map(meet, range(workers.count))) - {threading.current_thread()}


def test_every_map_gets_all_the_helpers_and_they_end_with_the_pool():
    with Workers(4) as workers:
        helpers = meet_on_all_threads(workers)
        for _ in range(200):
            # The caller does these alone before a helper wakes, which leaves signals behind.
            workers.map(abs, range(3))
            assert meet_on_all_threads(workers) == helpers
    assert len(helpers) == 3
    assert not any(thread.is_alive() for thread in helpers)


def test_a_pool_that_is_dropped_ends_its_threads():
    for thread in meet_on_all_threads(Workers(3)):
        thread.join(60)
        assert not thread.is_alive()


@pytest.mark.parametrize("last", [0, 1])
def test_the_blas_gets_its_threads_back_whichever_fit_ends_last(last):
    def counts():
        return {library.num_threads for library in _blas_libraries()}

    if not counts():
        pytest.skip("This BLAS cannot be limited.")
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as two:
        # This gives up the test's own control of the limit.
        with single_threaded_blas():
            pass
        for threads in ((one, two), (two, one)):
            limits = single_threaded_blas(), single_threaded_blas()
            for fit in (0, 1):
                threads[fit].submit(limits[fit].__enter__).result()
            for fit in (1 - last, last):
                assert counts() == {1}
                threads[fit].submit(limits[fit].__exit__, None, None, None).result()
            assert counts() == {2}
