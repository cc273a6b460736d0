"""Bagged kernel SVMs against scikit-learn's. One seed gives both the same samples."""

import numpy as np
from sklearn import ensemble, svm

from benchmarks import datasets
from benchmarks.workload import Peer, Row, expect, workload
from hingemix import SVC, BaggingClassifier, certify

N_MEMBERS, N_ROWS, C = 20, 4000, 10


def fit_scikit_learn(member, X, y):
    return ensemble.BaggingClassifier(member, N_MEMBERS, n_jobs=-1, random_state=0).fit(X, y)


@workload("E1")
def bagged_svms():
    X, y, X_test, y_test = datasets.fashion().only(0, 6).over_255()
    X, y, fitted = X[:N_ROWS], y[:N_ROWS], {}
    gamma = 1 / (X.shape[1] * X.var())

    def fit_ours():
        return BaggingClassifier(SVC(C=C), N_MEMBERS, random_state=0).fit(X, y)

    def fit_peer():
        fitted["peer"] = fit_scikit_learn(svm.SVC(C=C, gamma=gamma, cache_size=2000), X, y)
        return fitted["peer"]

    def check_fit(ours, peers):
        gaps = []
        for member, rows in zip(ours, ours.estimators_samples_, strict=True):
            certificate = certify(member, X, y, np.bincount(rows, minlength=N_ROWS))
            expect(certificate.converged, f"a member stopped at a gap of {certificate.gap:.2g}")
            gaps.append(certificate.gap)
        for name, peer in peers.items():
            some = X_test[:200]
            distance = np.abs(ours.decision_function(some) - peer.decision_function(some)).max()
            expect(distance < 2e-3, f"the decisions differ from {name}'s by {distance:.2g}")
        return f"largest gap {max(gaps):.1g}"

    yield Row(
        f"{N_MEMBERS} bagged RBF `SVC`s, {N_ROWS:,} rows of Fashion 0 v 6: fit",
        ours=fit_ours,
        peers=[Peer("scikit-learn", fit_peer)],
        check=check_fit,
        memory_limit=X.nbytes + SVC().cache_size * 2**20,
    )

    def check_predictions(ours, peers):
        for name, theirs in peers.items():
            expect(np.mean(ours == theirs) >= 0.998, f"the predictions differ from {name}'s")
        expect((accuracy := np.mean(ours == y_test)) > 0.84, f"the accuracy is {accuracy:.2%}")
        return f"accuracy {accuracy:.2%}"

    model = fit_ours()
    yield Row(
        f"the same: predict {len(X_test):,} rows",
        ours=lambda: model.predict(X_test),
        peers=[Peer("scikit-learn", lambda: fitted["peer"].predict(X_test))],
        check=check_predictions,
    )
