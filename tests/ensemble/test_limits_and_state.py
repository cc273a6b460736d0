"""Ensembles keep their limits on memory and time, their class weights, and their fitted state."""

import itertools
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.datasets import make_classification
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from hingemix import SVC, BaggingClassifier, BaggingRegressor, LinearSVC, bagging_curve
from hingemix.ensemble import _bagging, _bias_variance, _members, bias_variance
from tests.watching import traced_peak

pytestmark = pytest.mark.filterwarnings("ignore:.*never left out")

X, y = make_classification(120, 6, n_informative=4, n_classes=3, random_state=0)
BLOCK = 1 << 15


def use_blocks_of(monkeypatch, n_numbers):
    for module in _bagging, _bias_variance, _members:
        monkeypatch.setattr(module, "BLOCK_NUMBERS", n_numbers)


@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize(
    ("change", "arguments"),
    [
        ({}, {"sample_weight": -np.ones(120)}),
        ({}, {"groups": [1, 2]}),
        ({"estimator__C": -1}, {}),
        ({"max_features": 7}, {}),
    ],
)
def test_a_refused_fit_leaves_the_old_model(change, arguments, warm_start):
    model = BaggingClassifier(SVC(), 3, warm_start=warm_start, random_state=0).fit(X, y)
    before = model.predict(X), model.estimators_samples_
    other = (X, y) if warm_start else (X[:, :5], np.array(list("abc"))[y])
    with pytest.raises(ValueError):
        model.set_params(n_estimators=5, **change).fit(*other, **arguments)
    assert_array_equal(model.predict(X), before[0])
    assert_array_equal(model.estimators_samples_, before[1])


