"""`SVCCV` against `GridSearchCV`, over the same grid and folds, with the refit."""

import numpy as np
from sklearn import svm
from sklearn.model_selection import GridSearchCV

from benchmarks import datasets
from benchmarks.workload import Peer, Row, expect, workload
from hingemix import SVCCV

_CACHE_MEGABYTES = 200


def grid_search(machine, X, y, Cs, gammas, n_jobs):
    grid = {"C": Cs, "gamma": gammas}
    return GridSearchCV(machine(cache_size=2000), grid, cv=5, n_jobs=n_jobs).fit(X, y)


def intelex(X, y, Cs, gammas):
    from sklearnex.svm import SVC

    return grid_search(SVC, X.astype(np.float32), y, Cs, gammas, 1)


def tuning_row(work, X, y, Cs, gammas):
    def check(ours, peers):
        for name, peer in peers.items():
            scores = [search.cv_results_["mean_test_score"] for search in (ours, peer)]
            apart = np.abs(scores[0] - scores[1]).max()
            expect(apart <= 4.5 / len(y), f"a mean score is {apart:.2g} from {name}'s")
        return f"best accuracy {ours.best_score_:.2%}"

    return Row(
        f"`SVCCV`, {len(Cs)} C × {len(gammas)} γ × 5 folds, {work}",
        ours=lambda: SVCCV(Cs, gammas, cv=5, cache_size=_CACHE_MEGABYTES).fit(X, y),
        peers=[
            Peer("scikit-learn", lambda: grid_search(svm.SVC, X, y, Cs, gammas, -1)),
            Peer("scikit-learn-intelex", lambda: intelex(X, y, Cs, gammas), needs="sklearnex"),
        ],
        check=check,
        memory_limit=X.nbytes + _CACHE_MEGABYTES * 2**20,
    )


@workload("E2")
def two_classes():
    X, y, *_ = datasets.fashion().only(0, 6)
    work = "4,000 rows of Fashion 0 v 6"
    yield tuning_row(work, X[:4000] / 255, y[:4000], [0.1, 1, 10, 100], [0.003, 0.01, 0.03])


@workload("E2-classes")
def ten_classes():
    X, y, *_ = datasets.fashion().standardised()
    work = "4,000 rows of Fashion, standardised, 10 classes"
    yield tuning_row(work, X[:4000], y[:4000], [0.1, 1, 10, 100], [0.0003, 0.001, 0.003])
