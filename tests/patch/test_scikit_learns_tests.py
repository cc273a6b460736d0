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
PROGRAM = """
import sys
import pytest
from hingemix._patch.fallback import LEAST_WORK

if sys.argv[1] == "any size":
    LEAST_WORK.update(dict.fromkeys(LEAST_WORK, 0))
sys.exit(pytest.main(sys.argv[2:]))
"""
#: By rule and module: each test that must fail, and why. Every other test must not.
EXPECTED_FAILURES = {
    ("any size", "sklearn.svm"): {
        f"test_svm_with_infinite_C[42-inf{number}-SVR-make_regression]": (
            "It compares two fits far beyond tol. An infinite C falls back, and 1e10 does not."
        )
        for number in (0, 1)
    },
    ("any size", "sklearn.mixture"): {
        "test_gaussian_mixture_all_init_does_not_estimate_gaussian_parameters[42]": (
            "It counts the calls of a private function that our M-step replaces."
        )
    },
    ("any size", "sklearn.ensemble.tests.test_bagging"): {
        "test_parallel_classification": (
            "It compares fits far beyond tol. The workers' fall back, since they keep the rule."
        )
    },
}


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize("rule", ["as installed", "any size"])
def test_only_the_expected_tests_fail(rule, module, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "pytest.ini").touch()
    command = [sys.executable, "-m", "hingemix", "run", "--verbose", "program.py", rule]
    options = ["-q", "--tb=short", "-c", "pytest.ini", "--junitxml=results.xml", "--pyargs", module]
    done = subprocess.run(command + options, cwd=tmp_path, capture_output=True, text=True)
    cases = list(ElementTree.parse(tmp_path / "results.xml").iter("testcase"))
    ran = [case for case in cases if case.find("skipped") is None]
    failed = {
        case.get("name") for case in ran if {"failure", "error"} & {each.tag for each in case}
    }
    assert failed == EXPECTED_FAILURES.get((rule, module), {}).keys(), done.stdout[-8000:]
    assert len(ran) > 50
    if rule == "as installed":
        assert len(failed) <= 0.02 * len(ran)
    else:
        sped_up = re.findall(r" fit, ([\d,]+) calls?$", done.stderr, re.MULTILINE)
        assert sum(int(count.replace(",", "")) for count in sped_up) > 50
