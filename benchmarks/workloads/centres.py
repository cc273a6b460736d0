"""Kernel SVMs on centres: against scikit-learn's feature map, and at ten million rows."""

from time import perf_counter

import numpy as np
from sklearn import svm
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from benchmarks import datasets
from benchmarks.workload import Peer, Row, expect, workload
from hingemix import NystroemSVC, certify

# Other centres give other scores. This is how far they may fall below the peer's.
SLACK = 0.005


def scores(model, data):
    decisions = model.decision_function(data.X_test)
    return model.score(data.X_test, data.y_test), roc_auc_score(data.y_test, decisions)


def describe(model, data):
    accuracy, auc = scores(model, data)
    return f"accuracy {accuracy:.2%}, AUC {auc:.3f}, {model.n_iter_[0]} passes"


def memory_limit(n_rows, n_centres):
    """Four vectors of the rows' length, six matrices of the centres, and room for blocks."""
    return 8 * (4 * n_rows + 6 * n_centres**2) + 100e6


def against_feature_map(work, data, gamma):
    def peer():
        features = Nystroem(gamma=gamma, n_components=1000, random_state=0)
        # Float32 is quicker, and halves the memory of the features.
        return make_pipeline(features, svm.LinearSVC()).fit(data.X.astype(np.float32), data.y)

    def check(ours, peers):
        found = certify(ours, data.X, data.y)
        expect(found.converged, f"stopped: {found}")
        words = f"{describe(ours, data)}, gap {found.gap:.1g}"
        for theirs in (scores(model, data) for model in peers.values()):
            words += "; the peer has {:.2%} and {:.3f}".format(*theirs)
            expect(min(np.subtract(scores(ours, data), theirs)) >= -SLACK, words)
        return words

    return Row(
        f"`NystroemSVC`, 1,000 centres, {work}",
        ours=lambda: NystroemSVC(1000, gamma=gamma).fit(data.X, data.y),
        peers=[Peer("scikit-learn's `Nystroem` and `LinearSVC`", peer)],
        check=check,
        memory_limit=memory_limit(len(data.y), 1000),
    )


@workload("N2")
def a_thousand_centres():
    """The peer needs about 7 GB of memory."""
    yield against_feature_map("300,000 flights, γ = 0.5", datasets.flights(300_000), 0.5)
    yield against_feature_map("300,000 noisy rows, γ = 1/18", datasets.noisy_rows(300_000), 1 / 18)


def growth(n_centres, sizes):
    """Each row after the first also says how many times longer it took."""
    seconds = []

    def row_of(data):
        def fit():
            started = perf_counter()
            model = NystroemSVC(n_centres, gamma=1 / 18).fit(data.X, data.y)
            seconds.append(perf_counter() - started)
            return model

        def check(ours, peers):
            expect(ours.certificate_.converged, f"stopped: {ours.certificate_}")
            expect(scores(ours, data)[0] >= 0.8, describe(ours, data))
            ratio = f"; {seconds[-1] / seconds[0]:.1f} times as long" * (len(seconds) > 1)
            return describe(ours, data) + ratio

        work = f"`NystroemSVC`, {n_centres:,} centres, {len(data.y):,} noisy rows"
        return Row(work, fit, [], check, memory_limit(len(data.y), n_centres), is_long=True)

    return (row_of(datasets.noisy_rows(n_rows)) for n_rows in sizes)


@workload("N3")
def ten_million_rows():
    """No peer fits in memory."""
    yield from growth(3000, (1_000_000, 10_000_000))
