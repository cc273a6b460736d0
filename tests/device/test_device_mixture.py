"""Mixtures on a device follow the native path's iterates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from hingemix import GaussianMixture, GaussianMixtureSearch

pytestmark = pytest.mark.filterwarnings("ignore:EM did not converge")
FAMILIES = ["full", "tied", "diag", "spherical", "EEI", "VEV", "EVE"]


def blobs(n_rows=700, d=3, dtype=np.float64, spread=2):
    random = np.random.default_rng(0)
    labels = random.integers(3, size=n_rows)
    centres, mixing = spread * random.normal(size=(3, d)), np.eye(d) + random.random((d, d)) / d
    X = centres[labels] + random.normal(size=(n_rows, d)) @ mixing
    return (8 * X + 128 if dtype == np.uint8 else X).astype(dtype), labels


def few_steps(device, family="full"):
    return GaussianMixture(
        3, covariance_type=family, tol=0, max_iter=4, random_state=0, device=device
    )


def assert_same(ours, native):
    closeness = 2e-4 if native.means_.dtype == np.float32 else 1e-9
    assert ours.means_.dtype == native.means_.dtype
    for name in ("weights_", "means_", "covariances_", "lower_bounds_"):
        expected = getattr(native, name)
        assert np.isfinite(expected).all()
        error = closeness * np.abs(expected).max()
        np.testing.assert_allclose(getattr(ours, name), expected, atol=error, rtol=0, err_msg=name)


def assert_agrees_with_native(model, X, **extras):
    native = clone(model).set_params(device=None).fit(X, **extras)
    assert_same(model.fit(X, **extras), native)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_follows_the_native_iterates(device, family, dtype):
    assert_agrees_with_native(few_steps(device, family), blobs(dtype=dtype)[0])


@settings(max_examples=15)
@given(
    family=st.sampled_from(FAMILIES[:3]),
    dtype=st.sampled_from([np.uint8, np.float32, np.float64]),
    n_rows=st.sampled_from([200, 512, 513, 1500]),
    d=st.integers(1, 9),
    layout=st.sampled_from([np.asarray, np.asfortranarray, np.flipud]),
    unit=st.sampled_from([None, 1.0, 1e60]),
    has_labels=st.booleans(),
)
def test_shapes_layouts_weights_and_labels(
    device, family, dtype, n_rows, d, layout, unit, has_labels
):
    X, labels = blobs(n_rows, d, dtype)
    X, place = layout(X), np.arange(n_rows)
    X.flags.writeable = False
    assert_agrees_with_native(
        few_steps(device, family),
        X,
        sample_weight=unit and unit * (place % 4),
        known_labels=np.where(place % 5, -1, layout(labels)) if has_labels else None,
    )


@pytest.mark.parametrize("family", FAMILIES[:3])
def test_distant_clusters_keep_their_digits_in_float32(device, family):
    X = np.repeat([[9999.0, 1.0], [0.0, 5.0]], 300, axis=0).astype(np.float32)
    model = GaussianMixture(2, covariance_type=family, reg_covar=0.1, random_state=0, device=device)
    with pytest.warns(UserWarning, match="collapsed"):
        covariances = model.fit(X).covariances_
    expected = 0.1 if family == "diag" else np.broadcast_to(0.1 * np.eye(2), covariances.shape)
    np.testing.assert_allclose(covariances, expected, atol=1e-7)
    assert_agrees_with_native(few_steps(device, family), blobs(dtype=np.float32, spread=1000)[0])


def test_a_component_too_far_for_float32_is_empty_and_finite(device):
    X = blobs(dtype=np.float32)[0]
    model = few_steps(device).set_params(means_init=[X[0], X[1], [1e30, -1e30, 1e30]])
    model.set_params(weights_init=[0.4, 0.3, 0.3], precisions_init=[1e20 * np.eye(3)] * 3)
    with pytest.warns(UserWarning, match="collapsed"):
        model.fit(X)
    assert model.collapsed_[2]
    assert np.isfinite([*model.lower_bounds_, *model.covariances_.ravel()]).all()


def test_batches(device):
    ours, native = few_steps(device), few_steps(None)
    for batch in np.split(blobs(900)[0], 3):
        assert_same(ours.partial_fit(batch), native.partial_fit(batch))


def test_the_search(device):
    X = blobs(2500)[0]
    settings = {"criterion": "icl", "random_state": 0, "n_jobs": 2}
    ours, native = (
        GaussianMixtureSearch([2, 3], ["VVV", "EEE", "VII"], device=name, **settings).fit(X)
        for name in (device, None)
    )
    np.testing.assert_allclose(
        ours.results_["icl"], native.results_["icl"], rtol=1e-8, equal_nan=False
    )
    assert ours.best_estimator_.device == device


def test_the_search_uses_the_card(card):
    X = blobs(2500)[0]
    GaussianMixtureSearch(2, "VVV", random_state=0, device="cuda").fit(X)
    assert card.bytes_sent > X.nbytes


def test_the_rows_travel_once_and_a_pass_waits_once(card):
    X = blobs(20_000, 16)[0]
    few_steps("cuda").fit(X)
    assert X.nbytes < card.bytes_sent < 1.2 * X.nbytes
    assert card.waits == 4
    assert card.bytes_fetched < 30_000
    assert card.used == 0


@pytest.mark.parametrize("family", FAMILIES[:3])
def test_rows_that_outgrow_the_card_pass_through_it(card, family):
    X, labels = blobs(20_000, 8)
    card.free_bytes = card.capacity = X.nbytes * 3 // 4
    place = np.arange(len(X))
    extras = {"sample_weight": place % 3, "known_labels": np.where(place % 50, -1, labels)}
    assert_agrees_with_native(few_steps("cuda", family).set_params(max_iter=2), X, **extras)
    assert card.bytes_sent > 2 * X.nbytes
