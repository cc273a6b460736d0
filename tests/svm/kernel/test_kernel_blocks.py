"""The native kernel blocks against plain NumPy, on every instruction set and on ragged edges."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from hingemix._compute.native import core
from hingemix._compute.threads import OutOfTimeError, Workers
from hingemix.svm._kernel import arithmetic, views
from hingemix.svm._kernel.arithmetic import Features, feature_source
from hingemix.svm._kernel.cache import Arena, RowCache
from hingemix.svm._kernel.kernels import Kernel
from hingemix.svm._kernel.views import KernelView, PackedColumns, whole_matrix
from tests.svm.kernel.machines import in_storage, plain_kernel
from tests.svm.kernel.oracle import exact_kernel

STORAGES = ["float64", "float32", "bytes", "over 255", "sparse", "sparse bytes"]


@pytest.fixture(autouse=True, scope="module")
def without_pairs():
    """So that a test meets the same loops on every CPU. ``in_pairs`` gives the others."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arithmetic, "adds_beside_products", lambda: False)
        yield


def in_pairs(X, gamma):
    features = Features(X, Workers(1), try_bytes=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arithmetic, "adds_beside_products", lambda: True)
        patch.setattr(arithmetic, "_PAIRS_WITH_AVX2", arithmetic._PAIRS_WITH_AVX512)
        return feature_source(Kernel("rbf", gamma), features, features)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid"])
@given(
    n_rows=st.integers(2, 150),
    n_features=st.sampled_from([1, 7, 16, 63, 64, 65, 130]),
    narrow=st.booleans(),
)
def test_blocks_equal_the_plain_kernel(level, name, storage, n_rows, n_features, narrow):
    random = np.random.default_rng([n_rows, n_features])
    X, plain = in_storage(random.normal(size=(n_rows, n_features)), storage)
    kernel = Kernel(name, 1 / max(1, (plain**2).sum(axis=1).max()), 0.5, 3)
    features = Features(X, Workers(1))
    source = feature_source(kernel, features, features)
    source = (narrow and source.in_float32()) or source
    rows, columns = (random.integers(n_rows, size=random.integers(1, n_rows)) for _ in range(2))
    expected = plain_kernel(plain[rows], plain[columns], name, gamma=kernel.gamma, coef0=0.5)
    tolerance = (2e-6 if narrow else 1e-13) * max(
        1, np.abs(expected).max(), plain.max() ** 2 * (name == "linear")
    )
    packed = PackedColumns(source, columns, Workers(1), len(rows))

    block = np.full((len(rows), len(columns) + 3), 7, source.dtype)
    slots = random.permutation(len(rows))
    packed.fill(rows, block, slots)
    np.testing.assert_allclose(block[slots, :-3], expected, rtol=0, atol=tolerance)
    assert (block[:, -3:] == 7).all()

    weights, sums = random.normal(size=(2, len(rows))), np.ones((2, len(columns)))
    packed.accumulate(rows, weights, sums)
    np.testing.assert_allclose(sums, 1 + weights @ expected, rtol=0, atol=tolerance * len(rows))


def float32_rbf(X, gamma, paired):
    features = Features(X, Workers(1), try_bytes=False)
    source = feature_source(Kernel("rbf", gamma), features, features)
    return replace(source, arithmetic="Paired" if paired else "Float", dtype=np.dtype(np.float32))


@given(
    seed=st.integers(0, 10**6),
    n_rows=st.integers(1, 200),
    n_features=st.sampled_from([1, 3, 18, 100]),
    reach=st.sampled_from([0.01, 1, 16, 300]),
    size=st.sampled_from([1e-300, 1e-40, 1, 1e250]),
    paired=st.booleans(),
)
def test_float32_rbf_sums_keep_to_their_bound(level, seed, n_rows, n_features, reach, size, paired):
    random = np.random.default_rng(seed)
    X, rows = 7 + random.normal(size=(n_rows, n_features)), random.permutation(n_rows)
    source = float32_rbf(X, gamma := reach / n_features, paired)
    weights = size * random.normal(size=n_rows) * 10.0 ** random.integers(-6, 1, n_rows)
    weights[random.random(n_rows) < 0.2] = 0
    sums = np.zeros((1, n_rows))
    PackedColumns(source, np.arange(n_rows), Workers(1), 0).accumulate(rows, weights[None], sums)
    expected = weights @ np.exp(-gamma * ((X[rows, None] - X) ** 2).sum(axis=2))
    roots = source.rounding[0]
    assert (np.abs(sums[0] - expected) <= roots * (np.abs(weights) @ roots[rows])).all()
    np.testing.assert_allclose(sums[0], expected, 0, 1e-6 * (1 + 9 * reach) * np.abs(weights).sum())


