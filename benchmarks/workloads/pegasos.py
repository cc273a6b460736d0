"""Pegasos against scikit-learn's SGDClassifier, with the same objective and number of steps."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import SGDClassifier

from benchmarks import datasets
from benchmarks.measure import best_time
from benchmarks.workload import Peer, Row, expect, workload
from hingemix import PegasosClassifier

# The last iterate is noisy, and the peer shuffles where Pegasos draws with replacement.
OBJECTIVE_SLACK = 1.1
SETTINGS = {"fit_intercept": False, "random_state": 0}


def objective(model, X, y, lamda):
    """The mean over the one-vs-rest problems, from the coefficients alone."""
    positives = model.classes_[-len(model.coef_) :]
    margins = np.where(y[:, None] == positives, 1, -1) * (X @ model.coef_.T.astype(np.float64))
    return np.maximum(0, 1 - margins).mean() + lamda / 2 * (model.coef_**2).sum(axis=1).mean()


def memory_limit(X, n_problems):
    """One byte for each value, a few numbers for each row, and a few copies of the model."""
    return (
        X.size * (4 if sparse.issparse(X) else 1)
        + 64 * X.shape[0]
        + 40 * n_problems * X.shape[1]
        + 4e6
    )


def pegasos_row(work, data, lamda, epochs, least_accuracy):
    X, y = data.X, data.y
    X_peer = X.astype(np.float32)

    def check(ours, peers):
        value, accuracy = objective(ours, X, y, lamda), ours.score(data.X_test, data.y_test)
        expect(ours.t_ == epochs * len(y), f"took {ours.t_} steps")
        expect(accuracy >= least_accuracy, f"test accuracy {accuracy:.2%}")
        quality = f"test accuracy {accuracy:.1%}, objective {value:.4g}"
        for peer in peers.values():
            theirs = objective(peer, X, y, lamda)
            expect(value <= OBJECTIVE_SLACK * theirs, f"objective {value:g} against {theirs:g}")
            quality += f" (peer {theirs:.4g})"
        return quality

    def fit_peer():
        settings = SETTINGS | {"tol": None, "n_jobs": -1}
        return SGDClassifier(alpha=lamda, max_iter=epochs, **settings).fit(X_peer, y)

    return Row(
        f"Pegasos, {work}, λ = {lamda:g}, {epochs} epochs",
        ours=lambda: PegasosClassifier(lamda, epochs=epochs, **SETTINGS).fit(X, y),
        peers=[Peer("`SGDClassifier`", fit_peer)],
        check=check,
        memory_limit=memory_limit(X, len(np.unique(y))),
    )


@workload("P1")
def bytes_of_two_classes():
    yield pegasos_row("Fashion 0 v 6 as bytes", datasets.fashion().only(0, 6), 1000, 200, 0.8)


@workload("P2")
def floats_of_two_classes():
    data = datasets.fashion().only(0, 6).standardised()
    yield pegasos_row("Fashion 0 v 6, standardised float32", data, 0.01, 200, 0.8)


@workload("P3")
def other_shapes():
    digits = datasets.mnist()
    yield pegasos_row("MNIST 3 v 8, float64 / 255", digits.only(3, 8).over_255(), 0.01, 200, 0.96)
    yield pegasos_row("MNIST as bytes, 10 classes", digits, 1000, 20, 0.89)
    yield pegasos_row("reuters, sparse", datasets.libsvm("reuters"), 1e-4, 200, 0.97)
    yield pegasos_row("sector, sparse, 105 classes", datasets.libsvm("sector"), 1e-4, 20, 0.9)


@workload("P4")
def growth_with_rows():
    digits = datasets.mnist()

    def fit(n_rows):
        model = PegasosClassifier(1000, epochs=20, **SETTINGS)
        return model.fit(digits.X[:n_rows], digits.y[:n_rows] % 2)

    def check(ours, peers):
        growth = best_time(lambda: fit(60_000)).seconds / best_time(lambda: fit(6_000)).seconds
        # The larger data no longer fit the cache; quadratic growth would give 100.
        expect(growth < 30, f"ten times the rows took {growth:.0f} times as long")
        return f"{growth:.1f} times as long as 6,000 rows"

    work = "Pegasos, MNIST odd v even as bytes, 60,000 rows, 20 epochs"
    yield Row(work, lambda: fit(60_000), [], check, memory_limit(digits.X, 1))