def test_a_first_fit_that_fails_in_its_out_of_bag_score_leaves_no_model():
    class Failing(DummyRegressor):
        def predict(self, X):
            raise KeyboardInterrupt

    model = BaggingRegressor(Failing(), 2, oob_score=True, n_jobs=1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_parameters_set_after_a_fit_wait_for_the_next_fit():
    model = BaggingClassifier(SVC(kernel="poly", probability=True), 4, random_state=0).fit(X, y)
    methods = model.predict, model.predict_proba, model.decision_function
    before = [method(X) for method in methods]
    samples = model.estimators_samples_
    model.set_params(n_estimators=1, max_samples=5, max_features=2, bootstrap=False, random_state=1)
    model.set_params(estimator__degree=1, estimator__class_weight={0: 9}, estimator__kernel="rbf")
    for _ in range(2):
        for method, expected in zip(methods, before, strict=True):
            assert_array_equal(method(X), expected)
        model.set_params(estimator=DecisionTreeClassifier())
    assert_array_equal(model.estimators_samples_, samples)


def test_a_warm_start_with_another_member_leaves_the_first_members_as_they_were():
    far = X + 1e9  # float32, which trees take, would lose these values.
    model = BaggingClassifier(SVC(), 2, warm_start=True, random_state=0).fit(far, y)
    model.set_params(estimator=DecisionTreeClassifier(), n_estimators=3).fit(far, y)
    votes = [np.eye(3)[member.predict(far)] for member in model[:2]]
    assert_allclose(model.predict_proba(far), (sum(votes) + model[2].predict_proba(far)) / 3)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(far * np.nan)


@pytest.mark.parametrize("wrap", [lambda member: member, make_pipeline], ids=["alone", "pipeline"])
def test_members_with_class_weights_vote(wrap):
    rows, labels = make_classification(400, 6, weights=[0.9], class_sep=0.4, random_state=1)
    member = wrap(SVC(C=0.3, class_weight="balanced", probability=True))
    model = BaggingClassifier(member, 5, oob_score=True, random_state=0).fit(rows, labels)
    plain = BaggingClassifier(wrap(SVC(C=0.3, class_weight="balanced")), 5, random_state=0)
    votes = np.array([one.predict(rows) for one in plain.fit(rows, labels)])
    assert_array_equal(model.predict(rows), votes.mean(axis=0) > 0.5)
    assert_allclose(model.predict_proba(rows), np.mean([m.predict_proba(rows) for m in model], 0))
    is_out = np.array([~np.isin(range(400), own) for own in model.estimators_samples_])
    is_right = (2 * (votes * is_out).sum(axis=0) > is_out.sum(axis=0)) == labels
    assert model.oob_score_ == pytest.approx(is_right[is_out.any(axis=0)].mean())


@pytest.mark.parametrize("study", ["bagging", "bias_variance"])
def test_max_time_is_each_members_own(monkeypatch, study):
    """On a clock that ticks once for each reading, the limit is enough for one member, not all."""
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    SVC(max_time=1e9, n_jobs=1).fit(X, y)
    limit = 4 * next(ticks)

    def run(member):
        if study == "bagging":
            return BaggingClassifier(member, 20, random_state=0, n_jobs=1).fit(X, y).predict(X)
        return bias_variance(member, X, y, X, y, n_rounds=20, random_state=0, n_jobs=1).loss

    assert_array_equal(run(SVC(max_time=limit)), run(SVC(max_time=1e9)))


@pytest.mark.parametrize(
    "member", [SVC(tol=1e-8), SVC(probability=True), LinearSVC(), DecisionTreeClassifier()], ids=str
)
def test_small_blocks_give_the_same_results(monkeypatch, member):
    def results():
        model = BaggingClassifier(member, 7, oob_score=True, random_state=0).fit(X, y)
        curve = bagging_curve(member, X, y, X, y, sizes=[1, 3], n_rounds=2, random_state=0)
        means, spread = model.predict_proba(X, return_std=True)
        assert_array_equal(model.predict(X), means.argmax(axis=1))
        # Rows that were never left out are NaN.
        out_of_bag = np.nan_to_num(model.oob_decision_function_, nan=-1)
        return means, spread, out_of_bag, curve.output_variance, curve.sigma2

    whole = results()
    use_blocks_of(monkeypatch, 50)
    for found, expected in zip(results(), whole, strict=True):
        assert_allclose(found, expected, atol=1e-3, equal_nan=False)


@pytest.mark.parametrize("method", ["predict", "predict_log_proba", "decision_function", "oob"])
def test_memory_does_not_grow_with_members_and_classes(monkeypatch, method):
    random, labels = np.random.default_rng(0), np.arange(300) % 20
    rows = random.normal(size=(300, 3)) + 3 * random.normal(size=(20, 3))[labels]
    model = BaggingClassifier(SVC(), 30, n_jobs=1, random_state=0).fit(rows, labels)
    use_blocks_of(monkeypatch, BLOCK)
    plan = _bagging.Resampling(**model._resampling)
    if method == "oob":
        peak = traced_peak(lambda: model._score_out_of_bag(rows, labels, plan))
    else:
        peak = traced_peak(lambda: getattr(model, method)(rows))
    # All the decisions would be 30 × 300 × 190 numbers, or 52 blocks.
    assert peak < 10 * 8 * BLOCK


def test_memory_does_not_grow_with_members_and_targets(monkeypatch):
    model = BaggingRegressor(DummyRegressor(), 50, n_jobs=1).fit(X, np.tile(X, 40))
    use_blocks_of(monkeypatch, BLOCK)
    assert traced_peak(lambda: model.predict(X, return_std=True)) < 12 * 8 * BLOCK


def test_the_bagging_curve_does_not_hold_every_members_predictions(monkeypatch):
    class Identity(BaseEstimator):
        def fit(self, X, y):
            return self

        def predict(self, X):
            return X[:, 0].copy()

    use_blocks_of(monkeypatch, BLOCK)
    test = np.tile(X[:, :1], (100, 1)), np.tile(y, 100)
    settings = {"sizes": [80], "n_rounds": 2, "n_jobs": 1}
    peak = traced_peak(lambda: bagging_curve(Identity(), X[:, :1], y, *test, **settings))
    assert peak < 80 * len(test[1]) * 8 / 2
