"""The figures draw the model's own numbers."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from hingemix import GaussianMixture, GaussianMixtureSearch, plot
from tests.mixture import plain_em
from tests.mixture.plain_em import blobs


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.mark.parametrize("covariance_type", ["full", "tied", "spherical", "EVI"])
def test_an_ellipse_holds_95_percent_of_its_component(ax, covariance_type):
    frame = pd.DataFrame(blobs(6000, 3, 2)[0], columns=["a", "b", "c"])
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(frame)
    plot.mixture_ellipses(model, frame, ["c", 0], ax)
    X, labels = model.sample(40_000)
    for k, ellipse in enumerate(ax.patches):
        inside = ellipse.get_path().contains_points(X[labels == k][:, [2, 0]])
        assert inside.mean() == pytest.approx(0.95, abs=0.006)
    assert (len(ax.patches), ax.get_xlabel(), ax.get_ylabel()) == (2, "c", "a")
    assert len(ax.collections[0].get_offsets()) == 5000


def test_the_density_is_the_marginal(ax):
    X = blobs(300, 2, 3)[0]
    model = GaussianMixture(3, random_state=0).fit(X)
    grid, density = plot.mixture_density(model, X, 1, ax).lines[-1].get_data()
    rows = np.column_stack([np.full(len(grid), np.nan), grid])
    assert_allclose(density, np.exp(plain_em.log_joint(rows, *plain_em.parameters(model))).sum(1))


def test_the_figures_of_a_search():
    X = blobs(200, 2, 2, spread=1.5)[0]
    search = GaussianMixtureSearch([1, 2, 3], ["full", "EII"], random_state=0).fit(X)
    curves, doubt, bounds = Figure().subplots(3)
    plot.criterion_curves(search, ax=curves)
    assert_array_equal(curves.lines[1].get_ydata(), search.results_["bic"][1::2])
    assert curves.lines[-1].get_ydata() == [search.best_score_]
    shades = plot.mixture_uncertainty(search, X, ax=doubt).collections[0].get_array()
    assert_allclose(shades, np.sort(1 - search.predict_proba(X).max(axis=1)))
    drawn = plot.likelihood_curve(search, bounds).lines[0].get_ydata()
    assert_array_equal(drawn, search.best_estimator_.lower_bounds_)


@pytest.mark.parametrize("features", [(0,), (0, 0), (0, 2), (0, "z")])
def test_bad_features(ax, features):
    X = blobs(50, 2, 1)[0]
    with pytest.raises(ValueError, match="feature"):
        plot.mixture_ellipses(GaussianMixture().fit(X), X, features, ax)
