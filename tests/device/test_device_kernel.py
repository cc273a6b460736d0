"""The kernel machines on a device: the native path's models, with true certificates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import hingemix
from hingemix import SVC, BaggingClassifier, certify
from hingemix._compute.threads import Workers
from hingemix.svm._kernel.arithmetic import Features
from hingemix.svm._kernel.kernels import Kernel
from hingemix.svm._kernel.problem import DualProblem
from tests.svm.kernel.machines import MACHINES, decide, in_storage, make_problem, plain_kernel

# Too many rows for the whole matrix, and enough features for the cache.
LARGE = {"n_rows": 1400, "n_features": 50, "n_classes": 2}


def assert_certified(model, X, y, weights=None):
    claimed, found = model.certificate_, certify(model, X, y, weights)
    assert claimed.converged
    assert found.kkt_violation <= model.tol
    assert found.gap <= model.max_gap
    assert found.dual == pytest.approx(claimed.dual, rel=1e-5)


def assert_agrees_with_native(model, X, y, weights=None, closeness=5e-3):
    native = clone(model).set_params(device=None).fit(X, y, weights)
    assert_certified(model.fit(X, y, weights), X, y, weights)
    expected = decide(native, X[:200])
    np.testing.assert_allclose(decide(model, X[:200]), expected, atol=closeness * np.ptp(expected))


@settings(max_examples=20)
@given(
    name=st.sampled_from(["linear", "poly", "rbf", "sigmoid"]),
    storage=st.sampled_from(["float64", "float32", "bytes", "over 255", "sparse", "sparse bytes"]),
    shape=st.tuples(st.integers(3, 70), st.integers(1, 20)),
    block_values=st.sampled_from([200, 1 << 20]),
    narrow=st.booleans(),
)
def test_blocks_equal_a_plain_kernel(device, name, storage, shape, block_values, narrow):
    from hingemix._compute.torch_device import Device
    from hingemix.svm._kernel.torch_source import device_source

    random = np.random.default_rng(0)
    X, plain = in_storage(random.normal(size=shape), storage)
    parameters = {"gamma": 1 / (1 + (plain**2).sum(axis=1).mean()), "coef0": 0.5, "degree": 3}
    kernel, features, place = Kernel(name, **parameters), Features(X, Workers(1)), Device(device)
    place._block_values = block_values
    source = device_source(kernel, features, place)
    source = (narrow and source.in_float32()) or source
    rows, columns = random.permutation(shape[0])[1:], random.permutation(shape[0])[2:]
    expected = plain_kernel(plain[rows], plain[columns], name, **parameters)
    error = (1 + np.abs(expected).max()) * (1e-5 if narrow else 1e-13)

    out, slots = np.zeros((len(rows), 1 + len(columns)), source.dtype), np.arange(len(rows))[::-1]
    source.pack(columns).fill(rows, out, slots, 1)
    np.testing.assert_allclose(out[slots], np.insert(expected, 0, 0, axis=1), atol=error, rtol=0)
    weights, sums = random.normal(size=(2, len(rows))), np.ones((2, 1 + len(columns)))
    source.pack(columns).accumulate(rows, weights, sums, 1)
    np.testing.assert_allclose(sums[:, 1:], 1 + weights @ expected, atol=error * len(rows), rtol=0)


@pytest.mark.parametrize("machine", MACHINES)
def test_each_machine_agrees_with_the_native_path(device, machine):
    X, y = make_problem(machine, **LARGE)
    weights = np.random.default_rng(0).integers(0, 20, len(X)).clip(max=2)
    assert_agrees_with_native(getattr(hingemix, machine)(device=device), X, y, weights)


@pytest.mark.parametrize(
    ("storage", "parameters"),
    [
        ("float32", {"kernel": "linear", "C": 0.01, "loss": "squared_hinge"}),
        ("over 255", {"kernel": "poly", "degree": 2, "coef0": 1}),
        ("sparse", {"cache_size": 0.5}),
        ("bytes", {"cache_size": 2, "shrinking": False}),
    ],
)
def test_kernels_storages_and_small_caches(device, storage, parameters):
    X, y = make_problem("SVC", **LARGE)
    assert_agrees_with_native(SVC(device=device, **parameters), in_storage(X, storage)[0], y)


def test_a_tight_tolerance_holds_far_from_the_origin(device):
    X, y = make_problem("SVC", 1400, n_classes=2)
    X.flags.writeable = False
    assert_agrees_with_native(SVC(tol=1e-9, device=device), X + 1e4, y, closeness=1e-7)


def test_float32_gives_way_where_it_does_not_hold(card):
    X, y = make_problem("SVC", **LARGE)
    # Far from the centre, float32 loses the distances within a group.
    X[::3] += 300
    assert_certified(SVC(gamma=0.02, device="cuda").fit(X, y), X, y)
    kinds = [str(dtype) for dtype, left, right in card.products if left[-1] == 50]
    assert "torch.float32" not in kinds
    X[::3] -= 300
    assert_certified(SVC(C=1e5, gamma=1e-4, tol=1e-5, device="cuda").fit(X, y), X, y)
    kinds = [str(dtype) for dtype, left, right in card.products if left[-1] == 50]
    assert (kinds[0], kinds[-1]) == ("torch.float32", "torch.float64")


def test_probabilities_and_a_warm_start(device):
    X, y = make_problem("SVC", 600)
    model = SVC(probability=True, random_state=0, warm_start=True, device=device)
    native = clone(model).set_params(device=None).fit(X, y)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X), native.predict_proba(X), atol=5e-3)
    assert model.fit(X, y).n_iter_.sum() < native.n_iter_.sum() / 5


def test_threads_do_not_change_the_model(device):
    X, y = make_problem("SVC", 2100, 50)
    one, four = (SVC(cache_size=8, n_jobs=n, device=device).fit(X, y) for n in (1, 4))
    np.testing.assert_array_equal(one.dual_coef_, four.dual_coef_)


@pytest.mark.parametrize(
    ("cache_size", "max_features"), [(200, 1.0), (4, 1.0), (200, 0.5)], ids=str
)
def test_bagged_members(device, cache_size, max_features):
    X, y = make_problem("SVC", **LARGE)
    scores = [
        BaggingClassifier(
            SVC(cache_size=cache_size, device=name), 2, max_features=max_features, random_state=0
        )
        .fit(X, y)
        .decision_function(X[:200])
        for name in (device, None)
    ]
    np.testing.assert_allclose(*scores, atol=1e-2)


def test_the_data_travel_once_and_a_round_waits_twice(card, monkeypatch):
    rounds, move = [], DualProblem.move
    monkeypatch.setattr(DualProblem, "move", lambda *a, **k: rounds.append(1) or move(*a, **k))
    X, y = make_problem("SVC", 1400, 400, n_classes=2)
    SVC(device="cuda").fit(X, y)
    assert X.nbytes < card.bytes_sent < 1.1 * X.nbytes
    # One more wait follows the data, and one the check of float32.
    assert len(rounds) < card.waits <= 2 * len(rounds) + 2
    assert card.used == 0


def test_the_cache_spares_products(card):
    X, y = make_problem("SVC", **LARGE)
    SVC(C=10, device="cuda").fit(X, y)
    whole_rows = [left[0] for _, left, right in card.products if right == (50, len(X))]
    assert 0 < sum(whole_rows) <= len(X)


def test_a_small_card_bounds_blocks_and_cache(card):
    card.free_bytes = card.capacity = 6 << 20
    X, y = make_problem("SVC", **LARGE)
    assert_certified(SVC(cache_size=8000, device="cuda").fit(X, y), X, y)
    assert card.peak > 1 << 20
