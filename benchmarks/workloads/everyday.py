"""The everyday suite: default fits and predictions on 17 real tables of 150 to 12,000 rows.

Each figure is the geometric mean, over the tables, of the speed-up over the faster peer.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import hingemix
from benchmarks import tables
from benchmarks.measure import best_time
from benchmarks.workload import Peer, Row, Suite, expect, workload

SCIKIT_LEARN, INTEL = ("scikit-learn", "sklearn"), ("scikit-learn-intelex", "sklearnex")
# On a large table, the peers first race on this many rows, and one that is far behind is left out.
TRIAL_ROWS, FAR_BEHIND = 2000, 1.5
CHECKED_ROWS = 500


def fit(module, name, settings, X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return getattr(import_module(module), name)(**settings).fit(X, y)


def libraries_for(name):
    return [SCIKIT_LEARN] if name == "OneClassSVM" else [SCIKIT_LEARN, INTEL]


def kernel_peers(name, settings, X, y):
    libraries = libraries_for(name)
    if len(X) > 2 * TRIAL_ROWS and len(libraries) > 1 and find_spec(INTEL[1]):
        rows = np.random.default_rng(0).permutation(len(X))[:TRIAL_ROWS]
        times = [
            best_time(partial(fit, f"{package}.svm", name, settings, X[rows], y[rows]), 0.1).seconds
            for _, package in libraries
        ]
        # Intel's solver gains on scikit-learn's as the rows grow, so only the latter is left out.
        libraries = libraries[1:] if times[0] > FAR_BEHIND * times[1] else libraries
    return [
        Peer(title, partial(fit, f"{package}.svm", name, settings, X, y), f"{package}.svm")
        for title, package in libraries
    ]


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def kernel_case(table_name, settings, name=None, table=None):
    X, y, is_regression = table or tables.table(table_name)
    name = name or ("SVR" if is_regression else "SVC")
    some = X[:: len(X) // CHECKED_ROWS + 1]

    def check(ours, answers):
        expect(ours.certificate_.converged, f"{table_name}: {ours.certificate_}")
        for peer, theirs in answers.items():
            if name == "SVC":
                is_same = np.mean(ours.predict(some) == theirs.predict(some)) >= 0.98
            else:
                difference = np.abs(outputs(ours, some) - outputs(theirs, some))
                is_same = difference.mean() <= 0.01 * max(1, outputs(theirs, some).std())
            expect(is_same, f"{table_name}: the predictions differ from {peer}'s")
        return ""

    def ours():
        return getattr(hingemix, name)(**settings).fit(X, y)

    return Row(table_name, ours, partial(kernel_peers, name, settings, X, y), check)


def suite(work: str, case: Callable[[str], Row], answer: str) -> Suite:
    return Suite(work, (case(name) for name in tables.NAMES), answer)


@workload("V1")
def kernel_fits():
    answer = "converged; predictions as the peers'"
    yield suite("`SVC` or `SVR`, defaults", partial(kernel_case, settings={}), answer)
    linear = partial(kernel_case, settings={"kernel": "linear"})
    yield suite("`SVC` or `SVR`, linear kernel", linear, answer)
    novelty = partial(kernel_case, settings={"nu": 0.1}, name="OneClassSVM")
    yield suite("`OneClassSVM(nu=0.1)`", novelty, answer)


@workload("V1-C100")
def hard_kernel_fits():
    case = partial(kernel_case, settings={"C": 100})
    yield suite("`SVC` or `SVR`, C = 100", case, "converged; predictions as the peers'")


def linear_objective(model, X, y, is_regression):
    """Summed over the binary problems. Each model may penalise its intercept or not."""
    scores = X @ np.atleast_2d(model.coef_).T + model.intercept_
    if is_regression:
        loss = np.abs(y - scores[:, 0]).sum()
    else:
        classes = model.classes_[1:] if len(model.classes_) == 2 else model.classes_
        loss = np.square(np.maximum(0, 1 - np.where(y[:, None] == classes, 1, -1) * scores)).sum()
    return np.square(model.coef_).sum() / 2 + loss


def linear_case(table_name):
    X, y, is_regression = tables.table(table_name)
    name = "LinearSVR" if is_regression else "LinearSVC"

    def check(ours, answers):
        expect(ours.certificate_.converged, f"{table_name}: {ours.certificate_}")
        for theirs in answers.values():
            found, best = (linear_objective(one, X, y, is_regression) for one in (ours, theirs))
            expect(found <= best * (1 + 2e-4), f"{table_name}: objective {found} against {best}")
        return ""

    peer = Peer(SCIKIT_LEARN[0], partial(fit, "sklearn.svm", name, {}, X, y))
    return Row(table_name, lambda: getattr(hingemix, name)().fit(X, y), [peer], check)


def mixture_case(table_name, differences):
    X, settings = tables.table(table_name).X, {"n_components": 4, "random_state": 0}

    def check(ours, answers):
        # Each library has its own start, and so its own local optimum.
        expect(ours.converged_, f"{table_name}: not converged")
        for theirs in answers.values():
            score = ours.score(X)
            differences.append((score - theirs.score(X)) / X.shape[1])
            theirs.weights_, theirs.means_ = ours.weights_, ours.means_
            theirs.precisions_cholesky_ = ours.precisions_cholesky_
            is_same = np.isclose(score, theirs.score(X), rtol=1e-6, atol=1e-6)
            expect(is_same, f"{table_name}: scikit-learn gives our mixture another likelihood")
        return ""

    peer = Peer(
        SCIKIT_LEARN[0], partial(fit, "sklearn.mixture", "GaussianMixture", settings, X, None)
    )
    return Row(
        table_name, partial(fit, "hingemix", "GaussianMixture", settings, X, None), [peer], check
    )


@workload("V2")
def other_fits():
    yield suite("`LinearSVC` or `LinearSVR`", linear_case, "converged; objective as low")
    differences = []

    def answer():
        if not differences:
            return "converged"
        median = np.median(differences)
        expect(median > -0.02, f"the median log-likelihood is lower by {-median} for each feature")
        return f"log-likelihood as high on {np.sum(np.array(differences) > -1e-3)} tables"

    yield suite("`GaussianMixture(4)`", partial(mixture_case, differences=differences), answer)


@cache
def fitted(table_name, package):
    X, y, is_regression = tables.table(table_name)
    return fit(f"{package}.svm", "SVR" if is_regression else "SVC", {}, X, y)


def prediction_case(table_name, n_rows):
    X, _, is_regression = tables.table(table_name)
    rows, model = np.resize(X, (n_rows, X.shape[1])), fitted(table_name, "hingemix")

    def check(ours, answers):
        for peer, theirs in answers.items():
            is_same = np.mean(np.abs(ours - theirs) <= 0.02 * is_regression) >= 0.98
            expect(is_same, f"{table_name}: the predictions differ from {peer}'s")
        return ""

    def peer(title, package):
        theirs = partial(fitted, table_name, package)
        return Peer(title, lambda: theirs().predict(rows), f"{package}.svm", prepare=theirs)

    peers = [peer(*library) for library in (SCIKIT_LEARN, INTEL)]
    return Row(table_name, partial(model.predict, rows), peers, check)


@workload("V3")
def predictions():
    for n_rows, work in ((2000, "2,000 rows"), (1, "one row")):
        case = partial(prediction_case, n_rows=n_rows)
        yield suite(f"RBF prediction of {work}", case, "as the peers'")
