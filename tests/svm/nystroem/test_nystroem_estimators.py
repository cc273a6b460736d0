"""Machines on centres as estimators: scikit-learn's checks, limits, probabilities and memory."""

import re
import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import hingemix as hm
from hingemix import NystroemSVC, NystroemSVR, certify
from hingemix.svm._nystroem import centres, passes, probability
from tests.scale.samples import classes
from tests.watching import assert_ctrl_c_stops, posix_only, traced_peak


@parametrize_with_checks([NystroemSVC(60), NystroemSVR(60)])
def test_scikit_learn_checks(estimator, check):
    if "sample_weight_equivalence" in check.func.__name__:
        estimator = clone(estimator).set_params(tol=1e-14)
    check(estimator)


def test_the_model_depends_on_the_seed_and_not_on_the_threads(monkeypatch):
    monkeypatch.setattr(passes, "_ROWS_PER_TASK", (512, 512))
    X, y = classes(20_000, 5, 3)
    one, three = (NystroemSVC(40, n_jobs=n).fit(X, y) for n in (1, 3))
    assert (one.dual_coef_ == three.dual_coef_).all()
    assert one.certificate_ == three.certificate_
    assert set(NystroemSVC(40, random_state=1).fit(X, y).support_) != set(one.support_)


def test_memory_does_not_hold_rows_times_centres():
    X, y = classes(100_000, 4)
    peak = traced_peak(lambda: NystroemSVC(200, gamma=1, n_jobs=2).fit(X, y))
    assert peak <= len(X) * 200 * 4 / 4


def test_too_many_centres_are_refused_with_the_number_that_fits(monkeypatch):
    X, y = classes(200_000, 2)
    with pytest.raises(ValueError, match=r"200,000 centres would take .* at most [\d,]+\."):
        NystroemSVC(10**9).fit(X, y)
    monkeypatch.setattr(centres, "ALWAYS_AVAILABLE", 0)
    monkeypatch.setattr(centres, "memory_limit", lambda: 48 * 50**2 + 1)
    with pytest.raises(ValueError, match=r"at most 50\."):
        NystroemSVR(51).fit(X[:500], y[:500])
    assert NystroemSVR(50).fit(X[:500], y[:500]).certificate_.converged


def test_the_number_that_fits_allows_for_unequal_classes(monkeypatch):
    monkeypatch.setattr(centres, "ALWAYS_AVAILABLE", 0)
    monkeypatch.setattr(centres, "memory_limit", lambda: 48 * 200**2)
    X, y = classes(3000, 4)[0], np.where(np.arange(3000) < 2900, 0, 1 + np.arange(3000) % 20)
    with pytest.raises(ValueError, match="at most") as refusal:
        NystroemSVC(3000).fit(X, y)
    most = int(re.findall(r"at most (\d+)", str(refusal.value))[0])
    assert 50 < most < 200
    assert NystroemSVC(most).fit(X, y).certificate_.converged


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("n_distinct", [20, 150])
def test_a_table_of_copies_still_gets_its_centres(convert, n_distinct, monkeypatch):
    random = np.random.default_rng(0)
    X, rare = np.tile(np.eye(2, 5), (15_000, 1)), random.choice(30_000, n_distinct, replace=False)
    X[rare] = random.normal(size=(n_distinct, 5))
    y = X[:, 0] * X[:, 1]
    model = NystroemSVR(100, gamma=0.2).fit(convert(X), y)
    assert model.n_support_ == min(100, n_distinct + 2)
    assert model.score(convert(X[rare]), y[rare]) > 0.7
    monkeypatch.setattr(passes, "_ROWS_PER_TASK", (512, 512))
    assert (clone(model).fit(convert(X), y).support_ == model.support_).all()


@pytest.mark.parametrize(
    ("options", "offset", "advice"),
    [
        ({"kernel": "linear"}, 1e6, "Scale the data"),
        ({"kernel": "poly", "gamma": 1e-18}, 1.7e9, "Scale the data"),
        ({"kernel": "sigmoid", "gamma": 0.01, "coef0": -1}, 0, "not positive definite"),
        ({"kernel": "linear"}, 0, None),
        ({"kernel": "rbf"}, 1.7e9, None),
    ],
)
def test_centres_too_few_for_the_features_get_a_warning(options, offset, advice):
    X, y = classes(1000, 5)
    # A repeated column has no direction of its own, and so is no loss.
    X = np.column_stack([X[:, 0] + offset, X[:, 1:], X[:, 1]])
    with warnings.catch_warnings(record=True, action="always") as caught:
        NystroemSVC(100, **{"gamma": 0.2} | options).fit(X, y)
    assert [advice in str(one.message) for one in caught] == [True] * bool(advice)


@pytest.mark.parametrize("model", [NystroemSVC(300, C=100), hm.SVC(C=100)])
@pytest.mark.parametrize("seed", range(6))
def test_probabilities_of_coin_flips_are_their_share(model, seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(2400, 20)), random.random(2400) < 0.4
    model = clone(model).set_params(probability=True, random_state=0).fit(X[:400], y[:400])
    assert model.probA_ < 0
    assert log_loss(y[400:], model.predict_proba(X[400:])) < 0.7


def test_a_warm_start_saves_passes_and_reaches_the_same_optimum():
    X, y = classes(20_000, 5, 3)
    model = NystroemSVC(40, warm_start=True).fit(X, y)
    assert model.fit(X, y).n_iter_.max() == 1
    cold = NystroemSVC(40, C=1.5).fit(X, y)
    assert model.set_params(C=1.5).fit(X, y).n_iter_.sum() < cold.n_iter_.sum()
    assert np.abs(model.decision_function(X) - cold.decision_function(X)).mean() <= 0.01
    for rows, labels in (
        (X[:900], y[:900]),
        (X[:900, :2], y[:900] > 0),
        (X[:500, :2], y[:500] > 1),
    ):
        assert certify(model.set_params(gamma=0.7).fit(rows, labels), rows, labels).converged


