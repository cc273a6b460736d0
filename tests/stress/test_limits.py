"""Each limit in docs/limits.md is refused by name, in a process with 1 GiB of memory."""

import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

if sys.platform != "linux":
    pytest.skip("only Linux enforces the cap", allow_module_level=True)

from hingemix import read_data
from hingemix._compute import memory
from tests.stress import oversized


def test_every_stated_limit_is_tried():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| (.+?) \|", page, re.MULTILINE)[1:] == list(oversized.CASES)


def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch):
    """Under a real cap, this would write a gigabyte."""
    monkeypatch.setattr(memory, "ALWAYS_AVAILABLE", 0)
    monkeypatch.setattr(memory, "memory_limit", lambda: 1 << 22)
    (tmp_path / "a.gz").write_bytes(gzip.compress(bytes(1 << 20)) * 10_000)
    with pytest.raises(ValueError, match="unpacks to too much data"):
        read_data(tmp_path / "a.gz")


def test_refusals_under_a_cap_on_memory(tmp_path):
    # The stacks and buffers of many threads would count against the cap.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    script = [sys.executable, oversized.__file__, "outcomes.json"]
    subprocess.run(script, cwd=tmp_path, env=environment, check=True)
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    wrong = [
        f"{row}: {outcome}"
        for row, cases in oversized.CASES.items()
        for (_, cause), outcome in zip(cases, outcomes[row], strict=True)
        if not re.match(f"(Value|TooLarge|InvalidParameter|Bad)\\w+: .*{cause}", outcome)
    ]
    assert not wrong, "\n".join(wrong)
