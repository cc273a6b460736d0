"""A seed gives the numbers that it gives in scikit-learn."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hingemix._random import random_generator


@given(seed=st.integers(0, 2**32 - 1), kind=st.sampled_from([int, np.int64, np.uint32]))
def test_a_seed_gives_the_stream_of_random_state(seed, kind):
    ours, theirs = random_generator(kind(seed)), np.random.RandomState(seed)
    np.testing.assert_array_equal(ours.normal(size=701), theirs.normal(size=701))
    # Dask sends generators to its workers.
    ours = pickle.loads(pickle.dumps(ours))
    np.testing.assert_array_equal(ours.normal(size=3), theirs.normal(size=3))


def test_a_generator_is_used_as_it_is():
    generator = np.random.RandomState(0)
    assert random_generator(generator) is generator
    assert random_generator(None) is random_generator(None)


@pytest.mark.parametrize("seed", [-1, 2**32, 0.5, "0"])
def test_other_seeds_are_refused(seed):
    with pytest.raises(ValueError, match=r"[Ss]eed"):
        random_generator(seed)
