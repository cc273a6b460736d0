"""Linear SVMs against LIBLINEAR (through scikit-learn) and ReHLine, on the same objective."""

import warnings

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from benchmarks import datasets
from benchmarks.workload import Peer, Row, expect, workload
from hingemix import LinearSVC

TOL = 1e-4


def objectives(coef, intercept, X, y, settings):
    """Each one-vs-rest objective. The intercept counts only where the settings penalise it."""
    signs = np.where(y[:, None] == np.unique(y)[-len(coef) :], 1, -1)
    slack = np.maximum(0, 1 - signs * (X @ coef.T + intercept))
    losses = slack if settings.get("loss") == "hinge" else slack**2
    if "intercept_scaling" in settings:
        coef = np.column_stack([coef, intercept / settings["intercept_scaling"]])
    penalties = np.abs(coef) if settings.get("penalty") == "l1" else coef**2 / 2
    return penalties.sum(axis=1) + settings.get("C", 1) * losses.sum(axis=0)


def memory_limit(X, n_problems):
    """A compact copy, some numbers for each row, the model, and Newton's matrices."""
    n_rows, n_features = X.shape
    lanes = min(n_problems, 16)
    copy = X.size * (12 if sparse.issparse(X) else 1)
    newton = 5 * 8 * min(n_rows, n_features, 1000) ** 2 * min(n_problems, 2)
    return (
        copy + lanes * (200 * n_rows + 40 * n_features) + 8 * n_problems * n_features + newton + 2e7
    )


def liblinear(X, y, settings):
    def fit():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = svm.LinearSVC(random_state=0, **settings).fit(X, y)
        return model.coef_, model.intercept_

    return Peer("scikit-learn", fit)


def rehline(X, y):
    """Hinge loss, C = 1 and no intercept. This `tol` leaves it about 1e-4 above the optimum."""

    def fit():
        from rehline import plqERM_Ridge

        model = plqERM_Ridge(loss={"name": "svm"}, C=1.0, max_iter=100_000, tol=1e-3)
        model.fit(X, np.where(y == y.max(), 1.0, -1.0))
        return model.coef_[None], 0.0

    return Peer("ReHLine", fit, needs="rehline")


def linear_row(work, X, y, peers=None, **settings):
    def check(ours, answers):
        values = objectives(ours.coef_, ours.intercept_, X, y, settings)
        expect(ours.certificate_.converged, f"stopped at a gap of {ours.certificate_.gap:.2g}")
        quality = f"objective {values.sum():.6g}"
        for name, answer in answers.items():
            theirs = objectives(*answer, X, y, settings)
            expect((values * (1 - TOL) <= theirs).all(), f"{name} has a lower objective")
            quality += f" ({name} {theirs.sum():.6g})"
        return quality

    return Row(
        f"`LinearSVC`, {work}",
        ours=lambda: LinearSVC(**settings).fit(X, y),
        peers=peers or [liblinear(X, y, settings)],
        check=check,
        memory_limit=memory_limit(X, 1 if (count := len(np.unique(y))) == 2 else count),
    )


@workload("L1")
def squared_hinge():
    X, y, *_ = datasets.fashion().only(0, 6).over_255()
    yield linear_row("squared hinge, no intercept, Fashion 0 v 6", X, y, fit_intercept=False)


@workload("L2")
def hinge():
    # LIBLINEAR gives up far from the optimum here, so it is no peer.
    X, y, *_ = datasets.fashion().only(0, 6).over_255()
    work = "hinge, no intercept, Fashion 0 v 6"
    yield linear_row(work, X, y, [rehline(X, y)], loss="hinge", fit_intercept=False)


@workload("L3")
def many_sparse_classes():
    X, y, *_ = datasets.libsvm("sector")
    yield linear_row("sector, sparse, 105 classes", X, y)


def noisy_halfspace(n_rows, n_features):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_features))
    signal = X @ random.normal(size=n_features) / np.sqrt(n_features)
    return X, (signal + random.normal(0.3, 0.5, n_rows) > 0).astype(int)


@workload("L4")
def other_shapes():
    yield linear_row("500,000 × 10", *noisy_halfspace(500_000, 10))
    yield linear_row("hinge, 500 × 10,000", *noisy_halfspace(500, 10_000), loss="hinge")
    yield linear_row("a9a, sparse", *datasets.libsvm("a9a")[:2])
    yield linear_row("L1 penalty, reuters, sparse", *datasets.libsvm("reuters")[:2], penalty="l1")


def sparse_halfspace(n_rows, n_features, per_row):
    """Rows of length 1, with values in random columns, as hashed text has."""
    random = np.random.default_rng(0)
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), per_row)
    columns = random.integers(n_features, size=len(rows), dtype=np.int32)
    X = sparse.csr_array((random.random(len(rows)), (rows, columns)), (n_rows, n_features))
    signal = (X := normalize(X)) @ random.normal(size=n_features)
    return X, (signal + random.normal(0, 0.3, n_rows) > 0).astype(int)


@workload("L5")
def wide_or_costly_sparse():
    yield linear_row("2,000 × 1,000,000, sparse", *sparse_halfspace(2000, 1_000_000, 100))
    X, y, *_ = datasets.libsvm("reuters")
    yield linear_row("hinge, C = 100, reuters, sparse", X, y, loss="hinge", C=100)


@workload("S1-linear")
def iris():
    yield linear_row("iris", *load_iris(return_X_y=True))
