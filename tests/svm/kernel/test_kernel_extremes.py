"""Certificates and parameters at the edges of their ranges."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_digits, make_regression
from sklearn.exceptions import ConvergenceWarning

from hingemix import SVC, SVR, NuSVC, NuSVR, OneClassSVM, certify, load, save
from tests.svm.kernel.machines import make_problem


def float32_pixels(n_rows):
    pixels = np.random.default_rng(0).normal(100, 40, (n_rows, 10)).round().clip(0, 255)
    return (pixels / 255).astype(np.float32)


@pytest.mark.parametrize(("tol", "n_rows"), [(1e-7, 300), (1e-4, 1500)])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_float32_pixels_are_certified_as_they_are_and_not_as_bytes(tol, n_rows, storage):
    X = storage(float32_pixels(n_rows))
    model = OneClassSVM(kernel="poly", gamma=8, tol=tol).fit(X)
    assert model.certificate_.converged
    assert certify(model, X).converged


@pytest.mark.parametrize("seed", range(3))
def test_rounding_from_large_early_moves_does_not_stay_in_the_certificate(seed):
    X, y = make_problem("SVR", 200, 60, seed)
    X[:2] *= 300
    model = NuSVR(kernel="poly", C=1e4, tol=1e-7).fit(X, 1000 * y)
    assert model.certificate_.converged
    assert certify(model, X, 1000 * y).converged


def test_every_multiplier_may_be_at_its_bound():
    X = float32_pixels(300)
    model = OneClassSVM(kernel="poly", coef0=1, nu=1).fit(X)
    assert (model.dual_coef_ == 1).all()
    assert certify(model, X).converged


@pytest.mark.parametrize("C", [1e10, 1e20, np.inf])
def test_a_hard_margin_is_certified(C, tmp_path):
    X, y = load_digits(n_class=4, return_X_y=True)
    model = SVC(kernel="linear", C=C, decision_function_shape="ovo").fit(X, y)
    recomputed = certify(model, X, y)
    assert model.certificate_.converged
    assert recomputed.converged
    peer = svm.SVC(kernel="linear", C=C, tol=1e-6, decision_function_shape="ovo").fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=2e-3)
    save(model, tmp_path / "hard.hmx")
    assert load(tmp_path / "hard.hmx").get_params()["C"] == C


def test_an_infinite_c_keeps_every_target_in_the_tube():
    X, y = make_regression(random_state=0)
    model = SVR(C=np.inf).fit(X, y)
    assert certify(model, X, y).converged
    assert np.abs(model.predict(X) - y).max() == pytest.approx(model.epsilon, abs=1e-3)


def test_a_margin_of_no_width_is_not_convergence():
    X, y = np.ones((20, 2)), np.arange(20) % 2
    with pytest.warns(ConvergenceWarning, match="no margin"):
        model = NuSVC().fit(X, y)
    assert not model.certificate_.converged
    assert not certify(model, X, y).converged


def test_parameters_may_be_narrow_numpy_numbers():
    X, y = make_problem("SVC")
    model = SVC(cache_size=np.int32(8000), tol=np.float32(1e-3), C=np.float32(1)).fit(X, y)
    assert model.certificate_.converged is True


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_the_linear_kernels_weights_cannot_be_changed_in_vain(storage):
    X, y = make_problem("SVC")
    with pytest.raises(ValueError, match=r"read-only|WRITEABLE"):
        SVC(kernel="linear").fit(storage(X), y).coef_[0, 0] = 1
