"""``help()`` is enough to use any public name: its docstring is complete, and its examples run."""

import dataclasses
import doctest
import importlib
import inspect
import re
from importlib.util import find_spec

import pytest
from matplotlib import pyplot
from sklearn.base import BaseEstimator

import hingemix

# Each package with public names, and the library that it needs.
PACKAGES = dict.fromkeys(["svm", "mixture", "ensemble", "io", "plot"], "numpy") | {
    "lagrange": "sympy",
    "torch": "torch",
}


def public_objects():
    found = {name: getattr(hingemix, name) for name in hingemix.__all__}
    for name, needed in PACKAGES.items():
        if find_spec(needed):
            package = importlib.import_module(f"hingemix.{name}")
            found |= {each: getattr(package, each) for each in package.__all__}
    return found


def own_methods(cls):
    """The public methods that hingemix defines, and not those inherited from other libraries."""
    return {
        name: method
        for name, method in inspect.getmembers(cls, inspect.isroutine)
        if name[0] != "_" and (getattr(method, "__module__", "") or "").startswith("hingemix")
    }


PUBLIC = public_objects()
METHODS = {
    f"{name}.{method_name}": method
    for name, value in PUBLIC.items()
    if inspect.isclass(value)
    for method_name, method in own_methods(value).items()
}


def sections(value):
    """The text under each numpydoc heading. A class may not rely on its parent's docstring."""
    text = (
        inspect.cleandoc(value.__doc__ or "") if inspect.isclass(value) else inspect.getdoc(value)
    )
    summary, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", text or "", flags=re.MULTILINE)
    return {"Summary": summary, **dict(zip(parts[::2], parts[1::2], strict=True))}


def listed_names(section):
    """The names that have an entry: ``a, b : type`` on a line without indent."""
    entries = re.findall(r"^([*\w][*\w, ]*?)(?: :.*)?$", section, re.MULTILINE)
    return sorted(name.strip(" *") for entry in entries for name in entry.split(","))


def assert_lists_its_parameters(value):
    found = sections(value)
    assert found["Summary"].strip(), "There is no docstring."
    # A result's fields are described as its attributes.
    is_result = dataclasses.is_dataclass(value) and "Parameters" not in found
    listed = listed_names(found.get("Attributes" if is_result else "Parameters", ""))
    assert listed == sorted(inspect.signature(value).parameters.keys() - {"self"})


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_a_complete_docstring(name):
    value = PUBLIC[name]
    assert_lists_its_parameters(value)
    assert ">>>" in sections(value).get("Examples", "")
    if inspect.isclass(value) and issubclass(value, BaseEstimator):
        assert sections(value).get("References", "").strip()
    if "random_state" in inspect.signature(value).parameters:
        entry = re.search(r"^random_state\b.*\n((?: .*\n)+)", sections(value)["Parameters"], re.M)
        assert entry and "None" in entry[1], "Say what random_state=None means."


@pytest.mark.parametrize("name", METHODS)
def test_a_public_method_lists_its_parameters(name):
    assert_lists_its_parameters(METHODS[name])


def run_examples(name, value):
    """doctest's report of each example that fails."""
    text, report = inspect.getdoc(value) or "", []
    test = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    try:
        doctest.DocTestRunner(verbose=False, optionflags=flags).run(test, out=report.append)
    finally:
        pyplot.close("all")
    return "".join(report)


WITH_EXAMPLES = PUBLIC | {
    name: method for name, method in METHODS.items() if ">>>" in (inspect.getdoc(method) or "")
}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name, tmp_path, monkeypatch):
    if name == "lagrange_contours":
        pytest.importorskip("sympy")
    monkeypatch.chdir(tmp_path)
    report = run_examples(name, WITH_EXAMPLES[name])
    assert not report, report
    assert not list(tmp_path.iterdir()), "The example left files behind."


def test_a_wrong_docstring_fails_these_checks():
    def add(a, b):
        """Add two numbers.

        Parameters
        ----------
        a : int
            Like b.

        Examples
        --------
        >>> 1 + 1
        3
        """

    assert "Expected" in run_examples("add", add)
    with pytest.raises(AssertionError):
        assert_lists_its_parameters(add)
