import numpy as np
import pytest
from scipy import sparse

from hingemix._compute.native import core
from hingemix._compute.quantise import as_bytes
from hingemix._compute.rows import linear_scores, squared_norms
from hingemix._compute.threads import Workers
from hingemix._validation import check_matrix


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_products_match_numpy_at_every_ragged_width(level, dtype, storage):
    rng = np.random.default_rng(0)
    for width in range(1, 75):
        X = (rng.uniform(0, 255, (7, width)) * (rng.random((7, width)) < 0.7)).astype(dtype)
        weights, wide = rng.normal(size=(3, width)), X.astype(float)
        scores = linear_scores(storage(X), weights, Workers(1))
        np.testing.assert_allclose(scores, wide @ weights.T, atol=1e-9)
        np.testing.assert_allclose(squared_norms(storage(X), Workers(1)), (wide**2).sum(axis=1))


@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 85), (np.float64, 706)])
@pytest.mark.parametrize("factor", [1, 0.3, np.log(2)])
def test_exp_keeps_its_error_bound(level, dtype, limit, factor):
    x = np.concatenate([np.linspace(-end, end, 1 << 15) for end in (1, limit)]).astype(dtype)
    result, exponents = x.copy(), np.longdouble(factor) * x
    core().exp_in_place(result, factor)
    # Two roundings of the exponent, and one of the constant in float64.
    bounds = (2 + 1.5 * np.abs(exponents)) * np.finfo(dtype).eps
    assert (np.abs(result / np.exp(exponents) - 1) <= bounds).all()
    vanishing = np.repeat([-np.inf, -1e30, -800, -limit - 2], 16).astype(dtype)
    core().exp_in_place(vanishing, 1)
    assert not vanishing.any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("divisor", [1, 255, 16, 7, 0.01])
def test_bytes_times_a_constant_are_recovered(level, dtype, divisor):
    pixels = np.random.default_rng(0).integers(0, 256, (301, 13))
    found, scale = as_bytes((pixels / divisor).astype(dtype), Workers(1))
    np.testing.assert_array_equal(found, pixels)
    assert scale == pytest.approx(1 / divisor)


@pytest.mark.parametrize("intruder", [0.5, -1, 256, 3 + 1e-12, 1e300, 1e-300])
@pytest.mark.parametrize("position", [1, 20_000, -1])
def test_one_other_value_rules_bytes_out(level, intruder, position):
    X = np.random.default_rng(0).integers(0, 256, (3001, 13)).astype(float)
    X.reshape(-1)[position] = intruder
    assert as_bytes(X, Workers(1)) is None


def test_repeated_sparse_entries_add_without_overflow_or_touching_the_input():
    X = sparse.csr_matrix((np.uint8([200, 5, 100]), [1, 0, 1], [0, 3]), shape=(1, 2))
    assert check_matrix(X).toarray().tolist() == [[5, 300]]
    assert X.indices.tolist() == [1, 0, 1]


def test_a_sparse_index_out_of_range_is_refused():
    X = sparse.csr_matrix(np.eye(2))
    X.indices[1] = 9
    with pytest.raises(ValueError, match=r"indices|index"):
        check_matrix(X)
