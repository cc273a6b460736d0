"""Bagged kernel SVMs against scikit-learn's bagging. One seed gives both the same samples."""

from importlib import import_module

import numpy as np
from sklearn import ensemble
from sklearn.pipeline import make_pipeline

from benchmarks import datasets
from benchmarks.workload import Peer, Row, expect, workload
from hingemix import SVC, BaggingClassifier, certify

N_MEMBERS, N_ROWS, C = 20, 4000, 10


def peers(library, module, dtype, n_jobs, gamma, X, y, X_test):
    """One that fits, and one that predicts with that fit."""
    X, X_test, fitted = X.astype(dtype), X_test.astype(dtype), []

    def fit():
        member = import_module(module).SVC(C=C, gamma=gamma, cache_size=2000)
        if module.startswith("sklearnex"):
            # Version 2026.2 is wrong if a weight is zero. In a pipeline it gets repeated rows.
            member = make_pipeline(member)
        model = ensemble.BaggingClassifier(member, N_MEMBERS, n_jobs=n_jobs, random_state=0)
        fitted[:] = [model.fit(X, y)]
        return model

    return Peer(library, fit, module), Peer(library, lambda: fitted[0].predict(X_test), module)


@workload("E1")
def bagged_svms():
    X, y, X_test, y_test = datasets.fashion().only(0, 6).over_255()
    X, y = X[:N_ROWS], y[:N_ROWS]
    shared = float(1 / (X.shape[1] * X.var())), X, y, X_test
    # LIBSVM has one thread, so its members run side by side. Intel's uses every core itself.
    fitting, predicting = zip(
        peers("scikit-learn", "sklearn.svm", np.float64, -1, *shared),
        peers("scikit-learn-intelex", "sklearnex.svm", np.float32, 1, *shared),
        strict=True,
    )

    def fit_ours():
        return BaggingClassifier(SVC(C=C), N_MEMBERS, random_state=0).fit(X, y)

    def check_fit(ours, answers):
        gaps = []
        for member, rows in zip(ours, ours.estimators_samples_, strict=True):
            certificate = certify(member, X, y, np.bincount(rows, minlength=N_ROWS))
            expect(certificate.converged, f"a member stopped at a gap of {certificate.gap:.2g}")
            gaps.append(certificate.gap)
        for name, peer in answers.items():
            some = X_test[:100].astype(np.float32)
            distance = np.abs(ours.decision_function(some) - peer.decision_function(some)).max()
            expect(distance < 2e-3, f"the decisions differ from {name}'s by {distance:.2g}")
        return f"largest gap {max(gaps):.1g}"

    yield Row(
        f"{N_MEMBERS} bagged RBF `SVC`s, {N_ROWS:,} rows of Fashion 0 v 6: fit",
        ours=fit_ours,
        peers=fitting,
        check=check_fit,
        memory_limit=X.nbytes + SVC().cache_size * 2**20,
    )

    def check_predictions(ours, answers):
        for name, theirs in answers.items():
            expect(np.mean(ours == theirs) >= 0.998, f"the predictions differ from {name}'s")
        expect((accuracy := np.mean(ours == y_test)) > 0.84, f"the accuracy is {accuracy:.2%}")
        return f"accuracy {accuracy:.2%}"

    model = fit_ours()
    yield Row(
        f"the same: predict {len(X_test):,} rows",
        ours=lambda: model.predict(X_test),
        peers=predicting,
        check=check_predictions,
    )
