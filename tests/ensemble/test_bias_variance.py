"""Bias and variance against published cases, closed forms and plain loops."""

import statistics

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss, pairwise_distances
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from hingemix import SVC, SVR, BaggingRegressor, LinearSVC, bagging_curve, bias_variance
from hingemix.ensemble import _bias_variance, _members

TERMS = ("loss", "bias", "variance", "net_variance", "noise")
X_iris, y_iris = load_iris(return_X_y=True)
A, B, a, b = train_test_split(X_iris, y_iris, test_size=0.3, random_state=123, stratify=y_iris)


def terms(result):
    return np.array([getattr(result, name) for name in TERMS])


def assert_published(result, **published):
    """Both figures have sampling error, and the published one is rounded."""
    for name, (value, rounding) in published.items():
        error = 3 * 2**0.5 * getattr(result.standard_errors, name) + rounding
        assert getattr(result, name) == pytest.approx(value, abs=error), name


def test_mlxtends_iris_case():
    tree = bias_variance(DecisionTreeClassifier(), A, a, B, b, loss="zero_one", random_state=0)
    assert_published(tree, loss=(0.062, 5e-4), bias=(0.022, 5e-4), variance=(0.040, 5e-4))
    assert tree.standard_errors.loss < 0.003
    assert not tree.noise_separated

    curve = bagging_curve(
        DecisionTreeClassifier(), A, a, B, b, sizes=[100], n_rounds=40, random_state=0, n_jobs=1
    )
    bagged = curve.by_size[100]
    assert_published(bagged, loss=(0.048, 5e-4), bias=(0.022, 5e-4), variance=(0.026, 5e-4))
    assert bagged.variance < curve.unbagged.variance


def bumps(X, rng):
    x = X[:, 0]
    return np.exp(-(x**2)) + 1.5 * np.exp(-((x - 2) ** 2)) + rng.normal(0, 0.1, len(x))


@pytest.mark.parametrize(
    ("model", "loss", "bias", "variance"),
    [
        (DecisionTreeRegressor(), 0.0255, 0.0003, 0.0152),
        (BaggingRegressor(n_estimators=10), 0.0196, 0.0004, 0.0092),
    ],
)
def test_scikit_learns_example(model, loss, bias, variance):
    def uniform(rng):
        return rng.uniform(-5, 5, (50, 1))

    grid = np.linspace(-5, 5, 1000)[:, None]
    result = bias_variance(model, uniform, bumps, grid, n_rounds=50, random_state=0, n_jobs=1)
    assert_published(result, loss=(loss, 5e-5), variance=(variance, 5e-5))
    assert result.noise == pytest.approx(0.01, rel=0.03)
    # The published bias is not corrected for its 50 rounds.
    assert result.bias + result.variance / 50 == pytest.approx(bias, abs=3e-4)


def test_ridge_regression_has_its_closed_form():
    random = np.random.default_rng(0)
    X, X_test, beta = random.normal(size=(30, 5)), random.normal(size=(20, 5)), np.arange(5.0) / 4
    smoother = X_test @ np.linalg.solve(X.T @ X + 8 * np.eye(5), X.T)
    bias = (smoother @ X @ beta - X_test @ beta) ** 2
    variance = 0.7**2 * (smoother**2).sum(axis=1)

    def targets(X, rng):
        return X @ beta + rng.normal(0, 0.7, len(X))

    model = Ridge(8, fit_intercept=False)
    result = bias_variance(model, X, targets, X_test, n_rounds=800, random_state=0, n_jobs=1)
    for name, exact in {"bias": bias.mean(), "variance": variance.mean(), "noise": 0.49}.items():
        error = getattr(result.standard_errors, name)
        assert abs(getattr(result, name) - exact) < 3 * error < 0.2 * exact
    assert_allclose(result.points.variance, variance, rtol=0.2)
    assert_allclose(np.sqrt(result.points.bias.clip(0)), np.sqrt(bias), atol=0.1)


class Mean(BaseEstimator):
    def fit(self, X, y):
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


