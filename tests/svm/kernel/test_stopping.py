"""The dual solver goes on while it makes progress, and stops soon when it makes none."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from hingemix import SVC, certify
from hingemix.svm._kernel import solver
from hingemix.svm._kernel.newton import Newton
from hingemix.svm._kernel.problem import DualProblem, Optimality, table_at_zero
from hingemix.svm._kernel.stopping import Budget, StallDetector, Stop


def point(violation, primal, dual):
    return Optimality(violation, primal, dual, beta_sum=100.0, beta_squared=100.0, levels=[0, 0])


@pytest.mark.parametrize(
    ("fall", "share_left", "stalls"), [(1e-5, 1, True), (1e-14, 1, False), (1e-5, 0.95, False)]
)
def test_an_objective_that_keeps_falling_is_a_stall_unless_the_violation_falls_too(
    fall, share_left, stalls
):
    detector = StallDetector(1000)
    rounds = [point(share_left**turn, 2, 1 - fall * (turn % 2)) for turn in range(100)]
    verdicts = [detector.has_stalled(found, 2000) for found in rounds]
    assert not any(verdicts[:20])
    assert any(verdicts) == stalls


def test_an_objective_near_zero_gets_more_work_once_its_gap_begins_to_close():
    budget, size = Budget(), 10**6

    def limit_after(steps, found):
        budget.spend(steps)
        budget.limit_work_near_zero(found, 1e-3, size)
        return budget.limit()

    is_open, is_closing = point(1e-4, 1e-3, -1e-3), point(1e-6, -0.8e-3, -1e-3)
    assert limit_after(10, is_open) is None
    assert limit_after(140, is_closing) is None
    assert limit_after(450, is_closing) is None
    assert limit_after(200, is_closing) is Stop.NEAR_ZERO


@pytest.mark.parametrize("most_free", [0, 2000])
def test_newtons_method_counts_as_work_only_if_it_can_run(most_free, monkeypatch):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1500, 5)), random.integers(0, 2, 1500)
    monkeypatch.setattr(solver, "MOST_FREE_VARIABLES", most_free)
    with (
        mock.patch.object(Budget, "spend", autospec=True, side_effect=Budget.spend) as spend,
        pytest.warns(ConvergenceWarning, match="max_iter"),
    ):
        SVC(kernel="linear", C=1e6, max_iter=80_000).fit(X, y)
    budget = spend.call_args.args[0]
    assert (budget.work > budget.steps) == (most_free > 0)


@given(seed=st.integers(0, 10**6), rank=st.integers(1, 40), split=st.sampled_from([0, 1, 230, 500]))
def test_samples_thin_out_the_free_variables_of_a_low_rank(seed, rank, split):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(500, rank)), random.choice([-1.0, 1.0], 500)
    K, everyone = X @ X.T, np.arange(500)
    problem = DualProblem(table_at_zero(y, -1e3, 1e3), split)
    part = solver._StoredPart(problem, everyone, K)
    free = Newton(part.problem, K, part.slots, part.move).thin_out()
    beta = part.problem.beta
    assert len(free) == np.count_nonzero(np.abs(beta) < 1e3) <= 288
    assert np.abs(beta).max() == 1e3
    assert_allclose([beta[:split].sum(), beta[split:].sum()], 0, atol=1e-6)
    assert_allclose(part.problem.residual, y - K @ beta, atol=1e-6)
    assert y @ beta - beta @ K @ beta / 2 > 0


def test_a_kernel_of_low_rank_needs_no_large_factorisation():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 5))
    y = X[:, 0] + random.normal(size=1500) > 0
    with mock.patch.object(Newton, "improve", autospec=True, side_effect=Newton.improve) as improve:
        assert SVC(kernel="linear", C=1e6).fit(X, y).certificate_.converged
    sizes = [len(call.args[1]) for call in improve.call_args_list]
    assert sizes.count(192) >= 2
    assert max(sizes) <= 288


@pytest.mark.parametrize(("n_rows", "n_features", "C"), [(1200, 5, 1e8), (2200, 140, 1e3)])
def test_a_linear_kernel_with_a_huge_cost_converges(n_rows, n_features, C):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_features))
    y = X[:, 0] + random.normal(size=n_rows) > 0
    model = SVC(kernel="linear", C=C).fit(X, y)
    assert model.certificate_.converged
    assert certify(model, X, y).converged


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="needs extended precision")
@pytest.mark.parametrize("form", ["float64", "float32", "callable"])
def test_given_kernel_values_reach_a_tol_under_the_bound_of_float64_sums(form):
    random = np.random.default_rng(0)
    # Products of small whole numbers are exact in every form.
    X = random.integers(-4, 5, (500, 5)).astype(float)
    y, K = X[:, 0] + 3 * random.normal(size=500) > 0, X @ X.T
    model = SVC(C=1e3, tol=1e-8, kernel="precomputed")
    if form == "callable":
        model.set_params(kernel=lambda A, B: A @ B.T).fit(X, y)
    else:
        model.fit(K.astype(form), y)
    assert model.certificate_.converged
    beta = np.zeros(500, np.longdouble)
    beta[model.support_] = model.dual_coef_[0]
    residuals = np.where(y, 1, -1) - K @ beta
    may_rise, may_fall = beta < 1e3 * y, beta > -1e3 * ~y
    assert residuals[may_rise].max() - residuals[may_fall].min() <= model.certificate_.kkt_violation
