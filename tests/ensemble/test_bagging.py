"""Bagging with any member: scikit-learn's model, its protocol, and the faults that others had."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_classification, make_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import pairwise_distances, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from hingemix import SVC, SVR, BaggingClassifier, BaggingRegressor, LinearSVC, PegasosClassifier
from hingemix.ensemble import _bagging, _members, _parallel

pytestmark = pytest.mark.filterwarnings("ignore:.*never left out")

X, y = make_classification(120, 6, n_informative=4, n_classes=3, random_state=0)
X_real, y_real = make_regression(90, 5, noise=10, random_state=0)


@parametrize_with_checks(
    [
        BaggingClassifier(n_estimators=3),
        BaggingRegressor(n_estimators=3),
        BaggingClassifier(SVC()),
        BaggingRegressor(SVR(kernel="linear"), 3),
    ],
    expected_failed_checks=lambda estimator: {
        f"check_sample_weight_equivalence_on_{form}_data": "rows are drawn at random"
        for form in ("dense", "sparse")
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", [BaggingClassifier(SVC(), 2), BaggingRegressor(n_estimators=2)])
def test_column_names(model):
    check_dataframe_column_names_consistency(type(model).__name__, model)


@given(
    member=st.sampled_from([None, KNeighborsClassifier(3), svm.SVC()]),
    max_samples=st.sampled_from([None, 0.6, 50]),
    max_features=st.sampled_from([1.0, 0.5, 5]),
    bootstrap=st.booleans(),
    bootstrap_features=st.booleans(),
    random_state=st.integers(0, 1000),
)
def test_a_seed_gives_scikit_learns_classifier(member, **settings):
    ours = BaggingClassifier(member, 4, **settings).fit(X, y)
    settings["max_samples"] = settings["max_samples"] or 1.0  # Older scikit-learn refuses None.
    theirs = ensemble.BaggingClassifier(member, 4, **settings).fit(X, y)
    assert_array_equal(ours.estimators_samples_, theirs.estimators_samples_)
    assert_array_equal(ours.estimators_features_, theirs.estimators_features_)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    assert hasattr(ours, "decision_function") == hasattr(theirs, "decision_function")
    if hasattr(ours, "decision_function"):
        assert_allclose(ours.decision_function(X), theirs.decision_function(X))


@pytest.mark.parametrize("member", [None, Ridge(), KNeighborsRegressor()])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_seed_gives_scikit_learns_regressor(member, storage):
    settings = {"n_estimators": 20, "oob_score": True, "random_state": 1}
    ours = BaggingRegressor(member, **settings).fit(storage(X_real), y_real)
    theirs = ensemble.BaggingRegressor(member, **settings).fit(storage(X_real), y_real)
    assert_allclose(ours.predict(X_real), theirs.predict(X_real))
    assert_allclose(ours.oob_prediction_, theirs.oob_prediction_)
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_)


def test_out_of_bag_probabilities_are_scikit_learns_also_in_blocks(monkeypatch):
    monkeypatch.setattr(_bagging, "BLOCK_NUMBERS", 150)
    monkeypatch.setattr(_members, "BLOCK_NUMBERS", 150)
    monkeypatch.setattr(_members, "_LEAST_BLOCK_ROWS", 17)
    settings = {"n_estimators": 25, "oob_score": True, "random_state": 0}
    ours = BaggingClassifier(**settings).fit(X, y)
    theirs = ensemble.BaggingClassifier(**settings).fit(X, y)
    assert_allclose(ours.oob_decision_function_, theirs.oob_decision_function_)
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_several_targets():
    Y = np.column_stack([y_real, -2 * y_real])
    model = BaggingRegressor(Ridge(), 20, oob_score=True, random_state=0).fit(X_real, Y)
    for predicted in model.predict(X_real), model.oob_prediction_:
        assert_allclose(predicted[:, 1], -2 * predicted[:, 0], equal_nan=False)


def test_the_spread_is_the_members_standard_deviation():
    model = BaggingRegressor(n_estimators=5, random_state=0).fit(X_real, y_real + 1e9)
    mean, spread = model.predict(X_real, return_std=True)
    members = [member.predict(X_real) for member in model]
    assert_allclose(mean, np.mean(members, axis=0))
    assert_allclose(spread, np.std(members, axis=0), atol=1e-5)

    model = BaggingClassifier(LogisticRegression(), 4, random_state=0).fit(X, y)
    for method in "predict_proba", "decision_function":
        members = [getattr(member, method)(X) for member in model]
        assert_allclose(getattr(model, method)(X, return_std=True)[1], np.std(members, axis=0))


MEMBERS = [
    SVC(),
    SVC(probability=True),
    LinearSVC(),
    PegasosClassifier(0.01),
    svm.SVC(),
    LogisticRegression(),
    KNeighborsClassifier(1),
    make_pipeline(StandardScaler(), SVC()),
]


@pytest.mark.parametrize("counts", [(15, 14, 1), (1, 14, 15), (29, 1), (1, 29), (28, 1, 1)])
@pytest.mark.parametrize("member", MEMBERS, ids=str)
def test_a_rare_class_keeps_its_column(member, counts):
    codes = np.repeat(np.arange(len(counts)), counts)
    points = 5 * np.eye(3)[codes] + np.random.default_rng(0).normal(0, 0.3, (30, 3))
    labels = np.array(["a", "b", "c"])[codes]
    model = BaggingClassifier(member, 8, oob_score=True, random_state=0, n_jobs=1)
    model.fit(points, labels)
    assert any(len(set(codes[rows])) < len(counts) for rows in model.estimators_samples_)

    shares, common = model.predict_proba(points), np.array(counts)[codes] > 1
    assert shares.shape == model.oob_decision_function_.shape == (30, len(counts))
    assert_allclose(shares.sum(axis=1), 1)
    assert_array_equal(model.predict(points)[common], labels[common])
    if hasattr(member, "decision_function"):
        scores = model.decision_function(points)
        assert scores.shape == ((30,) if len(counts) == 2 else (30, 3))
        assert np.abs(scores).max() < 1e3
        best = scores > 0 if len(counts) == 2 else scores.argmax(axis=1)
        assert_array_equal(best[common], codes[common])


def test_every_sample_may_hold_one_class():
    model = BaggingClassifier(SVC(), 6, max_samples=1, random_state=0).fit(X, y)
    drawn = np.bincount(y[np.ravel(model.estimators_samples_)], minlength=3)
    assert_allclose(model.predict_proba(X[:2]), [drawn / 6] * 2)


def test_rows_that_were_never_left_out_are_not_scored():
    with pytest.warns(UserWarning, match="never left out"):
        model = BaggingRegressor(Ridge(), 1, oob_score=True, random_state=0).fit(X_real, y_real)
    out = ~np.isin(np.arange(len(y_real)), model.estimators_samples_[0])
    assert_array_equal(np.isnan(model.oob_prediction_), ~out)
    assert model.oob_score_ == pytest.approx(r2_score(y_real[out], model.predict(X_real[out])))

    model = BaggingClassifier(SVC(), 1, oob_score=True, random_state=0).fit(X, y)
    out = ~np.isin(np.arange(len(y)), model.estimators_samples_[0])
    assert_array_equal(np.isnan(model.oob_decision_function_).all(axis=1), ~out)
    assert model.oob_score_ == pytest.approx(model.score(X[out], y[out]))
    assert not hasattr(model.set_params(oob_score=False).fit(X, y), "oob_score_")


@pytest.mark.parametrize("kind", [SVC, LinearSVC, svm.SVC, LogisticRegression])
@pytest.mark.parametrize("names", [("a", "b"), (1, 2), (-1, 0)])
def test_class_weights_follow_the_callers_labels(kind, names):
    labels = np.where(y == 0, *names)
    for heavy, light in names, names[::-1]:
        member = kind(class_weight={heavy: 1, light: 1e-4})
        predicted = BaggingClassifier(member, 3, random_state=0).fit(X, labels).predict(X)
        assert np.mean(predicted == heavy) > 0.9


@pytest.mark.parametrize("member", [None, SVC(), KNeighborsClassifier()], ids=str)
@pytest.mark.parametrize("max_samples", [None, 0.5])
def test_only_the_ratios_of_weights_matter(member, max_samples):
    weights = np.random.default_rng(0).dirichlet(np.ones(len(y)))
    model = BaggingClassifier(member, 4, max_samples=max_samples, random_state=0)

    def shares(weights):
        return model.fit(X, y, weights).predict_proba(X)

    assert_allclose(shares(weights), shares(weights * len(y)))
    assert_array_equal(shares(np.full(len(y), 1 / len(y))), shares(None))
    assert np.abs(shares(weights) - shares(None)).max() > 0.1


@pytest.mark.parametrize("groups", [None, np.arange(90) // 9])
def test_rows_are_drawn_in_proportion_to_their_weights(groups):
    weights = np.tile([0.0, 1.0, 3.0], 30)
    model = BaggingRegressor(Ridge(), 100, oob_score=True, random_state=0)
    model.fit(X_real, np.where(weights > 0, y_real, 1e6), weights, groups)
    drawn = np.bincount(np.concatenate(model.estimators_samples_) % 3)
    assert drawn[0] == 0
    assert drawn[2] / drawn[1] == pytest.approx(3, rel=0.1)
    assert model.oob_score_ > 0.9


def test_groups_are_drawn_and_left_out_whole():
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(40), random.integers(4, 9, 40)))
    # A group's rows are copies with one random label, which only a leak can predict.
    points, labels = random.normal(size=(40, 3))[groups], random.integers(2, size=40)[groups]
    model = BaggingClassifier(n_estimators=30, max_samples=0.5, oob_score=True, random_state=0)
    assert model.fit(points, labels).oob_score_ > 0.95
    assert model.fit(points, labels, groups=[f"g{g}" for g in groups]).oob_score_ < 0.7
    for rows in model.estimators_samples_:
        counts = np.bincount(rows, minlength=len(groups))
        by_group = [set(counts[groups == g]) for g in range(40)]
        assert all(len(own) == 1 for own in by_group)
        assert sum(own.pop() for own in by_group) == 20


@pytest.mark.parametrize(
    "member", [None, SVC(probability=True), PegasosClassifier(), svm.LinearSVC(dual=True, C=0.01)]
)
def test_the_model_does_not_depend_on_n_jobs(member):
    models = [BaggingClassifier(member, 5, random_state=0, n_jobs=n).fit(X, y) for n in (1, 2)]
    method = "decision_function" if member is not None else "predict_proba"
    one, two = (getattr(model, method)(np.tile(X, (20, 1))) for model in models)
    assert (one == two).all()


def test_slow_tasks_move_to_workers_and_keep_their_order(monkeypatch):
    monkeypatch.setattr(_parallel, "_START_SECONDS", 0.0)
    monkeypatch.setattr(_parallel, "resolve_n_jobs", lambda n_jobs: 2)
    assert list(_parallel.in_processes(abs, iter(range(0, -9, -1)), 9, None)) == list(range(9))


@pytest.mark.parametrize("member", [None, SVC(tol=1e-8)])
def test_a_warm_start_adds_the_members_of_a_larger_ensemble(member):
    grown = BaggingClassifier(member, 2, warm_start=True, random_state=0).fit(X, y)
    first = grown[0]
    grown.set_params(n_estimators=5).fit(X, y)
    whole = BaggingClassifier(member, 5, random_state=0).fit(X, y)
    assert grown[0] is first
    assert_array_equal(grown.estimators_samples_, whole.estimators_samples_)
    assert_allclose(grown.predict_proba(X), whole.predict_proba(X))
    with pytest.warns(UserWarning, match="adds no member"):
        grown.fit(X, y)
    with pytest.raises(ValueError, match="at least the 5 members"):
        grown.set_params(n_estimators=3).fit(X, y)
    with pytest.raises(ValueError, match="same classes"):
        grown.set_params(n_estimators=6).fit(X, y + 1)
    assert not hasattr(grown.fit(X[:80], y[:80]), "estimators_samples_")


def test_a_pipeline_gets_the_data_frame():
    frame = pd.DataFrame({"size": X[:, 0], "colour": np.array(["red", "green", "blue"])[y]})
    encode = make_column_transformer((OneHotEncoder(), ["colour"]))
    model = BaggingClassifier(make_pipeline(encode, SVC()), 3, oob_score=True, random_state=0)
    assert model.fit(frame.set_axis(frame.index[::-1]), y).score(frame, y) == model.oob_score_ == 1


def test_precomputed_distances_give_the_same_neighbours():
    distances = pairwise_distances(X)
    plain = BaggingClassifier(KNeighborsClassifier(1), 4, random_state=0).fit(X, y)
    stored = BaggingClassifier(KNeighborsClassifier(1, metric="precomputed"), 4, random_state=0)
    assert_array_equal(stored.fit(distances, y).predict_proba(distances), plain.predict_proba(X))


def test_missing_values_reach_a_member_that_takes_them():
    gappy = np.where(y[:, None] == 0, np.nan, X)
    assert (BaggingClassifier(random_state=0).fit(gappy, y).predict(gappy)[y == 0] == 0).all()
    with pytest.raises(ValueError, match="NaN"):
        BaggingClassifier(SVC()).fit(gappy, y)
    with pytest.raises(ValueError, match="NaN"):
        BaggingClassifier(LinearSVC(), 2).fit(X, y).predict(gappy)


def test_grid_search_and_pickling():
    features, labels = load_iris(return_X_y=True)
    model = BaggingClassifier(SVC(), 3, random_state=0)
    search = GridSearchCV(model, {"estimator__C": [1e-3, 10]}, cv=3).fit(features, labels)
    assert search.best_params_ == {"estimator__C": 10}
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    assert restored[0]._model.vectors is restored[2]._model.vectors
    assert_array_equal(restored.decision_function(features), search.decision_function(features))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"n_estimators": 0}, {}, "n_estimators"),
        ({"n_jobs": 0}, {}, "n_jobs"),
        ({"max_features": 7}, {}, "max_features=7"),
        ({"max_samples": 121, "bootstrap": False}, {}, "at most 120"),
        ({"oob_score": True, "bootstrap": False}, {}, "needs bootstrap=True"),
        ({"oob_score": True, "warm_start": True}, {}, "warm_start=False"),
        ({"estimator": SVC(C=-1)}, {}, "'C' parameter"),
        ({"estimator": DecisionTreeClassifier(max_depth=-1)}, {}, "max_depth"),
        ({"estimator": SVC(kernel="precomputed"), "max_features": 2}, {}, "precomputed"),
        ({"estimator": Ridge()}, {}, "needs a classifier"),
        ({}, {"groups": [1, 2]}, "groups has shape"),
        ({}, {"groups": np.full(120, np.nan)}, "NaN"),
        ({}, {"groups": [None, "a"] * 60}, "gaps"),
        ({}, {"sample_weight": -np.ones(120)}, "Negative"),
    ],
)
def test_bad_input_is_named(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        BaggingClassifier(**settings).fit(X, y, **arguments).predict(X)


def test_keywords_for_the_members_are_refused_by_name():
    with pytest.raises(TypeError, match="check_input"):
        BaggingClassifier().fit(X, y, check_input=False)


@pytest.mark.parametrize("member", [SVR(), svm.OneClassSVM()])
def test_a_classifier_refuses_a_member_of_another_kind(member):
    with pytest.raises(ValueError, match="needs a classifier as member"):
        BaggingClassifier(member).fit(X, y)