def test_few_rounds_give_unbiased_terms_and_honest_errors():
    def targets(X, rng):
        return X[:, 0] + rng.normal(size=len(X))

    X, X_test = np.zeros((2, 1)), np.full((3, 1), 2.0)
    results = [
        bias_variance(Mean(), X, targets, X_test, n_rounds=6, random_state=seed, n_jobs=1)
        for seed in range(250)
    ]
    estimates = np.array([terms(result) for result in results])
    spread = estimates.std(axis=0)
    assert (abs(estimates.mean(axis=0) - [5.5, 4, 0.5, 0.5, 1]) < 3 * spread / 250**0.5).all()
    claimed = np.sqrt(np.mean([np.square(r.standard_errors) for r in results], axis=0))
    assert_allclose(claimed, spread, rtol=0.25)


def test_the_errors_of_a_majority_are_honest():
    def coins(X, rng):
        return (rng.random(len(X)) < 0.5 + X[:, 0] / 300).astype(int)

    class Copy(ClassifierMixin, Mean):
        def fit(self, X, y):
            self.y_ = y
            return self

        def predict(self, X):
            return self.y_

    X, y = np.arange(60.0)[:, None], np.ones(60, int)
    results = [
        bias_variance(Copy(), X, coins, X, y, n_rounds=21, random_state=seed, n_jobs=1)
        for seed in range(60)
    ]
    spread = np.std([terms(result) for result in results], axis=0)
    claimed = np.array([result.standard_errors for result in results])
    assert_allclose(np.median(claimed, axis=0), spread, rtol=0.35)
    assert claimed[:, 1].min() > spread[1] / 2


class Scripted(ClassifierMixin, BaseEstimator):
    """Answers with the next of the prepared probabilities."""

    script = iter(())

    def fit(self, X, y):
        self.classes_, self.answer_ = np.unique(y), next(Scripted.script)
        return self

    def predict_proba(self, X):
        return self.answer_

    def predict(self, X):
        return self.classes_[self.answer_.argmax(axis=1)]


@given(
    seed=st.integers(0, 1000),
    n_classes=st.integers(2, 4),
    n_rounds=st.integers(2, 45),
    n_repeats=st.integers(1, 4),
    loss=st.sampled_from(["squared", "zero_one", "log"]),
)
def test_the_terms_are_their_definitions(seed, n_classes, n_rounds, n_repeats, loss):
    random = np.random.default_rng(seed)
    P = random.dirichlet(np.ones(n_classes), (n_rounds, 7))
    Y, y_train = random.integers(n_classes, size=(7, n_repeats)), np.arange(200) % n_classes
    Scripted.script, said = iter(P), P.argmax(axis=2)
    result = bias_variance(
        Scripted(), y_train[:, None], y_train, Y, Y, loss=loss, n_rounds=n_rounds, n_jobs=1
    )
    points = result.points
    assert_allclose(points.noise + points.bias + points.net_variance, points.loss, atol=1e-12)
    assert_allclose(terms(result), np.mean(points, axis=1), equal_nan=False)
    assert result.noise_separated == (n_repeats > 1)
    assert n_repeats > 1 or result.noise == 0

    if loss == "squared":
        assert result.loss == pytest.approx(np.mean((said[:, :, None] - Y) ** 2))
        assert_allclose(points.variance, said.var(axis=0, ddof=1), atol=1e-12)
    elif loss == "zero_one":
        mains = [statistics.multimode(own) for own in said.T]
        main = [tied[0] for tied in mains]
        errors = [
            np.mean(np.array(tied)[:, None] != own) for tied, own in zip(mains, Y, strict=True)
        ]
        assert result.loss == pytest.approx(np.mean(said[:, :, None] != Y))
        assert_allclose(points.variance, (said != main).mean(axis=0), atol=1e-12)
        assert_allclose(points.bias + points.noise, errors, atol=1e-12)
    else:
        labels, centre = range(n_classes), np.prod(P, axis=0) ** (1 / n_rounds)
        centre /= centre.sum(axis=1, keepdims=True)

        def mean_loss(probabilities):
            return log_loss(Y.ravel(), probabilities.repeat(n_repeats, axis=0), labels=labels)

        assert result.loss == pytest.approx(np.mean([mean_loss(p) for p in P]))
        assert result.bias + result.noise == pytest.approx(mean_loss(centre))
        assert_allclose(points.variance, (centre * np.log(centre / P)).sum(axis=2).mean(axis=0))


