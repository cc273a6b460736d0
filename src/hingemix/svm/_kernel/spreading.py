"""``run_jobs`` on a Dask cluster. A task has some sets of rows, some jobs and its own cache."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from hingemix._compute.executor import Cluster, map_grid
from hingemix._compute.kernel_sources import KernelSource
from hingemix._compute.rows import Indices
from hingemix._compute.threads import Workers
from hingemix._progress import progress_bar
from hingemix.svm._kernel.fitting import Bench, BinaryFit, Job, Settings, run_jobs


def spread_jobs(
    make_source: Callable[[], KernelSource],
    row_sets: Sequence[Indices],
    jobs: Sequence[Job],
    settings: Settings,
    verbose: bool | int,
) -> list[list[BinaryFit]]:
    """A source holds native views, which cannot travel, so each task makes its own."""
    # Monotonic clocks mean nothing on another machine.
    deadline = settings.deadline - time.monotonic() + time.time()
    with progress_bar(verbose, "Fitting", len(jobs) * len(row_sets)) as advance:

        def run_tile(sets: slice, members: slice) -> list[list[BinaryFit]]:
            shifted = [_shifted(job, sets.start) for job in jobs[members]]
            own = replace(settings, deadline=deadline - time.time() + time.monotonic())
            fits = run_jobs(make_source(), row_sets[sets], shifted, own, Workers(1), False)
            advance(sum(map(len, fits)))
            return [list(own) for own in zip(*fits, strict=True)]

        with Cluster([make_source, row_sets, jobs], advance) as cluster:
            by_set = map_grid(cluster, run_tile, len(row_sets), len(jobs))
    return [list(own) for own in zip(*by_set, strict=True)]


def _shifted(job: Job, first: int) -> Job:
    def run(index: int, bench: Bench) -> BinaryFit:
        return job(first + index, bench)

    return run
