"""A fit in blocks holds a few blocks, however many rows there are."""

import subprocess
import sys

import numpy as np
import pytest

from hingemix import LinearSVC, PegasosClassifier
from hingemix._compute import blocks, stored
from tests.scale.samples import classes, mapped
from tests.watching import traced_peak


@pytest.mark.parametrize("model", [LinearSVC(), PegasosClassifier(epochs=2)], ids=repr)
def test_a_fit_allocates_far_less_than_the_data(model, tmp_path, monkeypatch):
    X, y = classes(200_000, 10)
    X = mapped(X.astype(np.float32), tmp_path)
    monkeypatch.setattr(stored, "BLOCK_BYTES", 800_000)
    monkeypatch.setattr(blocks, "memory_limit", lambda: X.nbytes // 4)
    peak = traced_peak(lambda: model.fit(X, y))
    assert peak < X.nbytes / 4


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these caps")
@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_cap_on_the_process_is_its_memory(kind):
    script = (
        "import resource; from hingemix._compute.memory import memory_limit; "
        f"resource.setrlimit(resource.{kind}, (1 << 28, 1 << 28)); print(memory_limit())"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) == 1 << 28
