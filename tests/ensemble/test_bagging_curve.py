"""The curve follows the law, and describes the ensembles that the estimators fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_moons
from sklearn.dummy import DummyRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeRegressor

from hingemix import SVC, SVR, BaggingClassifier, BaggingRegressor, bagging_curve, bias_variance

X, y = make_moons(80, noise=0.35, random_state=0)
X_test, y_test = make_moons(200, noise=0.35, random_state=1)


def test_variance_falls_as_the_law_says_while_bias_stays():
    def draw(rng):
        return rng.uniform(-3, 3, (40, 1))

    def wave(X, rng):
        return np.sin(3 * X[:, 0]) + rng.normal(0, 0.3, len(X))

    tree, grid = DecisionTreeRegressor(max_depth=3), np.linspace(-3, 3, 300)[:, None]
    sizes = [1, 2, 4, 8, 16]
    curve = bagging_curve(
        tree, draw, wave, grid, sizes=sizes, n_rounds=80, random_state=0, n_jobs=1
    )
    errors = curve.standard_errors
    assert (abs(curve.variance - curve.law()) < 3 * errors.variance).all()
    assert (errors.variance < 0.06 * curve.variance).all()
    assert curve.variance[-1] < 0.45 * curve.variance[0]
    assert (abs(curve.bias - curve.bias[-1]) < 3 * errors.bias).all()
    assert np.ptp(curve.bias) < 0.1 * np.ptp(curve.variance)
    assert_allclose(curve.noise, 0.09, rtol=0.05)
    assert_allclose(curve.noise + curve.bias + curve.net_variance, curve.loss)
    assert_array_equal(curve.output_variance, curve.variance)


@pytest.mark.parametrize(
    ("Bagging", "member", "loss"),
    [
        (BaggingClassifier, SVC(C=100, gamma=5), "zero_one"),
        (BaggingClassifier, GaussianNB(), "log"),
        (BaggingRegressor, SVR(C=10, gamma=5), "squared"),
    ],
)
def test_a_point_of_the_curve_is_the_ensemble_of_that_size(Bagging, member, loss):
    model = Bagging(member, 5, max_samples=0.5, n_jobs=1)
    data = X, y, X_test, y_test
    settings = {"loss": loss, "n_rounds": 60, "random_state": 0, "n_jobs": 1}
    curve, direct = bagging_curve(model, *data, **settings), bias_variance(model, *data, **settings)
    assert curve.sizes.tolist() == [1, 2, 3, 5]
    for name in "loss", "bias", "variance":
        errors = (getattr(each.standard_errors, name) for each in (curve.by_size[5], direct))
        assert abs(getattr(curve, name)[-1] - getattr(direct, name)) < 3 * np.hypot(*errors)
    assert (abs(curve.output_variance - curve.law()) < 3 * curve.output_variance_error).all()
    assert curve.variance[-1] < 0.8 * curve.variance[0]
    assert_allclose(
        curve.unbagged.points, bias_variance(member, *data, **settings).points, atol=1e-9
    )


def test_a_model_that_never_varies():
    curve = bagging_curve(DummyRegressor(strategy="constant", constant=0), X, y, X, y, n_rounds=3)
    assert curve.sizes.tolist() == [1, 2, 3, 5, 10, 20, 50]
    assert_array_equal([curve.variance, curve.law()], 0)
    assert_array_equal(curve.bias, 0.5)


@pytest.mark.parametrize("sizes", [[], [1], [0, 5], [2.5], 10, [10**9]])
def test_bad_sizes_are_refused(sizes):
    with pytest.raises(ValueError, match="sizes must list"):
        bagging_curve(SVC(), X, y, X, y, sizes=sizes)
