"""Tables with far more features than rows, whose kernel values are nearly all of the work."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone

import hingemix
from hingemix import SVR, certify
from tests.svm.kernel.oracle import exact_kernel


def wide_table(n_rows, n_features, n_classes=3):
    random = np.random.default_rng([n_rows, n_features])
    factors = random.normal(size=(n_rows, 4))
    X = factors @ random.normal(size=(4, n_features)) + random.normal(size=(n_rows, n_features))
    return X / n_features**0.5, factors[:, :n_classes].argmax(axis=1), factors[:, 0]


@pytest.mark.parametrize("shape", [(38, 7129), (131, 1003), (300, 700)], ids=str)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", ["SVC", "SVR", "OneClassSVM"])
def test_models_equal_libsvms_with_any_threads(level, name, kernel, shape):
    X, classes, amounts = wide_table(shape[0] + 50, shape[1])
    X, new = X[50:] + 0.01, X[:50]
    y = {"SVC": classes[50:], "SVR": amounts[50:]}.get(name)
    options = {"kernel": kernel, "tol": 1e-7}
    ours = getattr(hingemix, name)(**options, n_jobs=1).fit(X, y)
    theirs = getattr(svm, name)(**options).fit(X, y)
    assert certify(ours, X, y).converged
    method = "predict" if name == "SVR" else "decision_function"
    decisions = getattr(ours, method)(new)
    assert_allclose(decisions, getattr(theirs, method)(new), rtol=0, atol=1e-3)
    threaded = clone(ours).set_params(n_jobs=3).fit(X, y)
    assert_array_equal(getattr(threaded, method)(new), decisions)


def test_regression_computes_one_kernel_value_for_both_variables_of_a_row():
    X, _, y = wide_table(400, 20)
    sizes = []

    def kernel(A, B):
        sizes.append(len(A) * len(B))
        return A @ B.T

    assert SVR(kernel=kernel, C=0.1).fit(X, y).certificate_.converged
    assert sum(sizes) < 2 * len(X) ** 2


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@given(
    seed=st.integers(0, 10**6),
    n_features=st.sampled_from([40, 3000, 100_000]),
    offset=st.sampled_from([0, 30, 1.7e9]),
)
def test_one_sparse_row_gets_its_exact_decision(level, kernel, seed, n_features, offset):
    random = np.random.default_rng(seed)
    X = np.zeros((25, n_features))
    X[:, random.choice(n_features, 30)] = random.random((25, 30)) * (random.random((25, 30)) < 0.3)
    X[:, 0] += offset * (kernel == "rbf")
    model = SVR(kernel=kernel, gamma=0.1).fit(sparse.csr_array(X[1:]), random.normal(size=24))
    used = X.any(axis=0)
    support = model.support_vectors_[:, used]
    for row in X[:1], X[1:2], 0 * X[:1]:
        values = exact_kernel(row[:, used], support, kernel, 0.1, 0, 3)
        expected = values @ model.dual_coef_.toarray()[0] + model.intercept_
        assert_allclose(model.predict(sparse.csr_array(row)), expected, rtol=0, atol=1e-12)
