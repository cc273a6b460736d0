import json
import os
import signal
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from hingemix._compute.native import LEVELS, using_level

os.environ.setdefault("MPLBACKEND", "agg")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
# For emulators.
settings.register_profile("brief", settings.get_profile("seeded"), max_examples=4)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_environment():
    """Dask and the benchmarks change variables, and a later test's workers would inherit them.

    With other BLAS kernels than this process has, those workers would round differently.
    """
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(params=LEVELS)
def level(request):
    """Runs the test once on each instruction set that this machine has."""
    with using_level(request.param):
        yield request.param


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("HINGEMIX_DATA"):
        pytest.skip("HINGEMIX_DATA is not set")
    return Path(os.environ["HINGEMIX_DATA"])


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process: cli("study", path, "--json")."""
    from hingemix.cli import main

    def run(*arguments):
        capsys.readouterr()
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
            warnings.simplefilter("default", UserWarning)
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def run(cli):
    """The JSON of a command that must succeed."""

    def run(*arguments):
        outcome = cli(*arguments, "--json")
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)

    return run
