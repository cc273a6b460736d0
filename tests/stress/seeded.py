"""Runs a check on seeded cases. HINGEMIX_STRESS=50 runs fifty times as many."""

import os
import signal
from contextlib import contextmanager

import numpy as np

# Of processor time, so that a busy machine does not look like a hang.
_HANG_SECONDS = 60


def for_seeds(count, check, *arguments):
    """Call ``check(rng, *arguments)`` for each seed. A failure names its seed."""
    for seed in range(count * int(os.environ.get("HINGEMIX_STRESS", "1"))):
        try:
            with watchdog(_HANG_SECONDS):
                check(np.random.default_rng(seed), *arguments)
        except BaseException as error:
            error.add_note(f"The seed was {seed}.")
            raise


class Hang(BaseException):
    """Not an Exception, which the code under test might take for damaged input."""


@contextmanager
def watchdog(seconds):
    def bark(*_):
        raise Hang(f"no end after {seconds} s of processor time")

    previous = signal.signal(signal.SIGPROF, bark)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def pick(rng, *options):
    return options[rng.integers(len(options))]
