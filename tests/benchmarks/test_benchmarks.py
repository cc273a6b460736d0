"""The benchmark harness, on stand-in workloads that report their own times."""

import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hingemix._compute.native import level


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    command, declared = import_module("benchmarks.__main__"), import_module("benchmarks.workload")
    page = tmp_path / "performance.md"
    page.write_text(f"Above\n<!-- {level()}:start -->\n<!-- {level()}:end -->\nBelow\n")
    monkeypatch.setattr(command, "PAGE", page)
    monkeypatch.setattr(import_module("benchmarks.measure"), "_MOST_REPEATS", 2)

    def run(arguments, **rows):
        monkeypatch.setattr(command, "discover", lambda: {n: rows[n].__iter__ for n in rows})
        return command.main(arguments)

    def row(seconds, answer=42, **options):
        def check(ours, peers):
            declared.expect(all(ours == theirs for theirs in peers.values()), "they differ")
            return "equal"

        peers = [
            declared.Peer("slow", lambda: declared.Timed(9, 42)),
            declared.Peer("quick", lambda: declared.Timed(6, 42)),
            declared.Peer("absent", pytest.fail, needs="no_such_module.svm"),
        ]
        ours = options.pop("ours", lambda: declared.Timed(seconds, answer))
        return declared.Row("work", ours, peers, check, **options)

    return SimpleNamespace(
        run=run, row=row, page=page, discover=declared.discover, Suite=declared.Suite
    )


def test_every_workload_file_loads(bench):
    assert {"P1", "P2"} <= set(bench.discover())


def test_write_replaces_only_the_named_rows(bench):
    assert bench.run(["--write"], A=[bench.row(1), bench.row(1.5)], B=[bench.row(2)]) == 0
    assert bench.run(["--write", "A"], A=[bench.row(3)], B=[bench.row(4)]) == 0
    lines = bench.page.read_text(encoding="utf-8").splitlines()
    rows = [line.split(" | ") for line in lines if "| work |" in line]
    assert [(row[0], row[4]) for row in rows] == [("| A", "2.0×"), ("| B", "3.0×")]
    assert rows[0][3] == "quick 6 s; slow 9 s; absent not installed"
    assert (lines[0], lines[-1]) == ("Above", "Below")


def test_a_suite_gives_the_geometric_mean_and_its_extremes(bench):
    assert (
        bench.run(["--write"], A=[bench.Suite("all", [bench.row(0.75), bench.row(3)], "fine")]) == 0
    )
    (line,) = [line for line in bench.page.read_text("utf-8").splitlines() if "| all |" in line]
    assert "| 1.5 s | the faster peer 6 s | 4.0× |" in line
    assert "fine; from 2.0× (work) to 8.0× (work)" in line


def test_a_wrong_answer_fails_the_run_and_is_not_written(bench, capsys):
    before = bench.page.read_text()
    assert bench.run(["--write"], A=[bench.row(1, answer=41)]) == 1
    assert "A FAILED: they differ" in capsys.readouterr().err
    assert bench.page.read_text() == before


@pytest.mark.skipif(sys.platform != "linux", reason="memory is measured on Linux")
@pytest.mark.parametrize(("limit", "status"), [(30e6, 1), (60e6, 0)])
def test_memory_that_was_freed_again_still_counts(bench, limit, status):
    row = bench.row(1, ours=lambda: np.ones(5_000_000).sum(), memory_limit=limit)
    assert bench.run(["--no-peers"], A=[row]) == status
