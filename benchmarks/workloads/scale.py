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
from sklearn.kernel_approximation import Nystroem

import hingemix
from benchmarks import datasets
from benchmarks.workload import Peer, Row, Timed, Unavailable, expect, workload
from hingemix import SVC, GaussianMixture, LinearSVC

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


def on_workers(function, n_chunks):
    """A Dask array that the workers have made and hold."""
    import dask
    import dask.array as da
    from distributed import wait

    one = function(0, 1)
    shape = (CHUNK, *one.shape[1:])
    chunks = [da.from_delayed(dask.delayed(function)(i), shape, one.dtype) for i in range(n_chunks)]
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


def fit_behind(feature_map, rows, y, C):
    chunks = (rows.chunks[0], feature_map.n_components)
    features = rows.map_blocks(feature_map.transform, chunks=chunks, dtype=rows.dtype)
    return feature_map, LinearSVC(C=C).fit(features, y)


@workload("D3")
def nystrom():
    X, y, X_test, y_test = datasets.libsvm("ijcnn1")
    X, X_test = X.toarray().astype(np.float32), X_test.toarray().astype(np.float32)

    def approximate(n_components):
        import dask.array as da

        feature_map = Nystroem(gamma=2, n_components=n_components, random_state=0).fit(X)
        return fit_behind(feature_map, da.from_array(X, chunks=(len(X) // 2, -1)), y, C=32)

    def check(ours, peers):
        feature_map, model = ours
        parts = np.array_split(X_test, 20)
        predicted = np.concatenate([model.predict(feature_map.transform(part)) for part in parts])
        accuracy = np.mean(predicted == y_test)
        expect(model.certificate_.converged and accuracy > 0.93, f"accuracy {accuracy:.2%}")
        exact = "".join(f" (exact {peer.score(X_test, y_test):.2%})" for peer in peers.values())
        return f"accuracy {accuracy:.2%}{exact}, {model.n_iter_} iterations"

    with two_workers():
        for count in (300, 1000):
            yield Row(
                f"Nyström map of {count:,} features and `LinearSVC` on two Dask workers, ijcnn1",
                ours=partial(approximate, count),
                peers=[Peer("hingemix `SVC`", lambda: SVC(C=32, gamma=2).fit(X, y))],
                check=check,
            )


@workload("D4")
def nystrom_on_a_million_rows():
    X_test, y_test = rows_of(99, 100_000), labels_of(99, 100_000)
    feature_map = Nystroem(gamma=0.02, n_components=200, random_state=0).fit(rows_of(0, 10_000))

    def check(ours, peers):
        accuracy = ours[1].score(feature_map.transform(X_test), y_test)
        linear = LinearSVC().fit(rows_of(0), labels_of(0)).score(X_test, y_test)
        expect(accuracy > linear + 0.02, f"accuracy {accuracy:.2%}, and {linear:.2%} unmapped")
        return f"accuracy {accuracy:.2%} (unmapped {linear:.2%}), {ours[1].n_iter_} iterations"

    with two_workers():
        X, y = on_workers(rows_of, 2).rechunk({0: CHUNK // 4}), on_workers(labels_of, 2)
        yield Row(
            "Nyström map of 200 features and `LinearSVC` on two Dask workers, 1,000,000 × 20",
            ours=partial(fit_behind, feature_map, X, y, C=1),
            peers=[],
            check=check,
        )


# The cap is set before anything is imported. It counts all memory that is not a file's.
CAPPED_FIT = """
import json, resource, sys, time
cap, path, name, settings = json.loads(sys.argv[1])
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
import hingemix
rows = hingemix.read_data(path, stream=True).train
model, started = getattr(hingemix, name)(n_jobs=2, **settings), time.perf_counter()
model.fit(rows.X, rows.y)
seconds = time.perf_counter() - started
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
print(json.dumps([seconds, peak, model.n_iter_, model.score(rows.X[:10**5], rows.y[:10**5])]))
"""
CAPPED_MODELS = {
    "LinearSVC": {},
    "PegasosClassifier": {"epochs": 2, "average": True, "random_state": 0},
    "GaussianMixture": {"n_components": COMPONENTS, "random_state": 0},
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
