"""Random problems with real tables' scales, against an oracle that takes differences directly.

A fit may decline to say "converged". What it says must be true, and so must its predictions.
HINGEMIX_STRESS multiplies the number of cases.
"""

import os
import warnings
from unittest import mock

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import hingemix
from hingemix.svm._kernel import scheduler
from tests.svm.kernel.machines import MACHINES
from tests.svm.kernel.oracle import exact_decisions, exact_gap

N_CASES = 40 * int(os.environ.get("HINGEMIX_STRESS", "1"))


def random_table(random, n_rows):
    """Features as they are stored, and a signal that depends on them."""
    X = random.normal(size=(n_rows, random.choice([1, 2, 4, 9])))
    signal = X[:, 0] + X[:, -1] ** 2 / 2 + random.choice([0, 0.3, 1]) * random.normal(size=n_rows)
    if random.random() < 0.3:  # mixed units
        X *= 10 ** random.uniform(-4, 5, X.shape[1])
    if random.random() < 0.3:  # an offset
        X[:, -1] += 10 ** random.uniform(2, 12)
    if random.random() < 0.3:  # groups that are far apart
        X = np.c_[
            X, 10 ** random.uniform(2, 12) * random.integers(random.choice([2, 4]), size=n_rows)
        ]
    if random.random() < 0.25:  # categories, which make the matrix sparse
        count = random.choice([12, 70])
        X = np.c_[X, np.eye(count)[random.integers(count, size=n_rows)]]
    if random.random() < 0.3:  # duplicates, perhaps with another target
        X[random.integers(n_rows, size=n_rows // 3)] = X[random.integers(n_rows, size=n_rows // 3)]
    X = X.astype(random.choice([np.float64, np.float64, np.float32]))
    return (sparse.csr_array(X) if random.random() < 0.35 else X), signal


def random_case(machine, seed):
    random = np.random.default_rng([MACHINES.index(machine), seed])
    n_rows = random.choice([12, 40, 90])
    X, y = random_table(random, n_rows)
    weights = np.ones(n_rows)
    if random.random() < 0.3:
        weights = 10 ** random.uniform(-1, 1, n_rows) * 10.0 ** random.choice([0, 0, -6, 4])
        weights[random.integers(n_rows)] *= random.choice([0, 1e-12, 1e8])
    options = {
        "kernel": random.choice(["rbf", "rbf", "rbf", "rbf", "linear", "poly"]).item(),
        "gamma": "scale" if random.random() < 0.4 else 10 ** random.uniform(-2, 0.5),
        "tol": random.choice([1e-3, 1e-3, 1e-3, 1e-7]).item(),
        # Hopeless problems would otherwise take most of the time.
        "max_iter": 20_000,
    }
    if machine in ("SVC", "SVR", "NuSVR"):
        options["C"] = 10 ** random.uniform(-2, random.choice([2, 2, 8]))
    if machine not in ("SVC", "SVR"):
        options["nu"] = random.uniform(0.02, 0.8)
    if machine.endswith("SVC"):
        shares = [[0.5], [0.3, 0.7], [0.95]][random.integers(3)]  # the last is a rare class
        y = np.digitize(y, np.quantile(y, shares))
        options["class_weight"] = "balanced" if random.random() < 0.3 else None
        options["decision_function_shape"] = "ovo"
    if machine == "SVC":
        options["loss"] = random.choice(["hinge", "squared_hinge"]).item()
    if machine.endswith("SVR") and random.random() < 0.3:
        y = y * 10 ** random.uniform(-3, 4) + 10 ** random.uniform(0, 12)
    model = getattr(hingemix, machine)(**options)
    # Half of the cases go the way of large problems, which starts in float32.
    limits = scheduler._SMALL_RANGE if random.random() < 0.5 else (0, 0)
    return model, X, None if machine == "OneClassSVM" else y, weights, limits


def check_case(machine, seed):
    """Returns whether the fit converged, or None if the input was refused."""
    model, X, y, weights, limits = random_case(machine, seed)
    with (
        mock.patch.object(scheduler, "_SMALL_RANGE", limits),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            model.fit(X, y, weights)
        except ValueError as error:
            if not any(cause in str(error) for cause in ("infeasible", "one class", "overflow")):
                raise
            return None
    claimed = model.certificate_
    assert bool(caught) != claimed.converged
    if claimed.converged:
        gap, again = exact_gap(model, X, y, weights), hingemix.certify(model, X, y, weights)
        # The oracle's own rounding, and multipliers that add up to zero only to rounding.
        assert gap <= claimed.gap + 1e-6
        assert again.converged, again
        assert again.gap == pytest.approx(max(gap, 0), abs=1e-4)
    if model.kernel == "rbf":
        expected, sizes = exact_decisions(model, X)
        slack = 1e-9 * np.abs(model.dual_coef_).sum() + 1e-10 * sizes
        for form in (X, X[:2], X.toarray() if sparse.issparse(X) else sparse.csr_array(X)):
            with mock.patch("hingemix.svm._kernel.model._MOST_DIRECT_WORK", 0):
                found = getattr(model, "decision_function", model.predict)(form).reshape(
                    form.shape[0], -1
                )
            assert (np.abs(found - expected[: len(found)]) <= slack[: len(found)]).all()
    if machine == "OneClassSVM" and claimed.converged:
        assert weights[model.predict(X) < 0].sum() <= model.nu * weights.sum() * (1 + 1e-9)
    return claimed.converged


@pytest.mark.parametrize("machine", MACHINES)
def test_what_a_fit_says_is_true(machine):
    outcomes = []
    for seed in range(N_CASES):
        try:
            outcomes.append(check_case(machine, seed))
        except AssertionError as error:
            error.add_note(f"The case is check_case({machine!r}, {seed}).")
            raise
    # Saying "not converged" every time would be true too.
    assert outcomes.count(True) > outcomes.count(False)


@pytest.mark.parametrize("seed", [1074, 1224, 2112])
def test_decisions_too_large_to_resolve_tol_are_not_called_converged(seed):
    assert check_case("OneClassSVM", seed) is False


def test_many_tiny_steps_beside_a_bound_keep_the_sum_of_the_multipliers():
    assert check_case("NuSVC", 901) is not None


def test_a_tube_of_no_width_is_certified_though_its_multipliers_nearly_cancel():
    assert check_case("NuSVR", 2966)
