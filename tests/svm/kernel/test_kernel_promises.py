"""What the kernel machines promise on awkward data: limits, outliers, weights and failed fits."""

import pickle
import time
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import make_classification, make_moons
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import cross_val_score

import hingemix
from hingemix import SVC, SVCCV, SVR, BaggingClassifier, NuSVC, NuSVR, OneClassSVM, certify
from hingemix.svm._kernel import scheduler, views
from tests.svm.kernel.machines import MACHINES, decide, make_problem
from tests.svm.kernel.oracle import exact_decisions, exact_gap
from tests.watching import traced_peak


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """Sends the same problem the way of small problems, and that of large ones."""
    if request.param == "large":
        monkeypatch.setattr(scheduler, "_SMALL_RANGE", (0, 0))


def with_epoch_times(n_rows=300, n_categories=0):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 3))
    times = 1.7e9 * (random.random(n_rows) < 0.5)
    indicators = random.integers(n_categories + 1, size=(n_rows, 1)) == np.arange(n_categories)
    return np.c_[X, times, indicators], (X[:, 0] + X[:, 1] > 0).astype(int)


@pytest.mark.parametrize("storage", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("n_categories", [0, 80])
@pytest.mark.parametrize("machine", MACHINES)
def test_epoch_times_give_the_model_of_the_exact_kernel(
    level, size, machine, n_categories, storage
):
    X, y = with_epoch_times(120, n_categories)
    X, y = X.astype(np.float32).astype(float), None if machine == "OneClassSVM" else y
    K, make = np.exp(-0.1 * cdist(X, X, "sqeuclidean")), getattr(hingemix, machine)
    model = make(gamma=0.1, tol=1e-6).fit(storage(X), y)
    assert model.certificate_.converged
    assert certify(model, storage(X), y).converged
    expected = decide(getattr(svm, machine)(kernel="precomputed", tol=1e-6).fit(K, y), K)
    for form in (X, sparse.csr_array(X)):
        assert_allclose(decide(model, form), expected, atol=1e-3)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_tuning_and_bagging_are_right_on_epoch_times(size, storage):
    X, y = with_epoch_times(n_categories=40)
    search = SVCCV([10], [0.1, 1e-20], cv=3, refit=False, tol=1e-5, max_gap=None).fit(storage(X), y)
    K = np.exp(-0.1 * cdist(X, X, "sqeuclidean"))
    expected = cross_val_score(svm.SVC(C=10, kernel="precomputed", tol=1e-5), K, y, cv=3).mean()
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(expected, abs=0.004)
    bag = BaggingClassifier(SVC(gamma=0.1), 3, random_state=0).fit(storage(X), y)
    expected = np.mean([exact_decisions(member, X)[0][:, 0] for member in bag.estimators_], axis=0)
    assert_allclose(bag.decision_function(storage(X)), expected.astype(float), atol=1e-9)


def test_onnx_is_right_on_epoch_times(cli, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    X, y = with_epoch_times()
    X = X.astype(np.float32)
    model = SVC(gamma=0.1).fit(X, y)
    hingemix.save(model, tmp_path / "model.hmx")
    assert cli("export", tmp_path / "model.hmx", tmp_path / "model.onnx").code == 0
    _, scores = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X})
    assert_allclose(scores, exact_decisions(model, X)[0][:, 0].astype(float), atol=1e-6)


def test_a_device_is_right_on_epoch_times():
    pytest.importorskip("torch")
    X, y = with_epoch_times()
    model = SVC(gamma=0.1, device="cpu").fit(X, y)
    assert exact_gap(model, X, y, np.ones(len(y))) <= model.certificate_.gap <= 0.01


