import subprocess
import sys


def test_help_does_not_wait_for_the_large_libraries():
    code = "import sys, hingemix.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "typer" in loaded
    assert not loaded & {"sklearn", "matplotlib", "duckdb"}
