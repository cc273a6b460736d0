"""Kernel fits that are slow for a reason: many classes or rows, a large C, the squared hinge."""

from itertools import combinations

import numpy as np
from sklearn import svm

import hingemix
from benchmarks import datasets, tables
from benchmarks.workload import Row, expect, workload
from benchmarks.workloads.kernel import INTEL, LIBSVM, svc_row


@workload("K9")
def embeddings():
    X, y, _ = tables.table("banking77")
    yield svc_row("banking77 embeddings, 3,080 × 384, 77 classes", (X, y, X, y), [INTEL, LIBSVM])
    random = np.random.default_rng(0)
    rows = random.integers(len(X), size=10_000)
    noisy = X[rows] + random.normal(0, X.std() / 2, (len(rows), X.shape[1]))
    yield svc_row("10,000 of those with noise", (noisy, y[rows], X, y), [INTEL, LIBSVM])


@workload("K10")
def upper_garments():
    for pair in combinations((0, 2, 4, 6), 2):
        data = datasets.fashion().only(*pair).standardised()
        yield svc_row(f"Fashion {pair[0]} v {pair[1]}, standardised float32", data, [INTEL], C=10)


@workload("K11")
def large_costs():
    X, y, _, _ = datasets.noisy_rows(30_000)

    def check_fit(ours, answers):
        expect(ours.certificate_.converged, f"stopped: {ours.certificate_}")
        return f"gap {ours.certificate_.gap:.1g}"

    work = "`SVC`, squared hinge, 30,000 noisy rows"
    yield Row(work, lambda: hingemix.SVC(loss="squared_hinge").fit(X, y), [], check_fit)
    rows, labels = (part[:5500] for part in tables.table("telco")[:2])

    def check_search(ours, answers):
        theirs = svm.SVC(**ours.best_params_).fit(rows, labels)
        is_same = np.mean(ours.predict(rows) == theirs.predict(rows)) > 0.995
        expect(is_same, "the best model's labels differ from scikit-learn's")
        return f"best accuracy {ours.best_score_:.2%}"

    work = "`SVCCV`, default grid, 5,500 rows of telco"
    yield Row(work, lambda: hingemix.SVCCV().fit(rows, labels), [], check_search)


@workload("N1")
def hundred_thousand_rows():
    """LIBSVM takes several times as long as Intel's solver on these."""
    flights, noisy = datasets.flights(100_000), datasets.noisy_rows(100_000)
    yield svc_row("100,000 flights, γ = 0.5", flights, [INTEL], gamma=0.5)
    yield svc_row("100,000 noisy rows, γ = 1/18", noisy, [INTEL], gamma=1 / 18)
