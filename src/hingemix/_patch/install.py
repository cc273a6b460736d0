"""Puts the replacements in place, here and in joblib's worker processes, and takes them out."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import sklearn
from joblib.parallel import BatchedCalls

from hingemix._patch import checks, liblinear, libsvm, mixtures
from hingemix._patch.fallback import Outcome, outcomes, record
from hingemix._sklearn_private import private_module

#: The patch relies on private names, which any other release may have changed.
TESTED_VERSIONS = ("1.9", "1.10")

# For each replacement: its owner, its name, and what was there before.
_originals: list[tuple[Any, str, Any]] = []
_lock = threading.Lock()


def patch_sklearn() -> None:
    """Run scikit-learn's SVMs and Gaussian mixtures on hingemix's solvers.

    It covers ``SVC``, ``NuSVC``, ``SVR``, ``NuSVR``, ``OneClassSVM``, ``LinearSVC``, ``LinearSVR``,
    ``GaussianMixture`` and ``BayesianGaussianMixture``: also where they were imported earlier, in
    their subclasses, and in joblib's worker processes. The models remain scikit-learn's, with its
    classes, defaults, errors and attributes. What hingemix does not do, or does more slowly, is
    left to scikit-learn. A second call does nothing.

    Warns
    -----
    UserWarning
        Once, if the patch is not tested with this version of scikit-learn. Nothing is patched then.

    See Also
    --------
    unpatch_sklearn : Undo it.

    Examples
    --------
    >>> from sklearn import datasets, svm
    >>> from hingemix import patch_sklearn, unpatch_sklearn
    >>> X, y = datasets.load_digits(return_X_y=True)
    >>> patch_sklearn()
    >>> model = svm.SVC().fit(X, y)
    >>> unpatch_sklearn()
    >>> type(model) is svm.SVC, round(model.score(X, y), 2)
    (True, 1.0)
    """
    if ".".join(sklearn.__version__.split(".")[:2]) not in TESTED_VERSIONS:
        _report_untested(sklearn.__version__)
        return
    with _lock:
        if not _originals:
            for owner, name, replacement in list(_replacements()):
                _originals.append((owner, name, vars(owner)[name]))
                setattr(owner, name, replacement)


def unpatch_sklearn() -> None:
    """Give scikit-learn its own solvers back. Models fitted under the patch go on working.

    See Also
    --------
    patch_sklearn : What this undoes.

    Examples
    --------
    >>> from sklearn import svm
    >>> from hingemix import patch_sklearn, unpatch_sklearn
    >>> patch_sklearn()
    >>> model = svm.SVC().fit([[0], [1], [4], [5]], ["low", "low", "high", "high"])
    >>> unpatch_sklearn()
    >>> model.predict([[4.5]]).tolist()
    ['high']
    """
    with _lock:
        while _originals:
            setattr(*_originals.pop())


@cache
def _report_untested(version: str) -> None:
    tested = " and ".join(TESTED_VERSIONS)
    reason = f"the patch is tested with scikit-learn {tested}, not {version}"
    record(Outcome("patch_sklearn", "itself", reason))
    warnings.warn(f"hingemix leaves scikit-learn as it is: {reason}.", stacklevel=3)


def _replacements() -> Iterator[tuple[Any, str, Any]]:
    svm = private_module("svm._base")
    yield svm, "libsvm", libsvm.Dense(svm.libsvm)
    yield svm, "libsvm_sparse", libsvm.Sparse(svm.libsvm_sparse)
    yield svm, "liblinear", liblinear.Liblinear(svm.liblinear)
    yield from mixtures.replacements()
    for module in ("svm._base", "svm._classes", "mixture._base"):
        yield private_module(module), "validate_data", checks.validate_data
    yield BatchedCalls, "__reduce__", _sent_with_patch(BatchedCalls.__reduce__)


def _sent_with_patch(reduce: Callable[[Any], Any]) -> Callable[[Any], tuple]:
    """joblib keeps its workers from one call to the next, so the patch goes with each batch."""
    return lambda batch: (_PatchedBatch, reduce(batch))


class _PatchedBatch:
    """What a worker receives in place of a batch of joblib's calls."""

    def __init__(self, make: Callable[..., Any], arguments: tuple) -> None:
        self._batch = make(*arguments)

    def __call__(self) -> "_CountedResults":
        was_patched, before = bool(_originals), outcomes()
        patch_sklearn()
        try:
            return _CountedResults(self._batch(), outcomes() - before)
        finally:
            if not was_patched:
                unpatch_sklearn()


class _CountedResults(list):
    """Arrives as a plain list, and adds the worker's counts to those of the receiving process."""

    def __init__(self, results: list, counts: Counter[Outcome]) -> None:
        super().__init__(results)
        self._counts = counts

    def __reduce__(self) -> tuple:
        return _receive, (list(self), self._counts)


def _receive(results: list, counts: Counter[Outcome]) -> list:
    for outcome, count in counts.items():
        record(outcome, count)
    return results
