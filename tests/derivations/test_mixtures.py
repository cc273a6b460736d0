"""The tied-covariance update and the one-dimensional responsibilities."""

import numpy as np
import pytest
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import hingemix
from hingemix.report._derivations import derivation_files


def test_the_derivative_by_the_precision_matrix():
    sympy = pytest.importorskip("sympy")
    P, S = (sympy.Matrix(2, 2, sympy.symbols(f"{name}:2:2")) for name in "PS")
    N = sympy.Symbol("N")
    Q = N / 2 * sympy.log(P.det()) - (P * S).trace() / 2
    derivative = P.applyfunc(Q.diff)
    assert sympy.simplify(derivative - (N / 2 * P.inv() - S / 2).T).is_zero_matrix


def test_one_em_step_gives_the_tied_covariance_which_maximises_q():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 2)) + 3 * (random.random((60, 1)) < 0.3)
    weights, means = np.array([0.6, 0.4]), np.array([[0.0, 1.0], [2.0, 2.0]])

    def log_densities(means, covariance):
        return np.transpose([stats.multivariate_normal(m, covariance).logpdf(X) for m in means])

    w = weights * np.exp(log_densities(means, np.eye(2)))
    w /= w.sum(axis=1, keepdims=True)
    new_means = w.T @ X / w.sum(axis=0)[:, None]
    centred = X[:, None] - new_means
    tied = np.einsum("im,imj,imk->jk", w, centred, centred) / len(X)

    start = {"weights_init": weights, "means_init": means, "precisions_init": np.eye(2)}
    model = hingemix.GaussianMixture(2, covariance_type="tied", max_iter=1, reg_covar=0, **start)
    with pytest.warns(ConvergenceWarning):
        model.fit(X)
    assert model.means_ == pytest.approx(new_means)
    assert model.covariances_ == pytest.approx(tied)
    best = (w * log_densities(new_means, tied)).sum()
    for nudge in random.normal(scale=0.01, size=(20, 2, 2)):
        assert (w * log_densities(new_means, tied + nudge + nudge.T)).sum() < best


def test_the_page_prints_the_responsibilities_that_the_product_computes():
    model = hingemix.GaussianMixture.from_parameters([0.5, 0.5], [[0], [1]], [[[1]], [[1]]])
    (path,) = (page for page in derivation_files() if "responsibilities" in page.name)
    page = path.read_text(encoding="utf-8")
    first, second = model.predict_proba([[0]])[0]
    assert f"= {np.exp(model.score_samples([[0]])[0]):.7f}." in page
    assert f"= {first:.6f}," in page
    assert f"= {second:.6f}." in page
    assert f"are {first:.2f} and {second:.2f}" in page
    x = np.linspace(-50, 50, 21)
    assert model.predict_proba(x[:, None])[:, 1] == pytest.approx(1 / (1 + np.exp(0.5 - x)))