@pytest.mark.parametrize("paired", [False, True])
def test_in_float32_sums_a_far_row_meets_only_its_copy(level, paired):
    X = np.random.default_rng(0).normal(size=(100, 18))
    X[37] = X[90] = 300 + X[37]
    weights, sums = np.ones((1, 100)), np.zeros((1, 100))
    packed = PackedColumns(float32_rbf(X, 0.05, paired), np.arange(100), Workers(1), 0)
    packed.accumulate(np.arange(100), weights, sums)
    assert sums[0, 37] == sums[0, 90] == 2


@pytest.mark.parametrize("n_features", [5, 700])
def test_float32_sums_do_not_depend_on_how_the_work_is_cut(level, n_features, monkeypatch):
    random = np.random.default_rng(0)
    source = float32_rbf(random.normal(size=(500, n_features)), 1 / n_features, paired=False)
    rows, weights, sums = np.arange(500), random.normal(size=(1, 500)), np.zeros((3, 1, 500))
    monkeypatch.setattr(views, "_LEAST_WORK", 1)
    for out, n_jobs, height in zip(sums, (1, 2, 3), (1000, 53, 29), strict=True):
        monkeypatch.setattr(
            views, "_MOST_WORK", height * 500 * (source.cost + views.FINISHING_COST)
        )
        with Workers(n_jobs) as workers:
            PackedColumns(source, rows, workers, 500).accumulate(rows, weights, out)
    assert (sums == sums[0]).all()


@pytest.mark.parametrize("name", ["linear", "rbf"])
@given(
    seed=st.integers(0, 10**6),
    n_features=st.sampled_from([1, 5, 64, 65, 200]),
    density=st.sampled_from([0, 0.02, 0.1, 0.3]),
    narrow=st.booleans(),
)
def test_skipped_zeros_change_no_bit(level, name, seed, n_features, density, narrow):
    random = np.random.default_rng(seed)
    X = random.normal(size=(81, n_features))
    X[1:] *= random.random((80, n_features)) < density
    features, kernel = Features(X, Workers(1), try_bytes=False), Kernel(name, 1 / n_features)
    source = feature_source(kernel, features, features)
    source = (narrow and source.in_float32()) or source

    def block(rows):
        out = np.empty((len(rows), len(X)), source.dtype)
        source.pack(np.arange(len(X))).fill(rows, out, np.arange(len(rows)), 0)
        return out

    alone = block(rows := random.permutation(np.arange(1, 81)))
    expected = plain_kernel(X[rows], X, name, gamma=kernel.gamma)
    np.testing.assert_allclose(alone, expected, rtol=0, atol=1e-4 if narrow else 1e-12)
    # Row 0 has no zeros, so a tile that holds it skips nothing.
    beside_a_full_row = block(np.column_stack([rows, 0 * rows]).ravel())[::2]
    np.testing.assert_array_equal(alone, beside_a_full_row)


@pytest.mark.parametrize("narrow", [False, True])
def test_a_matrix_mirrored_from_its_half(level, narrow):
    X = np.random.default_rng(0).normal(size=(701, 300))
    kernel, features = Kernel("rbf", 1 / 300), Features(X, Workers(1))
    source = feature_source(kernel, features, features)
    source = (narrow and source.in_float32()) or source
    with Workers(2) as workers:
        matrix = whole_matrix(source, np.arange(701), workers, Arena.of_size(0))
    np.testing.assert_allclose(matrix[:, :701], plain_kernel(X, X, "rbf"), atol=2e-6)