def test_noise_under_zero_one_loss_is_the_bayes_error():
    def flipped(X, rng):
        return np.where((X[:, 0] > 0) ^ (rng.random(len(X)) < 0.2), "yes", "no")

    def draw(rng):
        X = rng.normal(size=(80, 1))
        return X, flipped(X, rng)

    X_test = np.random.default_rng(0).choice([-1, 1], (100, 1)) * np.linspace(0.5, 1, 100)[:, None]
    result = bias_variance(KNeighborsClassifier(1), draw, None, X_test, flipped, random_state=0)
    # One neighbour copies a label that is wrong a fifth of the time.
    assert_allclose(terms(result), [0.32, 0, 0.2, 0.12, 0.2], atol=0.015)


@pytest.mark.parametrize("loss", ["zero_one", "log"])
@pytest.mark.parametrize("model", [GaussianNB(), SVC(probability=True)], ids=str)
def test_the_type_of_the_labels_does_not_matter(model, loss):
    def run(convert, frame=np.asarray):
        data = frame(A), convert(a), frame(B), convert(b)
        return terms(bias_variance(model, *data, loss=loss, n_rounds=4, random_state=0))

    names, plain = np.array(["pale", "setosa", "virginica"]), run(np.asarray)
    assert plain[2] > 0
    for convert in (
        lambda y: names[y],
        lambda y: 10.0 * y - 7,
        lambda y: y[:, None],
        lambda y: names[y].tolist(),
        lambda y: pd.Series(names[y], index=np.arange(len(y))[::-1], dtype="category"),
        lambda y: pd.DataFrame({"kind": names[y]}),
    ):
        assert_allclose(run(convert, pd.DataFrame), plain)


def test_fractional_predictions_of_integer_targets_are_kept():
    X, y = np.zeros((4, 1)), np.array([0, 1, 0, 1], np.uint8)
    model = DummyRegressor(strategy="constant", constant=0.25)
    for shaped in y, y[:, None], pd.Series(y), pd.DataFrame(y):
        result = bias_variance(model, X, shaped, X, shaped, loss="squared", n_rounds=3)
        assert_array_equal(result.points.bias, [0.0625, 0.5625] * 2)


def test_a_large_offset_in_the_targets_changes_nothing():
    def run(offset):
        model = KNeighborsRegressor(2)
        return terms(bias_variance(model, A, a + offset, B, b + offset, n_rounds=5, random_state=0))

    assert_allclose(run(1e9), run(0), rtol=1e-9)


def test_a_pipeline_gets_the_data_frame():
    frame = pd.DataFrame({"colour": np.array(["red", "green", "blue"])[a], "size": A[:, 0]})
    encode = make_column_transformer((OneHotEncoder(), ["colour"]))
    result = bias_variance(
        make_pipeline(encode, LinearRegression()), frame, a, frame, a + 1, n_rounds=3
    )
    assert_allclose(terms(result), [1, 1, 0, 0, 0], atol=1e-9)


@pytest.mark.parametrize("loss", ["zero_one", "log"])
def test_classes_that_only_some_sets_have(loss):
    X, y = np.arange(12.0)[:, None], np.array([0] * 11 + [1])
    rare = bias_variance(
        LogisticRegression(), X, y, X[:3], [0, 1, 2], loss=loss, n_rounds=9, random_state=0
    )
    assert np.isfinite(terms(rare)).all()
    assert rare.points.loss[2] == pytest.approx(1 if loss == "zero_one" else -np.log(1e-15))

    sets = iter([[0, 0, 1], [0, 0, 1], [7, 7, 0], [7, 7, 0]])

    def draw(rng):
        return X[:3], next(sets)

    late = bias_variance(DummyClassifier(), draw, None, X[:1], [0], loss=loss, n_rounds=4)
    assert late.loss == pytest.approx(0.5 if loss == "zero_one" else np.log(4.5) / 2)


