"""Time limits, refused fits, and the memory of predictions, for every linear model."""

import pickle

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from hingemix import LinearSVC, LinearSVR, PegasosClassifier, PolynomialKernelMap, load, save
from hingemix._compute.threads import OutOfTimeError, Workers
from hingemix.svm._linear import limits
from hingemix.svm._linear.design import Design
from tests.scale.samples import in_blocks
from tests.svm.linear.problems import make_data, objective
from tests.watching import traced_peak

X, Y = make_data("hinge")


@pytest.fixture
def slow_products(monkeypatch):
    """A clock that gains a second in each product with the rows. Returns the times so far."""
    times = [0]
    monkeypatch.setattr(limits.time, "monotonic", lambda: times[-1])

    def ticking(product):
        return lambda *given: times.append(len(times)) or product(*given)

    for name in ("dot", "combine", "add_gram"):
        monkeypatch.setattr(Design, name, ticking(getattr(Design, name)))
    return times


@pytest.mark.parametrize("storage", [np.asarray, lambda X: in_blocks(X, 150)])
def test_the_work_after_max_time_does_not_grow_with_the_classes(slow_products, storage):
    X, y = make_data("hinge", 300, 30, n_classes=100)
    with pytest.warns(ConvergenceWarning, match="ran out of time"):
        model = LinearSVC(max_time=20, n_jobs=1).fit(storage(X), y)
    assert slow_products[-1] < 50
    assert np.isfinite(model.coef_).all()


def test_a_fit_in_blocks_keeps_its_progress_when_time_ends_in_a_pass(slow_products):
    optimum = LinearSVC().fit(X, Y).certificate_.primal
    with pytest.warns(ConvergenceWarning, match="ran out of time"):
        model = LinearSVC(max_time=25, tol=1e-12).fit(in_blocks(X, 120), Y)
    assert model.certificate_.primal == pytest.approx(objective(model, X, Y))
    assert model.certificate_.primal < 1.1 * optimum


def test_a_long_product_is_left_when_the_fit_is_overdue():
    design = Design(X, np.arange(len(X)), 1.0, 1.0, Workers(1))
    with pytest.raises(OutOfTimeError), limits.Limits(1e-4, 10, 0.0).enforced():
        design.add_gram(np.zeros((9, 9)), np.ones(len(X)), np.zeros(9))


@pytest.mark.parametrize(
    ("model", "refused"),
    [
        (LinearSVC(), lambda model: model.fit(X[:, :3] * 1e60, Y + 5)),
        (LinearSVC(), lambda model: model.fit(in_blocks(X[:, :3], 50), 0 * Y)),
        (LinearSVR(), lambda model: model.fit(X[:, :3], Y * 1e60)),
        (PegasosClassifier(), lambda model: model.fit(X[:, :3] * 1e200, Y + 5)),
        (PegasosClassifier(), lambda model: model.partial_fit(X * 1e200, Y, [0, 1])),
        (PolynomialKernelMap(3), lambda model: model.fit(np.ones((1, 5000)))),
    ],
)
def test_a_refused_fit_changes_nothing(model, refused):
    for _ in ("unfitted", "fitted"):
        before = pickle.dumps(model)
        with pytest.raises(ValueError, match=r"limit|one class|overflows"):
            refused(model)
        assert pickle.dumps(model) == before
        model.fit(X, Y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", [LinearSVC(C=0.01), PegasosClassifier(epochs=1)])
def test_predicting_needs_its_output_and_a_block(model, dtype):
    model.fit(*make_data("hinge", 400, 4, n_classes=200))
    rows, block = make_data("hinge", 30_000, 4)[0].astype(dtype), 20e6
    assert traced_peak(lambda: model.predict(rows)) < block
    assert traced_peak(lambda: model.decision_function(rows)) < 8 * 200 * len(rows) + block
    np.testing.assert_array_equal(model.predict(rows), model.decision_function(rows).argmax(axis=1))


@pytest.mark.parametrize(
    ("model", "method", "changes"),
    [
        (LinearSVC(), "decision_function", {"fit_intercept": False, "intercept_scaling": 5}),
        (LinearSVR(), "predict", {"epsilon": 3, "fit_intercept": False}),
        (PegasosClassifier(), "decision_function", {"lamda": 3, "average": True}),
        (PolynomialKernelMap(2, coef0=1), "transform", {"degree": 3, "gamma": 2, "coef0": 0}),
        (PolynomialKernelMap(2, coef0=1), "transform", {"coef0": 2}),
    ],
)
def test_parameters_wait_for_the_next_fit(model, method, changes, tmp_path):
    expected, path = getattr(model.fit(X, Y), method)(X), tmp_path / "model.hmx"
    save(model, path)
    for changed in (model.set_params(**changes), load(path).set_params(**changes)):
        save(changed, path)
        for each in (changed, load(path)):
            np.testing.assert_array_equal(getattr(each, method)(X), expected)