@pytest.mark.parametrize("storage", ["float64", "float32", "over 255", "sparse"])
@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid"])
@given(seed=st.integers(0, 10**6))
def test_every_value_is_within_its_error_bound(level, name, storage, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(30, random.choice([2, 9, 150])))
    X, plain = in_storage(X, storage)
    if storage != "over 255":
        plain[:, 0] += (random.random(30) < 0.5) * 10 ** random.uniform(0, 12)
        X = sparse.csr_array(plain) if storage == "sparse" else plain.astype(storage)
        plain = X.astype(float) if storage == "float32" else plain
    kernel = Kernel(name, 10 ** random.uniform(-3, 1), 0.5, 3)
    expected = exact_kernel(plain, plain, name, kernel.gamma, 0.5, 3)
    features, rows = Features(X, Workers(1)), np.arange(30)
    source = feature_source(kernel, features, features)
    for each in filter(None, (source, source.in_float32(), source.reference)):
        block = np.empty((30, 30), each.dtype)
        each.pack(rows).fill(rows, block, rows, 0)
        assert (np.abs(block - expected) <= np.outer(*[each.rounding[0]] * 2)).all()
    assert name != "rbf" or source.rounding[0].max() ** 2 <= 1e-10


@given(
    seed=st.integers(0, 10**6),
    n_features=st.sampled_from([12, 13, 14, 95, 96, 97, 98, 200]),
    shape=st.sampled_from(["normal", "equal", "opposite", "far row", "wide feature"]),
)
def test_distances_in_pairs_of_features(level, seed, n_features, shape):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows := random.integers(20, 140), n_features))
    if shape in ("equal", "opposite"):
        X = X / 100 + X[:, :1] * (1 if shape == "equal" else -1) ** np.arange(n_features)
    X[3] *= 5 if shape == "far row" else 1
    X[:, 1] *= 5 if shape == "wide feature" else 1
    X[-1] = X[0]
    source, rows = in_pairs(X, 1 / n_features), np.arange(n_rows)
    assert source.arithmetic == "Paired"
    expected = exact_kernel(X, X, "rbf", 1 / n_features, 0, 3)
    for each, tolerance in ((source, 1e-13), (source.in_float32(), 3e-5)):
        block, shuffled = np.empty((2, n_rows, n_rows), each.dtype)
        each.pack(rows).fill(rows, block, rows, 0)
        errors = np.abs(block - expected)
        assert errors.max() < tolerance
        assert (errors <= np.outer(*[each.rounding[0]] * 2)).all()
        # A cache relies on the same bits for a pair of rows, wherever they meet.
        order = random.permutation(n_rows)
        each.pack(order).fill(order, shuffled, order, 0)
        np.testing.assert_array_equal(shuffled, block[:, order])
        np.testing.assert_array_equal(block, block.T)
        assert block[0, -1] == block[0, 0] == 1


def test_pairs_are_left_out_where_they_would_be_slower_or_less_exact():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 60))
    assert in_pairs(X[:, :5].copy(), 0.1).arithmetic == "Float"
    assert in_pairs(np.eye(60)[random.integers(60, size=200)], 0.1).arithmetic == "Float"
    ways = [(one.arithmetic, one.by_differences) for one in (in_pairs(X, g) for g in (1, 20, 1e3))]
    assert ways == [("Paired", False), ("Float", False), ("Float", True)]