def test_targets_far_from_zero_give_the_same_function():
    X, y = make_problem("SVR")
    near, far = SVR().fit(X, y), SVR().fit(X, y + 1e11)
    assert certify(far, X, y + 1e11).converged
    assert_allclose(far.predict(X) - 1e11, near.predict(X), atol=3e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize(("C", "weight"), [(1e8, 1e8), (1e12, 1e4), (1, 1e-320)])
def test_extreme_costs_do_not_make_a_false_certificate(size, loss, C, weight):
    X, y = make_problem("SVC", 300, 30, n_classes=2)
    weights = np.where(y == 0 if weight < 1 else np.arange(300) == 0, weight, 1)
    model = SVC(C=C, loss=loss).fit(X, y, weights)
    assert exact_gap(model, X, y, weights) <= model.certificate_.gap + 1e-6
    assert certify(model, X, y, weights).converged or not model.certificate_.converged


@pytest.mark.parametrize("machine", [SVC, NuSVC])
@pytest.mark.parametrize("class_weight", ["balanced", {1: 15}])
def test_probabilities_leave_class_weights_in_force(machine, class_weight, tmp_path):
    X, y = make_classification(800, 6, weights=[0.93], class_sep=0.5, random_state=1)
    plain = machine(class_weight=class_weight).fit(X, y)
    model = clone(plain).set_params(probability=True, random_state=0).fit(X, y)
    hingemix.save(model, tmp_path / "model.hmx")
    for each in (model, hingemix.load(tmp_path / "model.hmx")):
        assert_array_equal(each.predict(X), plain.predict(X))
    assert (model.predict_proba(X).argmax(axis=1) != plain.predict(X)).any()
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.03)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize(("n_rows", "nu"), [(100, 0.01), (600, 0.01), (200, 0.05), (300, 0.5)])
def test_only_rows_at_their_bound_are_outliers(size, kernel, n_rows, nu):
    X = np.random.default_rng(0).normal(1, 1, (n_rows, 20))
    model = OneClassSVM(nu=nu, kernel=kernel).fit(X)
    outliers = np.flatnonzero(model.predict(X) < 0)
    assert set(outliers) <= set(model.support_[model.dual_coef_[0] == 1])
    assert len(outliers) <= nu * n_rows
    assert certify(model, X).converged


@pytest.mark.parametrize("nu", [0.02, 0.1])
def test_a_nu_without_margin_ends_soon_with_a_model_and_a_nu_that_works(size, nu):
    X, y = make_moons(600, noise=0.3, random_state=0)
    with pytest.warns(ConvergenceWarning, match=r"raise nu to about") as caught:
        model = NuSVC(nu=nu).fit(X, y)
    assert model.n_iter_[0] < 400_000
    assert model.score(X, y) >= max(0.9, svm.NuSVC(nu=nu).fit(X, y).score(X, y))
    assert model.certificate_.gap == pytest.approx(certify(model, X, y).gap, abs=1e-3)
    advised = float(str(caught[0].message).split("to about ")[1].split(". ")[0])
    assert NuSVC(nu=advised).fit(X, y).certificate_.converged


def test_an_objective_near_zero_ends_soon_and_says_what_to_change(size):
    X = np.random.default_rng(0).normal(size=(500, 5))
    with pytest.warns(ConvergenceWarning, match="RBF"):
        assert OneClassSVM(kernel="linear").fit(X - X.mean(axis=0)).n_iter_ < 400_000
    X = np.linspace(0, 6, 500)[:, None]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = NuSVR(C=100).fit(X, np.sin(X[:, 0]))
    assert model.n_iter_ < 500_000
    assert np.abs(model.predict(X) - np.sin(X[:, 0])).max() < 5e-3


@pytest.mark.parametrize("scale", [1e-8, 1e-3])
def test_tiny_weights_are_not_taken_for_an_objective_of_zero(size, scale):
    X, y = make_problem("SVC", 300, n_classes=2)
    model = NuSVC().fit(X, y, np.full(300, scale))
    assert_allclose(decide(model, X), decide(NuSVC().fit(X, y), X), atol=0.05)


