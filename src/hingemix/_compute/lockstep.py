"""Lets several solvers share their passes over the blocks, which are read once for all."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from hingemix._compute.blocks import Block, Blocks, Sum

Result = TypeVar("Result")

_CANCELLED = object()


def in_lockstep(blocks: Blocks, solvers: Sequence[Callable[[Sum], Result]]) -> list[Result]:
    """Run each solver in a thread. A pass starts when all that are left have asked for a sum."""
    if len(solvers) == 1:
        return [solvers[0](blocks.sum)]
    requests: SimpleQueue = SimpleQueue()
    replies: list[SimpleQueue] = [SimpleQueue() for _ in solvers]

    def run(solver: Callable[[Sum], Result], reply: SimpleQueue) -> Result:
        def ask(function: Callable[[Block], Any]) -> Any:
            requests.put((function, reply))
            if (total := reply.get()) is _CANCELLED:
                raise CancelledError
            return total

        try:
            return solver(ask)
        finally:
            requests.put(None)

    with ThreadPoolExecutor(len(solvers), thread_name_prefix="hingemix") as pool:
        try:
            pairs = zip(solvers, replies, strict=True)
            running = [pool.submit(copy_context().run, partial(run, *pair)) for pair in pairs]
            waiting: list[Any] = running
            while waiting := [request for _ in waiting if (request := requests.get())]:
                totals = blocks.sum(partial(_each, [function for function, _ in waiting]))
                for (_, reply), total in zip(waiting, totals, strict=True):
                    reply.put(total)
        finally:
            for reply in replies:
                reply.put(_CANCELLED)
    return [solver.result() for solver in running]


def _each(functions: list[Callable[[Block], Any]], block: Block) -> tuple:
    return tuple(function(block) for function in functions)
