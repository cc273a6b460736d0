"""Kernel SVMs against LIBSVM (through scikit-learn) and scikit-learn-intelex."""

from functools import cache, partial
from importlib import import_module

import numpy as np
from scipy import sparse
from sklearn.datasets import load_iris, make_blobs, make_classification, make_friedman1
from sklearn.metrics.pairwise import rbf_kernel

import hingemix
from benchmarks import datasets
from benchmarks.measure import best_time
from benchmarks.workload import Peer, Row, expect, workload

LIBSVM, INTEL = ("scikit-learn", "sklearn.svm"), ("scikit-learn-intelex", "sklearnex.svm")
PEER_CACHE = 2000


def dense(X, dtype):
    return (X.toarray() if sparse.issparse(X) else X).astype(dtype)


def peer(library, machine, X, y, settings):
    name, module = library

    def fit():
        return getattr(import_module(module), machine)(cache_size=PEER_CACHE, **settings).fit(X, y)

    return Peer(name, fit, needs=module)


def first_pair_objective(model, X, y):
    """The dual objective of an RBF classifier's first two classes, from its multipliers."""
    rows, coefficients = model.support_, dense(model.dual_coef_, np.float64)[0]
    in_pair = np.isin(y[rows], np.unique(y)[:2]) & (coefficients != 0)
    vectors, beta = dense(X[rows[in_pair]], np.float64), coefficients[in_pair]
    quadratic = sum(
        beta[at : at + 2000] @ rbf_kernel(vectors[at : at + 2000], vectors, model.gamma) @ beta
        for at in range(0, len(beta), 2000)
    )
    return np.abs(beta).sum() - quadratic / 2


def memory_limit(X, cache_size=200):
    """The cache, a copy of the data, some numbers for each row, and a fixed allowance."""
    copy = X.size * (12 if sparse.issparse(X) else X.itemsize)
    return cache_size * 2**20 + copy + 400 * X.shape[0] + 3e7


def svc_row(work, data, libraries, accuracy=None, keep_sparse=False, cache_size=200, **settings):
    """Peers get the form that they are fastest on: intelex dense float32, LIBSVM dense float64."""
    X, y, X_test, y_test = data
    if "gamma" not in settings:
        settings["gamma"] = 1 / (X.shape[1] * dense(X, np.float64).var())
    forms = {LIBSVM: np.float64, INTEL: np.float32}
    peers = [
        peer(each, "SVC", X if keep_sparse else dense(X, forms[each]), y, settings)
        for each in libraries
    ]

    def check(ours, answers):
        expect(ours.certificate_.converged, f"stopped: {ours.certificate_}")
        score, objective = 100 * ours.score(X_test, y_test), first_pair_objective(ours, X, y)
        expect(accuracy is None or abs(score - accuracy) <= 0.05, f"accuracy {score:.2f}%")
        for name, theirs in answers.items():
            best = first_pair_objective(theirs, X, y)
            expect(objective >= best * (1 - 1e-4), f"objective {objective} against {name}'s {best}")
        return f"accuracy {score:.2f}%, KKT violation {ours.certificate_.kkt_violation:.1g}"

    def fit():
        return hingemix.SVC(cache_size=cache_size, **settings).fit(X, y)

    return Row(f"`SVC`, {work}", fit, peers, check, memory_limit(X, cache_size))


@workload("K1")
def all_images():
    # LIBSVM takes several minutes on each, and is not the fastest peer.
    yield svc_row("MNIST, 60,000 rows", datasets.mnist().over_255(), [INTEL], 98.37, C=10)
    yield svc_row("Fashion, 60,000 rows", datasets.fashion().over_255(), [INTEL], 90.02, C=10)


@workload("K2")
def standardised():
    data = datasets.fashion().only(0, 6).standardised()
    work = "Fashion 0 v 6, standardised float32"
    yield svc_row(f"{work}, the peer's 2,000 MB cache", data, [INTEL], cache_size=PEER_CACHE, C=10)
    yield svc_row(f"{work}, our default 200 MB cache", data, [INTEL], C=10)


@workload("K3")
def few_features():
    for name, C, gamma, accuracy in [
        ("a9a", 1, 0.05, 85.09),
        ("ijcnn1", 32, 2, 98.70),
        ("letter", 16, 4, 97.96),
    ]:
        libraries = [INTEL] if name == "a9a" else [INTEL, LIBSVM]
        yield svc_row(name, datasets.libsvm(name), libraries, accuracy, C=C, gamma=gamma)


