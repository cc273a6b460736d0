"""The fits reach the optimum that other programs find."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse
from sklearn import datasets, svm

from hingemix import LinearSVC, LinearSVR
from hingemix.svm._certify.linear import certify_linear
from hingemix.svm._linear import choice
from tests.svm.linear.problems import LOSSES, estimator, make_data, objective


def assert_certified(model, X, y, weights=None):
    ours, again = model.certificate_, certify_linear(model, X, y, weights)
    assert ours.converged
    assert again.gap <= model.tol * 1.001 + 1e-12


@pytest.mark.parametrize("tol", [1e-4, 1e-10])
@pytest.mark.parametrize(
    ("loss", "fit_intercept", "C", "optimum", "intercept"),
    [
        ("hinge", False, 1, 96.498278, 0),
        ("hinge", True, 1, 92.473375, 1.04910),
        ("squared_hinge", False, 1, 121.134724, 0),
        ("squared_hinge", True, 1, 114.914455, 0.68080),
        # The teaching form with C' = 1 has twice our objective at C = 1/2.
        ("squared_hinge", True, 0.5, 115.545397 / 2, None),
    ],
)
def test_heart_scale(data_dir, tol, loss, fit_intercept, C, optimum, intercept):
    X, y = datasets.load_svmlight_file(data_dir / "heart_scale" / "heart_scale")
    model = LinearSVC(loss=loss, C=C, fit_intercept=fit_intercept, tol=tol).fit(X, y)
    assert objective(model, X, y) == pytest.approx(optimum, rel=tol, abs=1e-6)
    assert model.certificate_.dual - 1e-6 <= optimum <= model.certificate_.primal + 1e-6
    if intercept is not None:
        assert model.intercept_[0] == pytest.approx(intercept, abs=max(1e-5, 200 * tol))


@pytest.mark.parametrize("C", [1e-4, 1e-3])
def test_of_many_best_intercepts_the_middle_one_is_taken(C):
    X, y = datasets.load_iris(return_X_y=True)
    X, y = X[50:], y[50:]
    for ours, theirs, target in [
        (LinearSVC(loss="hinge", C=C, tol=1e-9), svm.SVC(kernel="linear", C=C), y),
        (LinearSVR(epsilon=0.1, C=C, tol=1e-9), svm.SVR(kernel="linear", C=C), 3.0 * y),
    ]:
        expected = theirs.fit(X, target).intercept_
        assert ours.fit(X, target).intercept_ == pytest.approx(expected, abs=1e-3)
        assert_certified(ours, X, target)


@pytest.mark.parametrize("density", [1, 0.15])
@pytest.mark.parametrize("options", [{"fit_intercept": False}, {"intercept_scaling": 2.0}])
@pytest.mark.parametrize("loss", LOSSES)
def test_equals_scikit_learn(level, loss, options, density):
    X, y = make_data(loss, 90, 21, density=density)
    weights = np.random.default_rng(1).uniform(0.2, 2, len(y))
    ours = estimator(loss, C=0.3, tol=1e-11, **options).fit(X, y, weights)
    kind = getattr(svm, type(ours).__name__)
    shared = {name: ours.get_params()[name] for name in ("loss", "C", *options)}
    peer = kind(**shared, dual=True, tol=1e-8, max_iter=10**6, random_state=0)
    peer.set_params(**({"epsilon": ours.epsilon} if kind is svm.LinearSVR else {}))
    peer.fit(X, y, weights)
    assert ours.coef_.shape == peer.coef_.shape
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-5)
    np.testing.assert_allclose(ours.intercept_, peer.intercept_, atol=1e-5)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0, 1: 0.5}])
def test_classes_and_their_weights_equal_scikit_learn(penalty, n_classes, class_weight):
    X, y = make_data("hinge", n_classes=n_classes)
    y[:25] = 0
    options = {"penalty": penalty, "class_weight": class_weight, "intercept_scaling": 1, "C": 0.2}
    ours = LinearSVC(tol=1e-10, **options).fit(X, y)
    peer = svm.LinearSVC(tol=1e-8, max_iter=10**5, random_state=0, **options).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=1e-4)
    np.testing.assert_array_equal(ours.coef_ == 0, peer.coef_ == 0)
    assert_certified(ours, X, y)


@pytest.mark.parametrize("shape", [(100, 5), (30, 90)])
@pytest.mark.parametrize(("loss", "kind"), [("hinge", svm.SVC), ("epsilon_insensitive", svm.SVR)])
def test_free_intercept_equals_libsvm(level, loss, kind, shape):
    X, y = make_data(loss, *shape)
    ours = estimator(loss, tol=1e-10).fit(X, y)
    peer = kind(kernel="linear", tol=1e-9, **({"epsilon": 0.2} if kind is svm.SVR else {}))
    peer.fit(X, y)
    np.testing.assert_allclose(np.ravel(ours.coef_), peer.coef_[0], atol=1e-4)
    np.testing.assert_allclose(ours.intercept_, peer.intercept_, atol=1e-4)


@pytest.mark.parametrize("shape", [(80, 6), (25, 60)])
def test_l1_hinge_equals_its_linear_programme(level, shape):
    X, y = make_data("hinge", *shape)
    signed = (2 * y - 1)[:, None] * np.hstack([X, np.ones((len(y), 1))])
    prices = np.append(np.ones(shape[1]), 0)
    programme = optimize.linprog(
        np.concatenate([prices, prices, np.full(len(y), 0.7)]),
        A_ub=-np.hstack([signed, -signed, np.eye(len(y))]),
        b_ub=-np.ones(len(y)),
    )
    model = LinearSVC("l1", "hinge", C=0.7, tol=1e-8).fit(X, y)
    assert objective(model, X, y) == pytest.approx(programme.fun, rel=1e-7)


@given(
    loss=st.sampled_from(LOSSES),
    n_rows=st.integers(6, 150),
    n_features=st.integers(1, 120),
    density=st.sampled_from([1, 0.5, 0.05]),
    C=st.sampled_from([1e-3, 1, 100]),
    intercept=st.sampled_from([{}, {"fit_intercept": False}, {"intercept_scaling": 0.5}]),
    tol=st.sampled_from([1e-4, 1e-8]),
    l1=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_problem_is_certified(
    level, loss, n_rows, n_features, density, C, intercept, tol, l1, seed
):
    X, y = make_data(loss, n_rows, n_features, seed, density)
    weights = np.random.default_rng(seed).integers(1, 4, n_rows) / 2
    penalty = {"penalty": "l1"} if l1 and loss.endswith("hinge") else {}
    model = estimator(loss, C=C, tol=tol, **intercept, **penalty).fit(X, y, weights)
    assert model.certificate_.primal == pytest.approx(objective(model, X, y, weights), rel=1e-8)
    assert_certified(model, X, y, weights)


@pytest.mark.parametrize("shape", [(203, 3), (150, 13), (301, 64)])
@pytest.mark.parametrize("intercept", [{}, {"fit_intercept": False}, {"intercept_scaling": 3}])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_narrow_table_needs_only_the_native_steps(level, loss, intercept, shape, monkeypatch):
    X, y = make_data(loss, *shape)
    X, weights = X + 2, np.random.default_rng(0).integers(0, 4, len(y)) / 2
    with monkeypatch.context() as patch:
        patch.setattr(choice, "_MOST_NARROW_FEATURES", 0)
        stepwise = estimator(loss, tol=1e-7, **intercept).fit(X, y, weights)
    assert_certified(stepwise, X, y, weights)
    monkeypatch.delattr(choice, "AugmentedLagrangian")
    monkeypatch.delattr(choice, "ascend")
    model = estimator(loss, **intercept).fit(X, y, weights)
    assert objective(model, X, y, weights) == pytest.approx(stepwise.certificate_.primal, rel=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("loss", LOSSES)
def test_dense_rows_that_are_mostly_zeros(loss, dtype):
    X, y = make_data(loss, 1200, 90, density=0.1)
    X, weights = X.toarray().astype(dtype), np.arange(len(y)) % 3
    assert_certified(estimator(loss).fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("C", [1e-4, 1, 1e3])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_converges_on_unscaled_data(loss, penalty, C):
    X, y = datasets.load_breast_cancer(return_X_y=True)
    assert_certified(LinearSVC(penalty, loss, C=C).fit(X, y), X, y)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_free_intercept_absorbs_an_offset(loss):
    X, y = make_data(loss)
    near, far = (estimator(loss, tol=1e-7).fit(data, y) for data in (X, X + 1e5))
    np.testing.assert_allclose(far.coef_, near.coef_, atol=5e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_pixels(level, loss, dtype):
    X, y = datasets.load_digits(return_X_y=True)
    X = (15 * X).astype(dtype) / dtype(255) if dtype != np.uint8 else (15 * X).astype(dtype)
    weights = 1.0 + y % 2
    model = LinearSVC(loss=loss, C=50, tol=1e-7).fit(X, y > 4, weights)
    assert_certified(model, X, y > 4, weights)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_many_sparse_classes(level, loss):
    X, y = make_data(loss, 300, 500, density=0.02, n_classes=11)
    model = LinearSVC(loss=loss).fit(X, y)
    assert_certified(model, X, y)
    for k in (0, 7, 10):
        alone = LinearSVC(loss=loss, tol=1e-9).fit(X, y == k)
        np.testing.assert_allclose(model.coef_[k], alone.coef_[0], atol=0.03)


@pytest.mark.parametrize("loss", LOSSES)
def test_empty_columns_change_nothing(level, loss):
    X, y = make_data(loss, 60, 40, density=0.3)
    columns = np.sort(np.random.default_rng(0).choice(300_000, 40, replace=False))
    wide = sparse.csr_array((X.data, columns[X.indices], X.indptr), (60, 300_000))
    narrow, model = estimator(loss).fit(X, y), estimator(loss, warm_start=True).fit(wide, y)
    np.testing.assert_array_equal(model.coef_[..., columns], narrow.coef_)
    assert np.count_nonzero(model.coef_) == np.count_nonzero(narrow.coef_)
    assert_certified(model, wide, y)
    assert model.fit(wide, y).n_iter_ == 0


@pytest.mark.parametrize("density", [1, 0.02])
def test_l1_on_wide_data(level, density):
    X, y = make_data("hinge", 150, 1500, density=density)
    model = LinearSVC("l1").fit(X, y)
    assert_certified(model, X, y)
    assert 0 < np.count_nonzero(model.coef_) <= len(y)


@pytest.mark.parametrize("loss", LOSSES[2:])
def test_targets_that_fit_the_tube_need_no_weights(loss):
    X, y = make_data(loss)
    for targets, epsilon in [(np.full(len(y), 0.1), 0), (7 + y / 100, 1)]:
        model = LinearSVR(loss=loss, epsilon=epsilon).fit(X, targets)
        assert model.certificate_.primal == 0
        assert np.abs(model.predict(X) - targets).max() <= epsilon
