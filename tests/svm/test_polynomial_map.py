import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_circles
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from hingemix import LinearSVC, PolynomialKernelMap

ROOT2 = math.sqrt(2)


def test_the_two_quadratic_spaces():
    x = [[3.0, 5.0]]
    plain, shifted = PolynomialKernelMap(), PolynomialKernelMap(coef0=1)
    assert_allclose(plain.fit_transform(x), [[9, ROOT2 * 15, 25]])
    assert_allclose(shifted.fit_transform(x), [[1, ROOT2 * 3, ROOT2 * 5, 9, ROOT2 * 15, 25]])
    assert list(plain.get_feature_names_out()) == ["x0^2", "√2 x0 x1", "x1^2"]
    names = ["1", "√2 a", "√2 b", "a^2", "√2 a b", "b^2"]
    assert list(shifted.get_feature_names_out(["a", "b"])) == names


@given(
    st.integers(0, 6),
    st.integers(1, 6),
    st.sampled_from([0.0, 0.3, 1.0, 7]),
    st.sampled_from([0.0, 0.5, 1.0, 3]),
    st.integers(0, 1000),
)
def test_dot_products_equal_the_kernel(degree, n_columns, gamma, coef0, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(12, n_columns)) * (random.random((12, n_columns)) < 0.6)
    mapping = PolynomialKernelMap(degree, gamma=gamma, coef0=coef0)
    features = mapping.fit_transform(X)
    kernel = (gamma * X @ X.T + coef0) ** degree
    assert_allclose(features @ features.T, kernel, atol=1e-12 * kernel.max())
    from_sparse = mapping.transform(sparse.csr_array(X))
    assert from_sparse.has_canonical_format
    assert_allclose(from_sparse.toarray(), features)


@given(st.integers(0, 5), st.sampled_from([0.25, 1, 3.7]), st.sampled_from([0, 1, 2.5]))
def test_names_say_what_the_features_are(degree, gamma, coef0):
    values = {"x0": 2.0, "x1": 3.0, "x2": 5.0}

    def read(term):
        base, _, power = term.removeprefix("√").partition("^")
        return (values.get(base) or float(base)) ** (0.5 if "√" in term else int(power or 1))

    mapping = PolynomialKernelMap(degree, gamma=gamma, coef0=coef0)
    features = mapping.fit_transform([list(values.values())])[0]
    named = [math.prod(map(read, name.split())) for name in mapping.get_feature_names_out()]
    assert_allclose(named, features, rtol=1e-5)


def test_a_degree_whose_factorial_overflows():
    X = np.array([[0.6, 0.8], [0.62, 0.79]])
    features = PolynomialKernelMap(1000).fit_transform(X)
    assert_allclose(features @ features.T, (X @ X.T) ** 1000)


def test_bytes_and_threads():
    X = np.random.default_rng(0).integers(0, 256, (700, 80), dtype=np.uint8)
    features = PolynomialKernelMap(n_jobs=3).fit_transform(X)
    assert_allclose(features[-5:] @ features.T, (X[-5:] @ X.T.astype(float)) ** 2)
    assert_array_equal(features, PolynomialKernelMap(n_jobs=1).fit_transform(X))


@pytest.mark.parametrize("gamma", [0.7, "scale", "auto"])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
def test_a_linear_svm_on_the_features_is_the_kernel_svm(gamma, storage):
    X, y = make_circles(80, noise=0.15, factor=0.5, random_state=0)
    X = storage(np.where(X > -0.8, X, 0))
    kernel = {"degree": 3, "gamma": gamma, "coef0": 1.5}
    linear = make_pipeline(PolynomialKernelMap(**kernel), LinearSVC(loss="hinge", tol=1e-10))
    expected = svm.SVC(kernel="poly", tol=1e-8, **kernel).fit(X, y).decision_function(X)
    assert_allclose(linear.fit(X, y).decision_function(X), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"degree": 9}, np.ones((1, 784)), "about 1e21 features"),
        ({"degree": 1000}, sparse.csr_array((1, 10**9)), "too large"),
        ({}, np.ones((2000, 784), np.uint8), "fewer rows"),
        ({}, sparse.csr_array(np.ones((2000, 784), np.uint8)), "fewer rows"),
        ({"degree": 10**9}, [[1.0]], "degree must"),
        ({"degree": 2.5}, [[1.0]], "degree must"),
        ({"gamma": -1}, [[1.0]], "gamma must"),
        ({"coef0": -1}, [[1.0]], "no real feature space"),
        ({"degree": 4}, [[1e100]], r"overflow float64.*1e\+100"),
        ({}, np.float32([[1e30]]), "overflow float32"),
    ],
)
def test_refusals(parameters, X, message):
    with pytest.raises(ValueError, match=message):
        PolynomialKernelMap(**parameters).fit_transform(X)


def test_data_frames_keep_their_names():
    frame = pd.DataFrame({"age": [1.0, 2.0], "dose": [3.0, 4.0]})
    mapped = PolynomialKernelMap().set_output(transform="pandas").fit_transform(frame)
    assert list(mapped) == ["age^2", "√2 age dose", "dose^2"]


def test_estimator_checks():
    mapping = PolynomialKernelMap(coef0=1)
    estimator_checks.check_estimator(mapping, on_skip=None)
    estimator_checks.check_transformer_get_feature_names_out("map", mapping)
    estimator_checks.check_transformer_get_feature_names_out_pandas("map", mapping)
