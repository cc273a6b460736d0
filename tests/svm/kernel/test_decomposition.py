"""The parts that the dual solver chooses when the free variables overflow its working set."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.metrics.pairwise import rbf_kernel

import hingemix
from hingemix.svm._kernel import cache, precision, probability, problem, solver, views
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
    options = {"nu": 0.1} if machine == "NuSVC" else {"C": 30}
    model = getattr(hingemix, machine)(gamma=8, cache_size=SMALL_CACHE, **options)
    sizes, neighbourhood = [], solver._WorkingSet.neighbourhood

    def recording(*arguments):
        sizes.append(len(found := neighbourhood(*arguments)))
        return found

    with mock.patch.object(solver._WorkingSet, "neighbourhood", recording):
        model.fit(X, y)
    assert 200 < max(sizes) <= 256
    assert_optimal(model, X, y)


@pytest.mark.parametrize("machine", ["SVC", "NuSVC", "SVR"])
def test_over_relaxation_reaches_the_optimum_in_fewer_steps(machine, monkeypatch):
    X, y = noisy_rows(1200, 12)
    y = y if machine == "SVR" else np.random.default_rng(0).integers(0, 2, len(y))
    options = {"nu": 0.4} if machine == "NuSVC" else {"C": 100}
    make = partial(getattr(hingemix, machine), gamma=0.04, cache_size=SMALL_CACHE, **options)
    relaxed = make().fit(X, y)
    assert_optimal(relaxed, X, y)
    monkeypatch.setattr(solver, "_MOST_RELAXATION", 1)
    assert relaxed.n_iter_ < 0.9 * make().fit(X, y).n_iter_


@pytest.mark.parametrize("storage", ["narrow", "wide", "sparse"])
def test_small_rounds_reach_the_optimum_with_fewer_kernel_rows(storage, monkeypatch):
    X, y = noisy_rows(6000, 10 if storage == "narrow" else 40)
    X, y = sparse.csr_array(X * (X > 1)) if storage == "sparse" else X, y > 0
    make = partial(hingemix.SVC, loss="squared_hinge", cache_size=80)

    def fit_and_count_rows():
        with spy(views.KernelView, "add_products") as products:
            model = make(n_jobs=1).fit(X, y)
        return model, sum(len(call.args[1]) for call in products.call_args_list)

    model, n_rows = fit_and_count_rows()
    assert hingemix.certify(model, X, y).converged
    assert make(n_jobs=3).fit(X, y).certificate_ == model.certificate_
    monkeypatch.setattr(solver._WorkingSet, "gains_by_small_rounds", lambda *_: False)
    assert n_rows < 0.95 * fit_and_count_rows()[1]


def test_relaxation_rises_while_moves_fall_short_and_falls_when_they_turn():
    sweeps, variables, factors = solver._Sweeps(1000), np.arange(200), []
    for direction in (1, 1, 1, 1, -1, 1, -1):
        sweeps.record(variables, np.full(200, 0.3 * direction), 1000, 1.0)
        factors.append(sweeps.relaxation)
    assert_allclose(factors, [1, 1.2, 1.4, 1.45, 1.25, 1.05, 1])


@pytest.mark.parametrize(("share_left", "is_slow"), [(0.3, False), (0.7, True)])
def test_a_fit_is_slow_if_late_sweeps_gain_little(share_left, is_slow):
    sweeps, verdicts = solver._Sweeps(500), []
    for sweep in range(12):
        sweeps.record(np.arange(500), np.ones(500), 500, min(1, share_left ** (sweep - 3)))
        verdicts.append(sweeps.is_slow)
    assert verdicts == [False] * 5 + [is_slow] * 7


@pytest.mark.parametrize("machine", ["SVC", "SVR", "NuSVC", "NuSVR"])
@pytest.mark.parametrize(
    ("n_features", "gamma", "C", "ways"),
    [(4, 0.5, 0.1, {"on demand"}), (4, 30, 1, {"on demand", "stored"}), (60, 0.002, 1, {"stored"})],
)
def test_a_working_set_stores_its_matrix_for_costly_rows_or_many_free_variables(
    machine, n_features, gamma, C, ways
):
    X, y = noisy_rows(2600, n_features)
    y = y if machine.endswith("R") else (y > 0).astype(int)
    options = {"nu": 0.7} if machine == "NuSVC" else {"C": C}
    make = partial(getattr(hingemix, machine), gamma=gamma, cache_size=50, **options)
    with (
        spy(solver._WorkingSet, "smo_from_features") as on_demand,
        spy(solver._WorkingSet, "take_in") as stored,
    ):
        model = make(n_jobs=1).fit(X, y)
    assert (on_demand.called, stored.called) == ("on demand" in ways, "stored" in ways)
    assert model.certificate_.converged
    assert hingemix.certify(model, X, y).converged
    assert_array_equal(make(n_jobs=3).fit(X, y).dual_coef_, model.dual_coef_)


def test_residuals_are_still_corrected_once_the_work_near_zero_is_used_up(monkeypatch):
    measure = precision.CertifiedSolver._measure

    def too_large_at_first(self, *arguments):
        error, errors = measure(self, *arguments)
        extra, self.budget.max_work = 0.01 * (self.budget.max_work > 0), 0
        return error + extra, errors + extra

    # The proved bound must not end the fit before that.
    monkeypatch.setattr(precision.CertifiedSolver, "_bounds", lambda self: np.ones(3000))
    monkeypatch.setattr(precision.CertifiedSolver, "_measure", too_large_at_first)
    X, y = noisy_rows(3000, 6)
    assert_optimal(hingemix.SVC().fit(X, y > 0), X, y > 0)


@pytest.mark.parametrize(
    ("n_features", "options"),
    [
        (10, {"kernel": "linear", "C": 1e4}),
        (5, {"kernel": "linear", "C": 1e8}),
        (40, {"kernel": "linear", "C": 1e3}),
        (8, {"kernel": "poly", "degree": 2, "coef0": 1, "C": 1e4}),
    ],
)
def test_a_large_cost_on_a_kernel_of_low_rank_converges(n_features, options):
    # These take up to about 400,000 steps, as rounding has it. If Newton's method comes too late,
    # they take millions.
    X, y = noisy_rows(3000, n_features)
    model = hingemix.SVC(max_iter=800_000, **options).fit(X, y > 0)
    assert model.certificate_.converged
    assert hingemix.certify(model, X, y > 0).converged


@pytest.mark.parametrize("is_one_hot", [True, False])
def test_a_short_fit_caches_no_rows_of_one_hot_columns(is_one_hot):
    X, y = noisy_rows(3000, 120)
    if is_one_hot:
        X = np.column_stack([X[:, :3], *(np.eye(40)[X[:, k].argsort() % 40] for k in (4, 5, 6))])
    with spy(cache.RowCache, "fetch") as fetch:
        model = hingemix.SVC().fit(X, y > 0)
    assert fetch.called != is_one_hot
    assert hingemix.certify(model, X, y > 0).converged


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


@pytest.mark.parametrize("options", [{"C": 3}, {"C": 30, "loss": "squared_hinge"}])
def test_a_large_part_hands_back_the_residuals_of_the_whole_problem(options):
    X, y = noisy_rows(3000, 6)
    y, take_over, errors = y + 2 * X[:, 0] > 0, problem.DualProblem.take_over, []

    def checked(self, variables, part, view):
        n_moved = take_over(self, variables, part, view)
        if len(self) == len(y):
            outputs = rbf_kernel(X[view.rows], gamma=0.3) @ self.beta
            errors.append(np.abs(outputs - self.outputs()).max())
        return n_moved

    with mock.patch.object(problem.DualProblem, "take_over", checked):
        model = hingemix.SVC(gamma=0.3, tol=1e-6, cache_size=SMALL_CACHE, **options).fit(X, y)
    assert max(errors) < 1e-9
    assert hingemix.certify(model, X, y).converged


@pytest.mark.parametrize("machine", ["SVC", "SVR"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_working_set_copied_from_the_cache_equals_a_computed_one(machine, form, monkeypatch):
    X, y = noisy_rows(1400, 200)
    X, y = form(X * (np.abs(X) > 1.3)), y if machine == "SVR" else y > 0
    model, fits = getattr(hingemix, machine)(cache_size=4), []
    for cost in (0, np.inf):
        monkeypatch.setattr(views, "_COPYING_COST", cost)
        monkeypatch.setattr(views, "_TRANSPOSING_COST", cost)
        with spy(cache.RowCache, "slots_of") as slots_of:
            fits.append(model.fit(X, y).dual_coef_)
        assert slots_of.called == (cost == 0)
    assert_array_equal(*(one.toarray() if sparse.issparse(one) else one for one in fits))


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
