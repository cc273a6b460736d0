"""Watches a piece of work: how much memory it takes, and how it answers Ctrl-C."""

import signal
import sys
import threading
import tracemalloc

import pytest

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")


def traced_peak(work):
    """The most bytes that were allocated at once while ``work()`` ran."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_ctrl_c_stops(work):
    """``work()``, which would run for long, ends on Ctrl-C and leaves no thread behind."""
    threads_before = threading.active_count()
    timer = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            work()
    finally:
        timer.cancel()
        timer.join()
    assert threading.active_count() <= threads_before
