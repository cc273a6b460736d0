import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from hingemix import train
from hingemix.svm._pegasos.solver import random_visits
from tests.svm.pegasos.literal import assert_close, drawn_rows, last_iterate, make_data


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@given(
    n_rows=st.integers(2, 40),
    n_features=st.integers(1, 260),
    n_steps=st.integers(1, 300),
    exponent=st.integers(-4, 4),
    seed=st.integers(0, 2**32 - 1),
)
def test_follows_the_literal_loop(
    level, storage, dtype, n_rows, n_features, n_steps, exponent, seed
):
    X, y = make_data(n_rows, n_features, dtype=dtype, seed=seed, density=0.7)
    rng, y, lamda = np.random.default_rng(seed), 2 * y - 1, np.pi * 10.0**exponent
    theta0, indices = rng.normal(size=n_features), rng.integers(n_rows, size=n_steps)
    theta = train(theta0, storage(X), y, n_steps, lamda, indices=indices)
    expected = last_iterate(theta0, X, y, lamda, indices)
    # Whole-number rows can cancel exactly, where the literal loop leaves rounding.
    np.testing.assert_allclose(theta, expected, rtol=1e-9, atol=1e-12 * max(1, X.max()) / lamda)


def test_pixels_over_255_follow_the_literal_loop(level):
    X, y = make_data(50, 170, dtype=np.uint8)
    X, y, indices = X / 255, 2 * y - 1, drawn_rows(0, 50, 3000)
    theta = train(np.zeros(170), X, y, 3000, 0.0123, random_state=0)
    assert_close(theta, last_iterate(np.zeros(170), X, y, 0.0123, indices))


def test_two_steps_by_hand():
    theta = train([0, 0], [[2, 0], [0, 1]], [1, -1], 2, 0.5, indices=[0, 1])
    assert theta.tolist() == [2, -1]


def test_theta0_decides_only_the_first_test():
    X, y = np.array([[2.0], [-1.0]]), [1, -1]
    assert train([0.5], X, y, 1, 1, indices=[0]).tolist() == [0]
    assert train([0.4], X, y, 1, 1, indices=[0]).tolist() == [2]
    assert train([-1e9], X, y, 1, 1, indices=[0]).tolist() == [2]


def test_theta_has_the_shape_of_theta0_which_is_left_alone():
    X, y = make_data(10, 3)
    theta0, y = np.ones((3, 1)), (2 * y - 1)[:, None]
    assert train(theta0, X, y, 1e2, 1).shape == (3, 1)
    unchanged = train(theta0, X, y, 0, 1)
    assert (unchanged == 1).all() and (theta0 == 1).all()
    assert not np.shares_memory(unchanged, theta0)


def test_seeds_repeat_and_the_global_state_is_untouched():
    X, y = make_data(30, 4)
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    states = [0, 0, 1, None, None, np.random.default_rng(0)]
    thetas = [train(np.zeros(4), X, 2 * y - 1, 500, 0.1, random_state=state) for state in states]
    assert (thetas[0] == thetas[1]).all()
    assert len({theta.tobytes() for theta in thetas}) == 5
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


@pytest.mark.parametrize("start", [0, 2**32 - 50_000])
def test_consecutive_draws_are_uniform_and_independent(level, start):
    rows = random_visits(1, 7)(start, start + 100_000)
    assert stats.chisquare(np.bincount(7 * rows[::2] + rows[1::2], minlength=49)).pvalue > 0.001


GOOD = {"theta0": [0, 0], "Xtrain": [[1, 2], [3, 4]], "ytrain": [1, -1], "tot_iters": 2, "lamda": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Xtrain": [[1, np.nan], [3, 4]]}, "Xtrain contains NaN"),
        ({"Xtrain": [[1, np.inf], [3, 4]]}, "Xtrain contains infinity"),
        ({"Xtrain": [[1e200, 0], [-1e200, 4]]}, r"1e\+200 in X"),
        ({"theta0": [0, np.nan]}, "theta0 contains NaN"),
        ({"theta0": [0, 0, 0]}, "theta0 has shape .* 2 columns"),
        ({"ytrain": [1, -1, 1]}, "ytrain has shape .* 2 rows"),
        ({"ytrain": [1, 0]}, r"-1 and \+1, but it holds 0"),
        ({"ytrain": np.array([1, 255], np.uint8)}, "holds 255"),
        ({"ytrain": [1, np.nan]}, "holds nan"),
        ({"ytrain": ["a", "b"]}, "holds 'a'"),
        ({"ytrain": [1, 1]}, "one class"),
        *[({"lamda": bad}, "lamda must be") for bad in (0, -1, np.nan, np.inf, "1", None)],
        ({"lamda": 1e-320}, "overflows"),
        *[({"tot_iters": bad}, "tot_iters must") for bad in (-1, 1.5, np.nan, 10**400, None)],
        ({"indices": [0]}, "indices has shape"),
        ({"indices": [0, 2]}, "rows of Xtrain are 0 to 1"),
        ({"indices": [-1, 0]}, "rows of Xtrain are 0 to 1"),
        ({"indices": [0.0, 1.0]}, "must be integers"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        train(**GOOD | change)
