"""``run_jobs`` on a Dask cluster. A task has some sets of rows, some jobs and its own cache."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from hingemix._compute.cluster import Cluster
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

        def run_tile(tile: tuple[slice, slice]) -> list[list[BinaryFit]]:
            sets, members = tile
            shifted = [_shifted(job, sets.start) for job in jobs[members]]
            own = replace(settings, deadline=deadline - time.time() + time.monotonic())
            fits = run_jobs(make_source(), row_sets[sets], shifted, own, Workers(1), False)
            advance(sum(map(len, fits)))
            return fits

        with Cluster([make_source, row_sets, jobs], advance) as cluster:
            tiles = cluster.tiles(len(row_sets), len(jobs))
            results = cluster.map(run_tile, tiles)
    by_job: list[list[BinaryFit]] = [[] for _ in jobs]
    for (_, members), found in zip(tiles, results, strict=True):
        for fits, more in zip(by_job[members], found, strict=True):
            fits += more
    return by_job


def _shifted(job: Job, first: int) -> Job:
    def run(index: int, bench: Bench) -> BinaryFit:
        return job(first + index, bench)

    return run