@workload("K4")
def text():
    data = datasets.libsvm("reuters")
    yield svc_row("reuters, sparse", data, [INTEL, LIBSVM], keep_sparse=True, C=1, gamma=1)


@workload("K5")
def prediction():
    X, y, X_test, y_test = datasets.fashion().over_255()
    settings = {"C": 10, "gamma": 1 / (X.shape[1] * X.var())}
    model, narrow = hingemix.SVC(**settings).fit(X, y), X_test.astype(np.float32)
    theirs = cache(peer(INTEL, "SVC", X.astype(np.float32), y, settings).run)

    def check(ours, answers):
        for name, labels in answers.items():
            expect(np.mean(ours == labels) > 0.998, f"the labels differ from {name}'s")
        return f"accuracy {np.mean(ours == y_test):.2%}"

    peers = [Peer(INTEL[0], lambda: theirs().predict(narrow), INTEL[1], prepare=theirs)]
    yield Row("`SVC`, predict Fashion's 10,000 rows", lambda: model.predict(X_test), peers, check)


def halves(X, y):
    return datasets.Data(X[::2].copy(), y[::2], X[1::2], y[1::2])


@workload("K6")
def other_shapes():
    def sample(n_rows, n_features, **options):
        informative = {"n_informative": min(n_features, 10), "n_redundant": 0, "random_state": 0}
        return halves(*make_classification(2 * n_rows, n_features, **informative, **options))

    both = [INTEL, LIBSVM]
    yield svc_row("20,000 × 2", sample(20_000, 2), both)
    yield svc_row("1,000 × 10,000", sample(1000, 10_000), [INTEL])
    yield svc_row("1 row in 100 positive, 30,000 × 20", sample(30_000, 20, weights=[0.99]), both)
    yield svc_row("C = 1,000, noisy, 5,000 × 10", sample(5000, 10, flip_y=0.1), both, C=1000)
    blobs = make_blobs(20_000, 20, centers=100, cluster_std=5, random_state=0)
    yield svc_row("100 classes, 10,000 × 20", halves(*blobs), both)
    X, y = make_blobs(400, 6, centers=100, random_state=0)
    yield svc_row("100 classes of 4 rows", (X, y, X, y), [LIBSVM])
    X, y = make_blobs(1000, 128, centers=100, cluster_std=8, random_state=0)
    work = "100 classes of 10 rows × 128, with probabilities"
    yield svc_row(work, (X, y, X, y), [LIBSVM], probability=True, random_state=0)


@workload("K7")
def other_machines():
    X, y = make_friedman1(10_000, noise=1, random_state=0)
    for machine, target, libraries, settings in [
        ("SVR", y, [INTEL, LIBSVM], {"C": 10}),
        ("NuSVR", y, [INTEL, LIBSVM], {"C": 10}),
        ("NuSVC", y > 14, [INTEL, LIBSVM], {"nu": 0.3}),
        ("OneClassSVM", None, [LIBSVM], {"nu": 0.2}),
    ]:

        def check(ours, answers):
            expect(ours.certificate_.converged, f"stopped: {ours.certificate_}")
            if theirs := answers.get(LIBSVM[0]):
                difference = np.abs(ours.predict(X[:1000]) * 1.0 - theirs.predict(X[:1000]))
                expect(difference.mean() < 0.01, "the predictions differ from scikit-learn's")
            return f"gap {ours.certificate_.gap:.1g}"

        def fit(machine=machine, target=target, settings=settings):
            return getattr(hingemix, machine)(**settings).fit(X, target)

        peers = [peer(each, machine, X, target, settings) for each in libraries]
        yield Row(f"`{machine}`, 10,000 × 10", fit, peers, check, memory_limit(X))


@workload("K8")
def growth():
    X, y, *_ = datasets.fashion()

    def fit(n_rows):
        return hingemix.SVC(C=10).fit(X[:n_rows], y[:n_rows])

    def check(ours, answers):
        expect(ours.certificate_.converged, f"stopped: {ours.certificate_}")
        small, large = (best_time(partial(fit, n_rows)).seconds for n_rows in (6000, 60_000))
        return f"{large / small:.0f} times as long as on a tenth of the rows"

    yield Row("`SVC`, Fashion as bytes", partial(fit, 60_000), [], check, memory_limit(X))


@workload("S1-kernel")
def iris():
    X, y = load_iris(return_X_y=True)
    yield svc_row("iris", (X, y, X, y), [LIBSVM], gamma=1 / (4 * X.var()))