@pytest.mark.parametrize(
    "model", [SVC(gamma=0.5, tol=1e-8), SVR(gamma=0.5, tol=1e-8), LinearSVC(tol=1e-10)], ids=str
)
@pytest.mark.parametrize("study", [bias_variance, bagging_curve])
def test_shared_fits_equal_lone_fits(monkeypatch, model, study):
    settings = {"sizes": [1, 3]} if study is bagging_curve else {}

    def run(model):
        data = sparse.csr_array(A), a, sparse.csr_array(B), b
        return terms(study(model, *data, n_rounds=6, random_state=0, n_jobs=1, **settings))

    alone = run(make_pipeline(model))
    calls, fit = [], _members.Trainer.fit
    monkeypatch.setattr(_members.Trainer, "fit", lambda *given: calls.append(1) or fit(*given))
    assert_allclose(run(model), alone, atol=1e-6, equal_nan=False)
    assert len(calls) == 1
    monkeypatch.setattr(_bias_variance, "_MOST_MODELS", 4)
    assert_allclose(run(model), alone, atol=1e-6, equal_nan=False)


def test_precomputed_distances_give_the_same_neighbours():
    A_, B_ = (X + np.random.default_rng(0).normal(0, 0.01, X.shape) for X in (A, B))
    stored = pairwise_distances(A_), a, pairwise_distances(B_, A_), b
    settings = {"n_rounds": 5, "random_state": 0}
    assert_allclose(
        terms(bias_variance(KNeighborsClassifier(1, metric="precomputed"), *stored, **settings)),
        terms(bias_variance(KNeighborsClassifier(1), A_, a, B_, b, **settings)),
    )


@pytest.mark.parametrize("model", [DecisionTreeRegressor(max_features=1), SVR()], ids=str)
@pytest.mark.parametrize("least_threaded", [0, 10**9])
def test_the_result_does_not_depend_on_n_jobs(monkeypatch, model, least_threaded):
    monkeypatch.setattr(_bias_variance, "LEAST_THREADED_VALUES", least_threaded)
    one, two = (
        bias_variance(model, A, bumps, B, n_rounds=11, random_state=0, n_jobs=n) for n in (1, 2)
    )
    assert np.array_equal(one.points, two.points)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": "mse"}, "'squared', 'zero_one' or 'log'"),
        ({"estimator": Ridge(), "loss": "zero_one"}, "needs a classifier"),
        ({"loss": "log"}, "no predict_proba"),
        ({"n_rounds": 1}, "n_rounds"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"y_train": a[1:]}, "y_train has 104 rows"),
        ({"y_test": b[1:]}, "y_test has 44 rows"),
        ({"y_test": None}, "y_test is None"),
        ({"y_test": b * np.nan}, "NaN"),
        ({"y_test": b.astype(str)}, "do not match"),
        (
            {"y_train": a.astype(str).astype(object) + "x", "loss": "squared"},
            "does not suit squared",
        ),
        ({"y_train": np.column_stack([a, a])}, "flat or one column"),
        ({"y_train": 0 * a}, "only one class"),
        ({"X_train": lambda rng: A}, "must return"),
        ({"X_test": B[:, :3]}, "3 features"),
        ({"X_test": B * np.nan}, "NaN"),
        ({"X_train": pd.DataFrame(A), "X_test": pd.DataFrame(B).iloc[:, ::-1]}, "same columns"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"estimator": SVC(), "X_train": A, "y_train": a, "X_test": B, "y_test": b}
    with pytest.raises(ValueError, match=message):
        bias_variance(**arguments | {"n_rounds": 3} | change)


@pytest.mark.parametrize(("loss", "fewest"), [("log", 3), ("zero_one", 5)])
def test_too_few_rounds_give_no_standard_error(loss, fewest):
    model = DummyClassifier(strategy="stratified")
    for n_rounds in range(2, 7):
        result = bias_variance(model, A, a, B, b, loss=loss, n_rounds=n_rounds, random_state=0)
        error = result.standard_errors.net_variance
        assert np.isnan(error) if n_rounds < fewest else error > 1e-6
