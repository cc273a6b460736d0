"""scikit-learn's installed tests of its SVMs, mixtures and bagging, under ``hingemix run``.

Most of their data are so small that the patch would leave them to scikit-learn. So they also run
with that rule turned off, which is the harder test.
"""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

MODULES = ["sklearn.svm", "sklearn.mixture", "sklearn.ensemble.tests.test_bagging"]
PATCHED = {"SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"}
PATCHED |= {"GaussianMixture", "BayesianGaussianMixture"}
PROGRAM = """
import sys
import pytest
from hingemix._patch.fallback import LEAST_WORK

if sys.argv[1] == "any size":
    LEAST_WORK.update(dict.fromkeys(LEAST_WORK, 0))
sys.exit(pytest.main(sys.argv[2:]))
"""
#: By rule: each test that must fail, and why. Every other test must not.
EXPECTED_FAILURES = {
    "as installed": {},
    "any size": {
        **dict.fromkeys(
            ["test_precomputed", "test_svc_clone_with_callable_kernel"],
            "It compares two fits far beyond tol. The one with a given kernel falls back.",
        ),
        **dict.fromkeys(
            [f"test_svm_with_infinite_C[42-inf{n}-SVR-make_regression]" for n in (0, 1)],
            "It compares two fits far beyond tol. An infinite C falls back, and 1e10 does not.",
        ),
        "test_gaussian_mixture_all_init_does_not_estimate_gaussian_parameters[42]": (
            "It counts the calls of a private function that our M-step replaces."
        ),
        "test_parallel_classification": (
            "It compares fits far beyond tol. The workers' fall back, since they keep the rule."
        ),
    },
}
#: Without the patch, version 1.9 passes 511 tests and skips the others.
LEAST_PASSED = 0.98 * 511


@pytest.mark.parametrize("rule", EXPECTED_FAILURES)
def test_only_the_expected_tests_fail(rule, tmp_path, monkeypatch):
    # On these small data, the threads of k-means only wait for the cores that other tests use.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "pytest.ini").touch()
    command = [sys.executable, "-m", "hingemix", "run", "--verbose", "program.py", rule]
    command += ["-q", "--tb=short", "-c", "pytest.ini", "--junitxml=results.xml", "--pyargs"]
    done = subprocess.run(command + MODULES, cwd=tmp_path, capture_output=True, text=True)
    cases = list(ElementTree.parse(tmp_path / "results.xml").iter("testcase"))
    ran = [case for case in cases if case.find("skipped") is None]
    failed = [
        case.get("name") for case in ran if {"failure", "error"} & {each.tag for each in case}
    ]
    print(done.stdout[-8000:], done.stderr)
    assert sorted(failed) == sorted(EXPECTED_FAILURES[rule])
    assert len(ran) - len(failed) >= LEAST_PASSED
    sped_up = re.findall(r"^  (\w+) fit, [\d,]+ calls?$", done.stderr, re.MULTILINE)
    assert set(sped_up) >= (PATCHED if rule == "any size" else {"GaussianMixture"})