@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid"])
@given(
    seed=st.integers(0, 10**6),
    n_features=st.sampled_from([256, 257, 263, 511, 512, 513, 1100]),
    dtype=st.sampled_from([np.float64, np.float32, np.uint8]),
)
def test_long_rows_without_packing(level, name, seed, n_features, dtype):
    random = np.random.default_rng(seed)
    X = random.uniform(0, 255, (n_rows := random.integers(2, 60), n_features)).astype(dtype)
    if dtype == np.float64 and name == "rbf":
        X[:, -1] += 1.7e9
    X[-1] = X[0]
    kernel, rows = Kernel(name, 1e-4 / n_features, 0.5, 3), np.arange(n_rows)
    features = Features(X, Workers(1), try_bytes=False)
    source = feature_source(kernel, features, features, may_be_direct=True)
    assert (source.arithmetic, source.in_float32()) == ("Direct", None)
    expected = exact_kernel(X, X, name, kernel.gamma, 0.5, 3)

    block = whole_matrix(source, rows, Workers(1), Arena.of_size(0))[:, :n_rows]
    np.testing.assert_allclose(block, expected, rtol=1e-13)
    assert (np.abs(block - expected) <= np.outer(*[source.rounding[0]] * 2)).all()
    order, shuffled = random.permutation(n_rows), np.empty((n_rows, n_rows))
    source.pack(order).fill(order, shuffled, order, 0)
    np.testing.assert_array_equal(shuffled, block.T[:, order])
    assert block[0, -1] == block[0, 0]

    weights, sums = random.random((2, n_rows)), np.ones((2, n_rows))
    source.pack(rows).accumulate(order, weights, sums, 0)
    np.testing.assert_allclose(sums, 1 + weights @ expected[order], rtol=1e-13)


def test_rows_are_packed_unless_they_are_long_few_and_stored_alike():
    def arithmetic_of(A, B):
        left, right = (Features(X, Workers(1), try_bytes=False) for X in (A, B))
        return feature_source(Kernel("rbf", 1e-3), left, right, may_be_direct=True).arithmetic

    X = np.random.default_rng(0).normal(size=(400, 300))
    assert arithmetic_of(X[:20], X) == arithmetic_of(X, X[:20]) == "Direct"
    assert arithmetic_of(X, X) == arithmetic_of(*[X[:20, :50].copy()] * 2) == "Float"
    assert arithmetic_of(X[:20], X.astype(np.float32)) == "Float"
    assert arithmetic_of(X, X[:40]) == "Direct"
    assert arithmetic_of(1.0 * (X > 2.5), X[:40]) == "Float"
    assert arithmetic_of(X[:20], sparse.csr_array(X)) == "Float"


@pytest.mark.parametrize("name", ["linear", "rbf"])
@given(seed=st.integers(0, 10**6), n_features=st.sampled_from([3, 9000]))
def test_sums_of_kernel_values_with_repeated_rows(name, seed, n_features):
    random = np.random.default_rng(seed)
    X, kernel = random.normal(size=(40, n_features)), Kernel(name, 1 / n_features)
    rows, columns = (random.integers(40, size=random.integers(1, 60)) for _ in range(2))
    features, weights = Features(X, Workers(1)), random.normal(size=len(rows))
    source = feature_source(kernel, features, features)
    sums = views.kernel_sums(source, rows, weights, columns, Workers(1))
    expected = weights @ plain_kernel(X[rows], X[columns], name, gamma=kernel.gamma)
    np.testing.assert_allclose(sums, expected, rtol=0, atol=1e-13 * n_features * len(rows))


def test_an_unknown_kernel_is_refused_and_not_taken_for_another():
    with pytest.raises(ValueError, match="not one of"):
        Kernel("laplacian")
    with pytest.raises(ValueError, match="does not know"):
        core().KernelFunction("laplacian", True, False, 1, 0, 1)


def test_the_largest_byte_products_are_exact(level):
    X = np.zeros((2, 32768), np.uint8)
    X[0] = 255
    features, block = Features(X, Workers(1)), np.empty((2, 2))
    for name, expected in [("linear", [[1, 0], [0, 0]]), ("rbf", [[0, 1], [1, 0]])]:
        source = feature_source(Kernel(name), features, features)
        assert source.arithmetic == "Byte"
        source.products().pack(np.arange(2)).fill(np.arange(2), block, np.arange(2), 0)
        assert (block == 32768 * 255**2 * np.array(expected)).all()


