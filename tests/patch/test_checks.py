"""The short way through the checks of input ends where scikit-learn's own way does."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.mixture import GaussianMixture
from sklearn.svm import SVC, SVR, LinearSVC, OneClassSVM
from sklearn.utils import validation

from tests.patch.samples import assert_same_attributes, blobs, error_and_warnings

X, Y = blobs(n_rows=30)
MODELS = [SVC(), SVR(), OneClassSVM(), LinearSVC(), GaussianMixture(random_state=0)]
ROWS = [X, X[:1], X[:0], X[:, :2].copy(), X[0], X[::-1], np.asfortranarray(X), X.tolist()]
ROWS += [X.astype(kind) for kind in (np.float32, int, ">f8", complex)]
ROWS += [np.where(X > 2, value, X) for value in (np.nan, np.inf)]
ROWS += [list(X.astype(np.float32)), X.astype(str).tolist(), [*X[1:], [0]], [[None] * 5] * 30, []]
TARGETS = [Y[1:], Y[::-1], Y[:, None], Y.tolist(), None, Y + 0.5, np.where(Y, Y, np.nan)]
TARGETS += [Y.astype(kind) for kind in (bool, str, bytes, float, object)]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_errors_warnings_and_attributes_are_the_same(model, patched):
    for data in [*((rows, Y) for rows in ROWS), *((X, y) for y in TARGETS)]:
        ours, theirs = clone(model), clone(model)

        def use(model, data=data):
            return [
                error_and_warnings(lambda: model.fit(*data)),
                error_and_warnings(lambda: model.fit(X, Y).predict(data[0])),
                error_and_warnings(lambda: model.fit(*data)),
            ]

        expected = use(theirs)
        with patched(any_size=False):
            assert use(ours) == expected
        assert_same_attributes(ours, theirs, 1e-9)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_names_of_columns_are_checked_and_forgotten(model, patched):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcde"))
    with patched(any_size=False):
        model = clone(model).fit(frame, Y)
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            model.predict(X)
        assert not hasattr(model.fit(X, Y), "feature_names_in_")


def test_a_plain_array_takes_the_short_way(patched, monkeypatch):
    with patched(any_size=False):
        monkeypatch.setattr(validation, "validate_data", pytest.fail)
        for model in MODELS:
            assert clone(model).fit(X, Y).n_features_in_ == X.shape[1]
        assert SVC().fit(X, Y).predict(X[:1].tolist()) == Y[0]