@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"max_time": 1e-9}])
def test_a_limit_leaves_a_model_and_a_true_certificate(limit, tmp_path):
    X, y = classes(5000)
    with pytest.warns(ConvergenceWarning, match=f"reached {next(iter(limit))}"):
        model = NystroemSVC(30, **limit).fit(X, y)
    assert (model.fit_status_, model.certificate_.converged) == (1, False)
    best = NystroemSVC(30, tol=1e-9).fit(X, y).certificate_.primal
    assert model.certificate_.dual <= best <= model.certificate_.primal
    hm.save(model, tmp_path / "model.hmx")
    assert hm.load(tmp_path / "model.hmx").certificate_ == model.certificate_


def test_a_tolerance_beyond_rounding_stalls_soon():
    X, y = classes(3000)
    with pytest.warns(ConvergenceWarning, match="stalled"):
        model = NystroemSVC(30, tol=1e-300).fit(X, y)
    assert model.n_iter_[0] < 100
    assert model.certificate_.gap <= 1e-15


@posix_only
def test_ctrl_c():
    X, y = classes(300_000, 20)
    model = NystroemSVC(1500, tol=1e-12)
    assert_ctrl_c_stops(lambda: model.fit(X, y))
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize("enough", [4000, 330], ids=["five folds", "one fold"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_probabilities_are_near_the_true_ones(class_weight, enough, monkeypatch):
    monkeypatch.setattr(probability, "_ENOUGH_HELD_OUT_ROWS", enough)
    random = np.random.default_rng(0)
    shares, means = np.array([0.6, 0.3, 0.1]), np.array([[0, 0], [1.5, 0], [0, 2]])
    y = random.choice(3, 20_000, p=shares)
    X = means[y] + random.normal(size=(len(y), 2))
    truth = softmax(np.log(shares) - np.square(X[:, None] - means).sum(axis=2) / 2, axis=1)
    model = NystroemSVC(30, gamma=0.1, probability=True, class_weight=class_weight).fit(X, y)
    found = model.predict_proba(X)
    assert np.abs(found - truth).mean() <= 0.04
    assert (model.predict(X) == found.argmax(axis=1)).all() == (class_weight is None)


def test_probabilities_are_not_those_of_the_training_rows():
    X, y = classes(300, 20)
    model = NystroemSVC(C=100, probability=True).fit(X, y)
    assert (np.sign(model.decision_function(X)) == 2 * y - 1).all()
    # Its own decisions would give every training row a probability above 0.99.
    assert model.predict_proba(X).max(axis=1).mean() <= 0.97


def test_classes_with_one_row_or_no_weight():
    X, y = classes(300, 3, 3)
    y[0], weights = 3, 1.0 * (y != 1)
    weights[0] = 1
    model = NystroemSVC(2, probability=True).fit(X, y, weights)
    assert model.n_support_.tolist() == [1, 0, 1, 1]
    assert 1 not in model.predict(X)
    assert 1 not in model.set_params(probability=False).predict(X)
    assert certify(model, X, y, weights).converged


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
def test_data_with_nothing_to_learn(kernel):
    X, y = np.zeros((50, 3)), np.arange(50) % 5 == 0
    model = NystroemSVC(kernel=kernel).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), -0.6)
    assert certify(model, X, y).converged
    X = classes(50, 3)[0]
    model = NystroemSVR(kernel=kernel, epsilon=0.6).fit(X, y + 7.0)
    assert (model.predict(X) == 7.5).all()
    assert model.certificate_.converged


def test_wide_sparse_rows():
    X, y = classes(600, 30)
    X = sparse.csr_array(X * (X > 1.5))
    wide = sparse.csr_array((X.data, X.indices * 2**24, X.indptr), (600, 2**30))
    model = NystroemSVC(50, gamma=0.05).fit(wide, y)
    assert model.certificate_.converged
    assert model.score(wide, y) >= NystroemSVC(50, gamma=0.05).fit(X, y).score(X, y) - 0.05


def test_refusals():
    X, y = classes(1000)
    for model, labels, cause in [
        (NystroemSVC(kernel="precomputed"), y, "'kernel' parameter"),
        (NystroemSVC(0), y, "'n_components' parameter"),
        (NystroemSVC(C=1e300), y, "Lower C"),
        (NystroemSVC(class_weight={0: 0}), y, "Only one class has any weight"),
        (NystroemSVC(), np.arange(1000) % 201, "at most 200"),
        (NystroemSVR(), y * 1e200, "y holds the value"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.fit(X, labels)
        assert not hasattr(model, "n_features_in_")


def test_it_is_explained_tuned_bagged_and_converted():
    X, y = classes(600, 3)
    model = GridSearchCV(NystroemSVC(15), {"gamma": [0.1, 1e4]}, cv=2).fit(X, y).best_estimator_
    assert model.gamma == 0.1
    decisions, found = model.decision_function(X[:9]), hm.explain(model, X[:9], background=X[:20])
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, decisions, atol=1e-8)
    np.testing.assert_allclose(hm.to_sklearn(model).decision_function(X[:9]), decisions, atol=1e-8)
    bagged = hm.BaggingClassifier(model, 3, random_state=0).fit(X, y)
    assert bagged.score(X, y) >= model.score(X, y) - 0.02
    table = hm.TableModel(model, calibrate=True).fit(X, y)
    assert table.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)
    regressor = NystroemSVR(15).fit(X, X[:, 0])
    np.testing.assert_allclose(hm.to_sklearn(regressor).predict(X), regressor.predict(X), atol=1e-8)