@pytest.mark.parametrize("density", [0.07, 0.5, 1])
@pytest.mark.parametrize(
    ("n_rows", "n_features"), [(1, 784), (7, 9), (600, 201), (70, 403), (37, 20_001)]
)
def test_byte_products_are_exact_wherever_the_zeros_lie(level, n_rows, n_features, density):
    random = np.random.default_rng(n_features)
    shape = (max(n_rows, 70), n_features)
    X = random.choice(np.uint8([1, 127, 128, 200, 255]), shape) * (random.random(shape) < density)
    # Whole rows are zero, and so are stretches of features in one panel of columns or in all.
    X[3], X[:64, : n_features // 3], X[:, n_features // 2 : n_features * 3 // 5] = 0, 0, 0
    X[-1] = 255
    rows, columns, plain = random.permutation(len(X))[:n_rows], np.arange(70), X.astype(float)
    products, norms = plain[rows] @ plain[columns].T, (plain**2).sum(axis=1)
    distances = norms[rows, None] + norms[columns] - 2 * products
    features, block = Features(X, Workers(1)), np.empty((n_rows, 70))
    for name, expected in [("linear", products), ("rbf", distances)]:
        source = feature_source(Kernel(name), features, features)
        assert source.arithmetic == "Byte"
        source.products().pack(columns).fill(rows, block, np.arange(n_rows), 0)
        np.testing.assert_array_equal(block, expected)


@given(n_slots=st.integers(0, 120), seed=st.integers(0, 100))
def test_a_cache_of_any_size_gives_the_right_rows(n_slots, seed):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(100, 100))
    cache = RowCache(100, matrix.dtype, Arena.of_size(n_slots * 832), 0)

    def fill(rows, out, slots):
        out[slots, :100] = matrix[rows]

    def run_out_of_time(rows, out, slots):
        out[slots] = np.nan
        raise OutOfTimeError

    for _ in range(8):
        with suppress(OutOfTimeError):
            list(cache.fetch(random.permutation(100)[:9], run_out_of_time))
        cache.evict_first(random.permutation(100)[:20])
        rows = random.permutation(100)[: random.integers(0, 101)]
        found = [cache.values[slots, :100] for _, slots in cache.fetch(rows, fill)]
        assert (np.concatenate(found) == matrix[rows]).all()


@pytest.mark.parametrize("storage", [*STORAGES, "in pairs"])
@given(seed=st.integers(0, 10**6), narrow=st.booleans(), copies=st.sampled_from([1, 2]))
def test_a_working_sets_matrix_does_not_depend_on_the_cache(level, storage, seed, narrow, copies):
    random = np.random.default_rng(seed)
    X = random.normal(size=(150, 140)) * (random.random((150, 140)) < np.linspace(0, 1, 140))
    if storage == "in pairs":
        source = in_pairs(random.normal(size=X.shape), 0.01)
    else:
        X, plain = in_storage(X, storage)
        features = Features(X, Workers(1))
        source = feature_source(Kernel("rbf", 1 / (plain**2).sum(axis=1).max()), features, features)
    # At this cost, copying is always chosen.
    source = replace((narrow and source.in_float32()) or source, cost=1e6)
    members = random.permutation(150 * copies)[: random.integers(40, 150)]
    slots = np.flatnonzero(random.random(len(members)) < 0.4)
    expected = np.empty((len(members), len(members)), source.dtype)
    source.pack(members % 150).fill(members % 150, expected, np.arange(len(members)), 0)
    assert (expected == expected.T).all()

    with Workers(2) as workers:
        view = KernelView(source, np.arange(150), workers, Arena.of_size(1 << 20), copies)
        cached = random.permutation(150)[: random.integers(20, 100)]
        view.add_products(cached, np.ones(len(cached)), np.zeros(150 * copies))
        gram = expected.copy()
        gram[slots] = gram[:, slots] = np.nan
        view.fill_rows_and_columns(members, slots, gram)
    np.testing.assert_array_equal(gram, expected)


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("size", [1345, 2101])
def test_a_large_matrix_equals_its_rows_in_every_bit(level, size, narrow):
    features = Features(np.random.default_rng(size).normal(size=(size, 60)), Workers(1))
    source, rows = feature_source(Kernel("rbf", 0.02), features, features), np.arange(size)
    source = (narrow and source.in_float32()) or source
    expected = np.empty((size, size), source.dtype)
    source.pack(rows).fill(rows, expected, rows, 0)
    with Workers(2) as workers:
        matrix = whole_matrix(source, rows, workers, Arena.of_size(0))
    assert (matrix[:, :size] == expected).all()
    assert not matrix[:, size:].any()
