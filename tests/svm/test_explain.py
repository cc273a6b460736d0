"""`explain` against Shapley's sum over all subsets, which uses only a model's predictions."""

import math
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import NotFittedError

import hingemix
from hingemix import SVC, SVCCV, SVR, LinearSVC, LinearSVR, PegasosClassifier, explain
from hingemix.svm import explain_groups
from tests.svm.kernel.machines import MACHINES, make_problem


def decisions(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def by_subsets(model, X, background, players=None):
    players = np.arange(X.shape[1]) if players is None else np.array(players)
    count = players.max() + 1
    subsets = [own for size in range(count + 1) for own in combinations(range(count), size)]
    worth = {}
    for subset in subsets:
        mixed = np.where(np.isin(players, subset), X[:, None], background).reshape(-1, X.shape[1])
        found = decisions(model, mixed)
        worth[subset] = found.reshape(len(X), len(background), *found.shape[1:]).mean(axis=1)
    values = [
        sum(
            (worth[tuple(sorted((*subset, j)))] - worth[subset])
            / (count * math.comb(count - 1, len(subset)))
            for subset in subsets
            if j not in subset
        )
        for j in range(count)
    ]
    return np.stack(values, axis=1), worth[()]


def assert_exact(found, model, X, background, players=None, atol=1e-11):
    values, base_values = by_subsets(model, X, background, players)
    assert np.abs(values).max() > 1000 * atol
    np.testing.assert_allclose(found.values, values, rtol=0, atol=atol, strict=True)
    np.testing.assert_allclose(found.base_values, base_values, rtol=0, atol=atol, strict=True)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("name", "n_classes"), [*((name, 2) for name in MACHINES), ("SVC", 4)])
def test_kernel_machines(name, n_classes, kernel, form, level):
    X, y = make_problem(name, n_features=5, n_classes=n_classes)
    X[np.abs(X) < 0.4] = 0
    X[:12, 2] = 0
    model = getattr(hingemix, name)(kernel=kernel).fit(form(X), y)
    found = explain(model, form(X[:3]), background=form(X[3:10]))
    model.decision_function_shape = "ovo"
    assert_exact(found, model, X[:3], X[3:10])
    assert found.feature_names == ["x0", "x1", "x2", "x3", "x4"]
    assert found.output_names == (list(combinations(range(4), 2)) if n_classes == 4 else None)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", [LinearSVC, LinearSVR, PegasosClassifier])
def test_linear_models(kind, n_classes):
    X, y = make_problem("SVC", n_features=4, n_classes=n_classes)
    model = kind(random_state=0).fit(X, y)
    assert_exact(explain(model, sparse.csr_array(X[:3]), X[3:]), model, X[:3], X[3:])


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_group_of_features_is_one_player(kernel):
    X, y = make_problem("SVC", n_features=7)
    model = SVC(kernel=kernel, decision_function_shape="ovo").fit(X, y)
    players = [3, 0, 3, 1, 0, 3, 4]
    found = explain_groups(model, X[:3], X[3:9], np.array(players), list("abcde"))
    assert_exact(found, model, X[:3], X[3:9], players)
    assert found.feature_names == list("abcde")
    assert not found.values[:, 2].any()


def test_rows_background_and_vectors_in_several_blocks(monkeypatch):
    monkeypatch.setattr("hingemix.svm._shapley._VALUES_PER_BLOCK", 200)
    X, y = make_problem("SVR", n_rows=200, n_features=4)
    model = SVR().fit(X, y)
    found = explain(model, X[:7], X[7:18])
    assert_exact(found, model, X[:7], X[7:18])
    assert (explain(model.set_params(n_jobs=3), X[:7], X[7:18]).values == found.values).all()


