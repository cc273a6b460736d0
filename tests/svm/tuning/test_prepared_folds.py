"""Folds share kernel values only if their preparation gives them all the same rows."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import KFold

import hingemix
from hingemix.svm._tuning.search import KernelSearch, PreparedFold, fit_in_prepared_folds

FOLDS = KFold(3)


def own_features(X, y, train):
    return PreparedFold(X * (1 if 0 in train else 4), y)


def fewer_features(X, y, train):
    return PreparedFold(X if 0 in train else X[:, 1:], y)


def own_targets(X, y, train):
    unit = 1.0 if 0 in train else 8.0
    return PreparedFold(X, y / unit, 0.0, unit)


def unchanged(X, y, train):
    return PreparedFold(X, y)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("prepare", [unchanged, own_features, fewer_features, own_targets])
def test_each_fold_scores_as_on_its_own_rows(prepare, storage, monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 4))
    X, y = storage(X), np.sin(X.sum(axis=1))
    if prepare is unchanged:
        monkeypatch.delattr(KernelSearch, "_fit_prepared_paths")
    search = hingemix.SVRCV(Cs=[2], gammas=[0.3], epsilons=[0.1], cv=FOLDS, tol=1e-6)
    fit_in_prepared_folds(search, X, y, lambda train: prepare(X, y, train))
    for number, (train, test) in enumerate(FOLDS.split(y)):
        fold = prepare(X, y, train)
        peer = svm.SVR(C=2, gamma=0.3, tol=1e-6).fit(fold.X[train], fold.y[train])
        expected = peer.score(fold.X[test], fold.y[test])
        found = search.cv_results_[f"split{number}_test_score"][0]
        assert found == pytest.approx(expected, abs=1e-4)