@pytest.mark.parametrize("n_classes", [2, 12])
@pytest.mark.parametrize("machine", [*MACHINES, "calibrated"])
def test_every_stage_looks_at_the_clock(monkeypatch, machine, n_classes):
    """The clock here counts kernel values, and the limit allows few of them."""
    model = SVC(probability=True) if machine == "calibrated" else getattr(hingemix, machine)()
    X, y = make_problem(type(model).__name__, 6000, 4, n_classes=n_classes)
    clock, sweep = [0.0], views.PackedColumns._sweep

    def counting(columns, n_rows, visit):
        def timed(piece, at, run):
            clock[0] += 1e-6 * (run.stop - run.start) * columns._width
            visit(piece, at, run)

        sweep(columns, n_rows, timed)

    monkeypatch.setattr(scheduler, "_SMALL_RANGE", (0, 0))
    monkeypatch.setattr(views, "_MOST_WORK", 1)
    monkeypatch.setattr(views.PackedColumns, "_sweep", counting)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with pytest.warns(ConvergenceWarning, match="reached max_time"):
        model.set_params(max_time=0.5, n_jobs=1).fit(X, y)
    assert clock[0] < 2.1
    assert not model.certificate_.converged
    assert np.isfinite(decide(model, X[:50])).all()


def test_precomputed_decisions_do_not_depend_on_the_threads():
    random = np.random.default_rng(0)
    X = random.normal(size=(1290, 20))
    gram, y = X @ X.T, X[:, 0] + random.normal(size=1290) > 0
    model = SVC(kernel="precomputed", n_jobs=1).fit(gram, y)
    expected = model.decision_function(gram)
    for n_jobs in (2, 3, 5):
        found = model.set_params(n_jobs=n_jobs).decision_function(gram)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("method", ["predict", "decision_function", "predict_proba"])
def test_predictions_need_their_output_and_one_block(method):
    X, y = make_problem("SVC", 160, 3, n_classes=40)
    model = SVC(probability=method == "predict_proba", n_jobs=1).fit(X, y)
    fresh = np.random.default_rng(0).normal(size=(20_000, 3))
    all_decisions = 8 * len(fresh) * len(model.intercept_)
    assert traced_peak(lambda: getattr(model, method)(fresh)) < 0.6 * all_decisions


@pytest.mark.parametrize("machine", [*MACHINES, "SVCCV"])
def test_a_refused_fit_changes_nothing(machine):
    X, y = make_problem(machine.removesuffix("CV"))
    model = SVCCV(2, 1, cv=2) if machine == "SVCCV" else getattr(hingemix, machine)()
    refused = (X[:, :3], None if y is None else y + 7, -np.ones(len(X)))
    with pytest.raises(ValueError, match="Negative"):
        model.fit(*refused)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = model.fit(X, y).predict(X)
    with pytest.raises(ValueError, match="Negative"):
        model.fit(*refused)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    "change",
    [{"kernel": "linear"}, {"kernel": "precomputed"}, {"degree": 2}, {"coef0": 3.0}, {"gamma": 9}],
)
def test_kernel_parameters_wait_for_the_next_fit(machine, change, tmp_path):
    X, y = make_problem(machine)
    model = getattr(hingemix, machine)(kernel="poly", coef0=1).fit(X, y)
    before = decide(model, X)
    hingemix.save(model.set_params(**change), tmp_path / "model.hmx")
    loaded = hingemix.load(tmp_path / "model.hmx")
    assert loaded.get_params() == model.get_params()
    for each in (model, loaded, pickle.loads(pickle.dumps(model))):
        assert_array_equal(decide(each, X), before)
        assert certify(each, X, y).converged
        assert not hasattr(each, "coef_")


def test_only_parameters_of_the_output_take_effect_at_once():
    X, y = make_problem("SVC", 200, 2, n_classes=5)
    fresh = np.random.default_rng(1).normal(0, 3, (500, 2))
    model = SVC(probability=True, random_state=0).fit(X, y)
    before = model.predict(fresh)
    assert_array_equal(model.set_params(class_weight="balanced").predict(fresh), before)
    before = model.set_params(class_weight=None, probability=False).fit(X, y).predict(fresh)
    assert (model.set_params(break_ties=True).predict(fresh) != before).any()
    assert model.set_params(decision_function_shape="ovo").decision_function(X).shape[1] == 10


def test_an_intercept_that_the_caller_moves_is_used():
    X, y = make_problem("SVC", n_classes=2)
    model = SVC().fit(X, y)
    before = model.decision_function(X)
    model.intercept_ = model.intercept_ + 1
    model.intercept_[0] += 1
    for rows in (slice(1), slice(None)):
        assert_allclose(model.decision_function(X[rows]), before[rows] + 2)
