"""The kernel machines reach the optimum: known objectives, LIBSVM, and `certify`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_svmlight_file
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import MinMaxScaler

import hingemix
from hingemix import SVC, certify
from tests.svm.kernel.machines import MACHINES, decide, in_storage, make_problem, plain_kernel


def assert_certified(model, X, y, weights=None):
    ours, again = model.certificate_, certify(model, X, y, weights)
    assert ours.converged
    assert again.converged, again
    if len(model.intercept_) == 1:
        assert again.dual == pytest.approx(ours.dual, rel=1e-3)


@pytest.mark.parametrize(
    ("kernel", "loss", "objective", "intercept"),
    [
        ("linear", "hinge", 92.473375, 1.04910),
        ("linear", "squared_hinge", 114.914455, 0.68080),
        ("rbf", "hinge", 100.877292, -0.42451),
        ("rbf", "squared_hinge", 104.509255, -0.20109),
    ],
)
def test_known_objectives_on_heart(data_dir, level, kernel, loss, objective, intercept):
    X, y = load_svmlight_file(
        next(path for path in data_dir.rglob("heart_scale") if path.is_file())
    )
    model = SVC(kernel=kernel, loss=loss, gamma=1 / 13, tol=1e-9).fit(X, y)
    for certificate in (model.certificate_, certify(model, X, y)):
        assert (certificate.primal, certificate.dual) == pytest.approx([objective] * 2, abs=2e-6)
    assert model.intercept_[0] == pytest.approx(intercept, abs=2e-5)


@pytest.mark.parametrize(
    ("scaled", "C", "gamma", "accuracy"),
    [(False, 1, 0.25, 66.925), (True, 1, 0.25, 96.15), (True, 2, 2, 96.875)],
)
def test_published_accuracies_on_svmguide1(data_dir, scaled, C, gamma, accuracy):
    (X, y), (X_test, y_test) = (
        load_svmlight_file(data_dir / "svmguide1" / name) for name in ("svmguide1", "svmguide1.t")
    )
    if scaled:
        scale = MinMaxScaler((-1, 1)).fit(X.toarray()).transform
        X, X_test = scale(X.toarray()), scale(X_test.toarray())
    model = SVC(C=C, gamma=gamma).fit(X, y)
    assert 100 * model.score(X_test, y_test) == pytest.approx(accuracy, abs=0.03)


@pytest.mark.parametrize("storage", ["float64", "over 255", "sparse"])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("machine", MACHINES)
def test_agreement_with_libsvm(level, machine, kernel, storage):
    X, y = make_problem(machine, 270 if storage == "over 255" else 90, 10, seed=len(kernel))
    X, plain = in_storage(X, storage)
    # A small gamma keeps the sigmoid kernel nearly definite, and so its optimum unique.
    gamma = (0.05 if kernel == "sigmoid" else 1) / (plain**2).sum(axis=1).mean()
    settings = {"kernel": kernel, "gamma": gamma, "coef0": float(kernel == "poly"), "tol": 1e-8}
    if machine == "NuSVC":
        settings["nu"] = 0.87
    if machine.endswith("SVC"):
        settings["decision_function_shape"] = "ovo"
    ours = getattr(hingemix, machine)(**settings).fit(X, y)
    theirs = getattr(svm, machine)(**settings).fit(plain, y)
    expected = decide(theirs, plain)
    np.testing.assert_allclose(decide(ours, X), expected, atol=1e-3 * np.abs(expected).max())
    assert_certified(ours, X, y)
    assert ours.certificate_.stationarity_only == (kernel == "sigmoid")


@pytest.mark.parametrize("machine", MACHINES)
@given(
    seed=st.integers(0, 1000),
    n_rows=st.sampled_from([30, 300, 700]),
    storage=st.sampled_from(["float64", "float32", "bytes", "sparse", "sparse bytes"]),
    cache_size=st.sampled_from([0.1, 200]),
    shrinking=st.booleans(),
)
def test_default_tolerance_holds_in_float64(machine, seed, n_rows, storage, cache_size, shrinking):
    random = np.random.default_rng(seed)
    X, y = make_problem(machine, n_rows, random.choice([9, 70]), seed, n_classes=2)
    X, _ = in_storage(X, storage)
    weights = random.choice([0, 0.5, 1, 2], n_rows, p=[0.1, 0.3, 0.3, 0.3])
    model = getattr(hingemix, machine)(cache_size=cache_size, shrinking=shrinking)
    if hasattr(model, "C"):
        model.set_params(C=10 ** random.uniform(-1, 2))
    assert_certified(model.fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("C", [3, 30, 300, 1e4])
@pytest.mark.parametrize("cache_size", [0.5, 200])
def test_larger_problems_at_every_precision(level, C, cache_size):
    """Growing C goes from plain float32 through refinement to float64."""
    X, y = make_problem("SVC", 2500, 3, seed=4, n_classes=2)
    assert_certified(SVC(C=C, cache_size=cache_size).fit(X, y), X, y)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("machine", ["SVC", "NuSVC"])
def test_attributes_have_libsvms_layout_and_signs(machine, n_classes):
    X, y = make_problem(machine, n_classes=n_classes)
    y = np.array(list("dbca"))[y]
    settings = {"kernel": "linear", "tol": 1e-10, "decision_function_shape": "ovo"}
    if machine == "NuSVC":
        settings["nu"] = 0.87
    ours, theirs = (getattr(home, machine)(**settings).fit(X, y) for home in (hingemix, svm))
    for name in ("classes_", "support_", "n_support_", "support_vectors_", "shape_fit_"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    for name in ("dual_coef_", "intercept_", "coef_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-3)
    np.testing.assert_allclose(decide(ours, X), decide(theirs, X), atol=1e-3)
    assert (ours.predict(X) == theirs.predict(X)).all()


@pytest.mark.parametrize("machine", MACHINES)
def test_precomputed_and_callable_kernels_equal_the_built_in_one(machine):
    X, y = make_problem(machine, 400)
    fresh = X[:20] + 0.1

    def kernel(A, B):
        return plain_kernel(A, B, "rbf", gamma=0.2)

    make = getattr(hingemix, machine)
    expected = decide(make(gamma=0.2, tol=1e-9).fit(X, y), fresh)
    for cache_size in (0.1, 200):
        called = make(kernel=kernel, tol=1e-9, cache_size=cache_size).fit(X, y)
        stored = make(kernel="precomputed", tol=1e-9, cache_size=cache_size).fit(kernel(X, X), y)
        np.testing.assert_allclose(decide(called, fresh), expected, atol=1e-6)
        np.testing.assert_allclose(decide(stored, kernel(fresh, X)), expected, atol=1e-6)
    assert_certified(called, X, y)
    assert_certified(stored, kernel(X, X), y)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_warm_start_reaches_the_same_model_and_keeps_its_work(machine):
    X, y = make_problem(machine, 300)
    change = {"C": 1.05} if machine in ("SVC", "SVR") else {"nu": 0.505}
    cold = getattr(hingemix, machine)(tol=1e-7, **change).fit(X, y)
    warm = getattr(hingemix, machine)(tol=1e-7, warm_start=True).fit(X, y)
    warm.set_params(**change).fit(X, y)
    np.testing.assert_allclose(decide(warm, X), decide(cold, X), atol=1e-4)
    assert np.sum(warm.fit(X, y).n_iter_) < np.sum(cold.n_iter_) / 10


@pytest.mark.parametrize("C", [1, 100])
def test_unscaled_data_converge_to_the_linear_solvers_optimum(C):
    X, y = load_breast_cancer(return_X_y=True)
    model = SVC(kernel="linear", C=C).fit(X, y)
    assert_certified(model, X, y)
    linear = hingemix.LinearSVC(loss="hinge", C=C).fit(X, y)
    assert model.certificate_.dual == pytest.approx(linear.certificate_.primal, rel=2e-4)


def test_max_gap_goes_on_where_libsvms_rule_stops():
    X, _ = make_problem("SVC", 200, 2)
    y = X[:, 0] > 0
    loose = SVC(C=1e7, max_gap=None).fit(X, y)
    assert loose.certificate_.converged
    assert certify(loose, X, y).gap > 0.1
    assert certify(SVC(C=1e7).fit(X, y), X, y).gap <= 0.01


@pytest.mark.parametrize("machine", MACHINES)
def test_certify_notices_a_changed_model(machine):
    X, y = make_problem(machine, n_classes=2)
    model = getattr(hingemix, machine)().fit(X, y)
    model.dual_coef_[0, :2] *= 0.5
    assert not certify(model, X, y).converged


@pytest.mark.parametrize("limit", [{"max_iter": 5}, {"max_time": 1e-9}])
@pytest.mark.parametrize("n_rows", [100, 1500])
def test_a_limit_warns_with_the_true_gap(limit, n_rows):
    X, y = make_problem("SVC", n_rows, n_classes=2)
    with pytest.warns(ConvergenceWarning, match=f"reached {next(iter(limit))} with a duality gap"):
        model = SVC(**limit).fit(X, y)
    assert not model.certificate_.converged
    assert model.certificate_.gap == pytest.approx(certify(model, X, y).gap, abs=1e-4)


@pytest.mark.parametrize(("machine", "remedy"), [("NuSVC", "raise nu"), ("OneClassSVM", "RBF")])
def test_an_optimum_of_zero_is_not_certified_by_rounding(machine, remedy):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 3)), random.integers(0, 2, 200)
    with pytest.warns(ConvergenceWarning, match=remedy):
        model = getattr(hingemix, machine)(kernel="linear", nu=0.3).fit(X, y)
    assert not model.certificate_.converged


@pytest.mark.parametrize("seed", range(6))
def test_rounding_does_not_send_the_intercept_to_an_end_of_its_range(seed):
    """Balanced weights and a small C put every multiplier at its bound."""
    random = np.random.default_rng(seed)
    y = np.repeat([-1, 1], random.integers(800, 1600, 2))
    X = random.normal(size=(len(y), 3)) + y[:, None]
    model = hingemix.SVC(class_weight="balanced", warm_start=True)
    for C in (1e-5, 1e-4, 3e-4):
        scores = model.set_params(C=C).fit(X, y).decision_function(X)
        assert scores[y > 0].max() == pytest.approx(-scores[y < 0].min(), abs=1e-3)