@pytest.mark.parametrize("density", [1, 0.02])
@pytest.mark.parametrize("gamma", [0.1, 1, 20])
def test_many_features_match_the_integral_with_every_node(gamma, density):
    random = np.random.default_rng(0)
    X = random.normal(size=(24, 300)) * (random.random((24, 300)) < density)
    form, gamma = np.asarray if density == 1 else sparse.csr_array, gamma / (300 * density)
    model = SVR(gamma=gamma).fit(X, random.normal(size=24))
    a, b = (np.exp(-gamma * (row - model.support_vectors_) ** 2) for row in X[:2])
    nodes, weights = np.polynomial.legendre.leggauss(150)
    factors = b + (nodes[:, None, None] + 1) / 2 * (a - b)
    integrals = np.tensordot(weights / 2, factors.prod(axis=2, keepdims=True) / factors, 1)
    found = explain(model, form(X[:1]), form(X[1:2]))
    np.testing.assert_allclose(found.values, model.dual_coef_ @ ((a - b) * integrals), atol=1e-13)


def test_factors_that_underflow():
    X, y = make_problem("SVR", n_features=4)
    model = SVR(gamma=3000).fit(X, y)
    assert_exact(explain(model, X[:3], X[2:6]), model, X[:3], X[2:6])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_large_offset_changes_nothing(form):
    X, y = make_problem("SVR", n_features=4)
    X = np.round(X * 64) / 64
    far = X + np.array([2.0**40, 0, -(2.0**30), 0])
    model = SVR(gamma=0.3).fit(form(far), y)
    assert_exact(explain(model, form(far[:3]), form(far[3:10])), model, far[:3], far[3:10], None)
    linear = LinearSVR().fit(X, y)
    expected = linear.coef_ * (X[:3] - X[3:10].mean(axis=0))
    np.testing.assert_allclose(explain(linear, form(far[:3]), form(far[3:10])).values, expected)


def test_bytes_do_not_wrap_around():
    X = np.random.default_rng(0).integers(0, 256, (40, 4)).astype(np.uint8)
    for model in SVC().fit(X, X[:, 0] > 99), LinearSVC().fit(X, X[:, 0] > 99):
        assert_exact(explain(model, X[:2], X[2:6]), model, X[:2] * 1.0, X[2:6] * 1.0)


def test_frames_and_searches():
    pandas = pytest.importorskip("pandas")
    X, y = make_problem("SVC", n_features=3, n_classes=2)
    frame = pandas.DataFrame(X, columns=["age", "rate", "term"])
    search = SVCCV(Cs=[1, 3], gammas=[0.2], cv=2).fit(frame, y)
    found = explain(search, frame)
    assert found.feature_names == ["age", "rate", "term"]
    scores = search.decision_function(frame)
    np.testing.assert_allclose(found.values.sum(axis=1), scores - scores.mean(), atol=1e-12)
    with pytest.raises(ValueError, match=r"(?s)background.*same order"):
        explain(search, frame, frame[["rate", "age", "term"]])


def test_memory_does_not_grow_with_the_product_of_the_sizes():
    X, y = make_problem("SVR", n_rows=600, n_features=6)
    model = SVR(n_jobs=1).fit(X, y)
    tracemalloc.start()
    found = explain(model, X, X[:150])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict(X))


@pytest.mark.parametrize("kernel", ["poly", "sigmoid", "precomputed", lambda A, B: A @ B.T])
def test_other_kernels_are_refused(kernel):
    X, y = make_problem("SVC")
    X = X @ X.T if kernel == "precomputed" else X
    with pytest.raises(ValueError, match="linear and RBF kernels only"):
        explain(SVC(kernel=kernel).fit(X, y), X)


def test_other_mistakes_are_named():
    X, y = make_problem("SVC")
    with pytest.raises(NotFittedError):
        explain(SVC(), X)
    with pytest.raises(TypeError, match="from_sklearn"):
        explain(svm.SVC().fit(X, y), X)
    with pytest.raises(ValueError, match="Pass background="):
        explain(SVC().fit(X, y), X[:1])
    with pytest.raises(ValueError, match=r"background.*5 features"):
        explain(SVC().fit(X, y), X, X[:, 1:])
