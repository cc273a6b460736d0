from collections import Counter
from contextlib import contextmanager
from unittest import mock

import pytest
import sklearn

from hingemix import patch_sklearn, unpatch_sklearn
from hingemix._patch.fallback import LEAST_WORK, outcomes
from hingemix._patch.install import TESTED_VERSIONS


@pytest.fixture(autouse=True)
def tested_version():
    if ".".join(sklearn.__version__.split(".")[:2]) not in TESTED_VERSIONS:
        pytest.skip(f"the patch leaves scikit-learn {sklearn.__version__} alone")


@pytest.fixture
def patched():
    """``with patched() as calls``: afterwards, ``calls`` counts each (estimator, step, reason).

    Unless ``any_size=False``, small data do not fall back, so that quick tests reach our code.
    """

    @contextmanager
    def patched(*, any_size=True):
        calls, before = Counter(), outcomes()
        with mock.patch.dict(LEAST_WORK, dict.fromkeys(LEAST_WORK if any_size else (), 0)):
            patch_sklearn()
            try:
                yield calls
            finally:
                unpatch_sklearn()
                calls.update(outcomes() - before)

    return patched
