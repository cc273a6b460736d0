"""The parts that the dual solver chooses when the free variables overflow its working set."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer

import hingemix
from hingemix.svm._kernel import cache, probability, problem, solver
from tests.svm.kernel.oracle import exact_gap

# With this many megabytes, a working set holds 256 variables.
SMALL_CACHE = 1


def noisy_rows(n_rows, n_features, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_features))
    return X, X[:, 0] + random.normal(size=n_rows)


def spy(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def assert_optimal(model, X, y):
    assert model.certificate_.converged
    assert exact_gap(model, X, y, np.ones(len(y))) <= model.certificate_.gap + 1e-6


@pytest.mark.parametrize("machine", ["SVC", "NuSVC", "SVR"])
def test_neighbourhoods_reach_the_optimum_of_a_narrow_kernel(machine):
    X, y = noisy_rows(1500, 3)
    y = y if machine == "SVR" else (y > 0).astype(int)
    model = getattr(hingemix, machine)(gamma=8, cache_size=SMALL_CACHE)
    sizes, neighbourhood = [], solver._WorkingSet.neighbourhood

    def recording(*arguments):
        sizes.append(len(found := neighbourhood(*arguments)))
        return found

    with mock.patch.object(solver._WorkingSet, "neighbourhood", recording):
        model.fit(X, y)
    assert 200 < max(sizes) <= 256
    assert_optimal(model, X, y)


def test_a_part_that_takes_over_the_cache_leaves_the_fit_right():
    X, y = noisy_rows(2500, 50)
    y = (y + X[:, 0] > 2.5).astype(int)
    with spy(cache.RowCache, "release") as release:
        one, two = (
            hingemix.SVC(C=30, cache_size=SMALL_CACHE, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2)
        )
    assert release.called
    assert hingemix.certify(one, X, y).converged
    assert_array_equal(one.dual_coef_, two.dual_coef_)


@pytest.mark.parametrize("options", [{}, {"loss": "squared_hinge"}])
def test_folds_that_start_from_the_full_solution_give_the_sigmoid_of_fresh_ones(options):
    X, y = noisy_rows(1000, 4)
    model = hingemix.SVC(probability=True, random_state=0, cache_size=SMALL_CACHE, **options)
    with (
        spy(problem.DualProblem, "recompute") as recompute,
        mock.patch.object(probability, "fit_sigmoids", wraps=probability.fit_sigmoids) as sigmoids,
        spy(probability.Calibration, "calibrate") as calibrate,
    ):
        model.fit(X, y > 0)
    assert sum(call.args[2] is not None for call in recompute.call_args_list) == 5
    calibration, batch = calibrate.call_args.args[:2]
    expected = np.empty(len(y))
    for fold in range(5):
        held = calibration.folds == fold
        fresh = hingemix.SVC(gamma=model._gamma, **options).fit(X[~held], y[~held] > 0)
        expected[held] = -fresh.decision_function(X[held])
    assert_allclose(sigmoids.call_args_list[0].args[0], expected[batch.rows], atol=0.03)


@pytest.mark.parametrize("options", [{"nu": 0.1}, {"nu": 0.1, "kernel": "poly"}])
def test_a_narrow_margin_of_unscaled_features_is_found(options):
    X, y = load_breast_cancer(return_X_y=True)
    assert_optimal(hingemix.NuSVC(**options).fit(X, y), X, y)
