"""Fits on a Dask cluster of two worker processes, and on files larger than a cap on memory.

Traffic is the loopback interface's own count, so it includes Dask's messages and TCP's headers.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from unittest import mock

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import hingemix
from benchmarks.workload import Peer, Row, Timed, Unavailable, expect, workload
from hingemix import GaussianMixture, LinearSVC, NystroemSVC

FEATURES, COMPONENTS, CHUNK = 20, 8, 500_000
CENTRES = np.random.default_rng(0).normal(0, 0.7, (COMPONENTS, FEATURES)).astype(np.float32)
CAP = 512 << 20


def groups_of(number, length=CHUNK):
    return np.random.default_rng([1, number]).integers(COMPONENTS, size=length)


def rows_of(number, length=CHUNK):
    noise = np.random.default_rng([2, number]).standard_normal((length, FEATURES), np.float32)
    return noise + CENTRES[groups_of(number, length)]


def labels_of(number, length=CHUNK):
    return (groups_of(number, length) % 2).astype(np.uint8)


@contextmanager
def two_workers():
    if not (find_spec("distributed") and sys.platform == "linux"):
        raise Unavailable("needs Linux and the extra 'dask'")
    from distributed import Client

    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": 0}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    # Starting a worker sets OMP_NUM_THREADS here too, which would slow the one-machine fits.
    with mock.patch.dict(os.environ):
        client = Client(host="127.0.0.1", dashboard_address=None, **options)
    with client:
        yield client


def on_workers(function, n_chunks, length=CHUNK):
    """A Dask array that the workers have made and hold."""
    import dask
    import dask.array as da
    from distributed import wait

    one = function(0, 1)
    shape, make = (length, *one.shape[1:]), dask.delayed(function)
    chunks = [da.from_delayed(make(i, length), shape, one.dtype) for i in range(n_chunks)]
    array = da.concatenate(chunks).persist()
    wait(array)
    return array


def metered(fit):
    """The model, the seconds and the bytes of traffic."""
    counter = Path("/sys/class/net/lo/statistics/tx_bytes")
    sent, started = int(counter.read_text()), perf_counter()
    model = fit()
    return model, perf_counter() - started, int(counter.read_text()) - sent


def linear_iteration(X, y):
    """A whole fit, with the passes that check the data and certify, over its Newton steps."""
    model, seconds, sent = metered(lambda: LinearSVC().fit(X, y))
    return Timed(seconds / model.n_iter_, (model, sent / model.n_iter_))


def em_iteration(X):
    """Ten iterations from a start that is not timed, with the pass that checks the data."""
    spheres = np.tile(np.eye(FEATURES), (COMPONENTS, 1, 1))
    model = GaussianMixture.from_parameters(
        np.full(COMPONENTS, 1 / COMPONENTS), CENTRES / 2, spheres, warm_start=True, tol=0
    ).set_params(max_iter=10)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model, seconds, sent = metered(lambda: model.fit(X))
    return Timed(seconds / 10, (model, sent / 10))


def same_as_peer(attribute, tolerance, ours, peers):
    model, sent = ours
    for expected, _ in peers.values():
        error = np.abs(getattr(model, attribute) - getattr(expected, attribute)).max()
        expect(error < tolerance, f"{attribute} is {error:.2g} from the one-machine fit's")
    return f"{model.n_iter_} iterations, {sent / 1e3:,.0f} kB sent in each"


def iterations(n_chunks):
    @cache
    def gathered():
        return [np.concatenate([part(i) for i in range(n_chunks)]) for part in (rows_of, labels_of)]

    size = f"{n_chunks * CHUNK:,} × {FEATURES} on two Dask workers"
    with two_workers():
        X, y = on_workers(rows_of, n_chunks), on_workers(labels_of, n_chunks)
        yield Row(
            f"`LinearSVC` iteration, {size}",
            ours=lambda: linear_iteration(X, y),
            peers=[Peer("hingemix in memory", lambda: linear_iteration(*gathered()))],
            check=partial(same_as_peer, "coef_", 1e-9),
        )
        yield Row(
            f"EM iteration, {COMPONENTS} full components, {size}",
            ours=lambda: em_iteration(X),
            peers=[Peer("hingemix in memory", lambda: em_iteration(gathered()[0]))],
            check=partial(same_as_peer, "means_", 1e-4),
        )


@workload("D1")
def a_million_rows():
    yield from iterations(2)


@workload("D2")
def ten_million_rows():
    yield from iterations(20)


@workload("D3")
def centres_on_a_cluster():
    """The same four chunks, with ten times the rows in each."""
    X_test, y_test, traffic = rows_of(99, 100_000), labels_of(99, 100_000), []

    def check(ours, peers):
        model, _, sent = ours
        accuracy, n_passes = model.score(X_test, y_test), model.n_iter_[0]
        traffic.append(sent / n_passes)
        expect(model.certificate_.converged and accuracy > 0.9, f"accuracy {accuracy:.2%}")
        expect(traffic[-1] < 2 * traffic[0], f"{traffic[-1]:,.0f} bytes were sent in each pass")
        return f"accuracy {accuracy:.2%}, {n_passes} passes, {sent / 1e6:.1f} MB sent in all"

    def fit(X, y):
        return metered(lambda: NystroemSVC(200, gamma=0.02).fit(X, y))

    with two_workers():
        for length in (CHUNK // 10, CHUNK):
            X, y = on_workers(rows_of, 4, length), on_workers(labels_of, 4, length)
            work = f"`NystroemSVC`, 200 centres, {len(X):,} × {FEATURES} on two Dask workers"
            yield Row(work, partial(fit, X, y), [], check)


# The cap is set before anything is imported. It counts all memory that is not a file's.
CAPPED_FIT = """
import json, resource, sys, time
cap, path, name, settings = json.loads(sys.argv[1])
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
import hingemix, numpy
rows = hingemix.read_data(path, stream=True).train
model, started = getattr(hingemix, name)(n_jobs=2, **settings), time.perf_counter()
model.fit(rows.X, rows.y)
seconds = time.perf_counter() - started
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
score = model.score(rows.X[:10**5], rows.y[:10**5])
print(json.dumps([seconds, peak, int(numpy.max(model.n_iter_)), score]))
"""
CAPPED_MODELS = {
    "LinearSVC": {},
    "NystroemSVC": {"n_components": 100, "gamma": 0.02},
    "PegasosClassifier": {"epochs": 2, "average": True, "random_state": 0},
    # The file and its part get different starts, and one start may end in a lower local optimum.
    "GaussianMixture": {"n_components": COMPONENTS, "n_init": 3, "random_state": 0},
}


def write_beyond_the_cap(path):
    """An uncompressed .npz file whose features take four times the cap."""
    numbers = range(-(-4 * CAP // (4 * FEATURES * CHUNK)))
    X = np.memmap(path.with_suffix(""), np.float32, "w+", shape=(len(numbers), CHUNK, FEATURES))
    for number in numbers:
        X[number] = rows_of(number)
    np.savez(path, X=X.reshape(-1, FEATURES), y=np.concatenate(list(map(labels_of, numbers))))
    path.with_suffix("").unlink()


def capped_fit(path, name):
    task = json.dumps([CAP, str(path), name, CAPPED_MODELS[name]])
    seconds, *answer = json.loads(subprocess.check_output([sys.executable, "-c", CAPPED_FIT, task]))
    return Timed(seconds, answer)


@workload("D5")
def four_times_the_memory():
    if sys.platform != "linux":
        raise Unavailable("only Linux enforces the cap")
    X, y = rows_of(0), labels_of(0)

    def check(name, ours, peers):
        peak, n_iter, score = ours
        small = getattr(hingemix, name)(**CAPPED_MODELS[name]).fit(X, y)
        expected = small.score(X[: 10**5], y[: 10**5])
        expect(peak < CAP, f"{peak:,} bytes were resident")
        expect(score > expected - 0.01, f"scores {score:.4g}, and a fit on a part {expected:.4g}")
        return f"score {score:.4g}, {n_iter} iterations, at most {peak / 1e6:.0f} MB resident"

    with tempfile.TemporaryDirectory() as folder:
        write_beyond_the_cap(path := Path(folder, "rows.npz"))
        for name in CAPPED_MODELS:
            yield Row(
                f"`{name}` on a {path.stat().st_size / 1e9:.1f} GB file, capped at {CAP >> 20} MiB",
                ours=partial(capped_fit, path, name),
                peers=[],
                check=partial(check, name),
            )
