"""Each call under the patch is either ours or scikit-learn's. This file decides and counts."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

Result = TypeVar("Result")

#: Under this much work of each kind, scikit-learn has finished before our code has started.
#: ``python -m benchmarks V4`` shows whether a figure is too low.
LEAST_WORK = {
    "kernel fit": 30_000_000,
    "kernel prediction": 300_000,
    "linear fit": 100_000,
    "mixture fit": 5_000,
    "mixture scores": 60_000,
}
TOO_SMALL = "scikit-learn is as fast on so little work"
ALTERED = "the model's arrays are not as a fit leaves them"


class Fallback(Exception):
    """Our code leaves this call to scikit-learn. The message says why."""


class Outcome(NamedTuple):
    estimator: str
    #: "fit" or "predict". The second stands for scores and probabilities too.
    step: str
    #: Why the call fell back; empty if it was sped up.
    reason: str = ""


_counts: Counter[Outcome] = Counter()
_lock = threading.Lock()


def record(outcome: Outcome, count: int = 1) -> None:
    with _lock:
        _counts[outcome] += count


def outcomes() -> Counter[Outcome]:
    """The calls so far in this process, and in the joblib workers that have answered it."""
    with _lock:
        return _counts.copy()


def summary() -> str:
    """What was sped up, what fell back, and why."""
    counts = sorted(outcomes().items())
    if not counts:
        return "hingemix: no SVM or mixture of scikit-learn was used."
    lines = []
    for title, fell_back in ("sped up", False), ("left to scikit-learn", True):
        found = [
            f"  {name} {step}, {count:,} {'call' if count == 1 else 'calls'}"
            + (f": {reason}" if reason else "")
            for (name, step, reason), count in counts
            if bool(reason) == fell_back
        ]
        lines += [f"hingemix {title}:{'' if found else ' nothing'}", *found]
    return "\n".join(lines)


def attempt(
    estimator: str, step: str, ours: Callable[[], Result], theirs: Callable[[], Result]
) -> Result:
    """The result of ``ours``, unless it falls back."""
    try:
        result = ours()
    except Fallback as fallback:
        reason = str(fallback)
    else:
        record(Outcome(estimator, step))
        return result
    # Outside the handler, so that scikit-learn's errors are not chained to ours.
    record(Outcome(estimator, step, reason))
    return theirs()


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise Fallback(reason)


def quietly(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call our code. What it refuses falls back, so that any error is scikit-learn's."""
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except (ValueError, MemoryError) as error:
        raise Fallback(f"hingemix refused it ({str(error).rstrip('.')})") from None


def fit_quietly(estimator: Any, X: Any, y: Any, weights: Any) -> None:
    """Fit one of our SVMs without its warning. The caller reads the certificate."""
    with warnings.catch_warnings():
        # Other threads share the filters, so this one matches only what is said to this file.
        warnings.filterwarnings("ignore", category=ConvergenceWarning, module=__name__)
        quietly(estimator.fit, X, y, weights)
