"""Bias and variance against the size of a bagged ensemble. See docs/derivations/5-bagging.md."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from hingemix._compute.rows import Floats, Indices
from hingemix.ensemble._answers import Kind
from hingemix.ensemble._bagging import BaggingRegressor, _Bagging
from hingemix.ensemble._experiment import Experiment
from hingemix.ensemble._losses import Terms
from hingemix.ensemble._rounds import play_rounds
from hingemix.ensemble._tally import BiasVariance, Tally, decompose

_DEFAULT_MEMBERS = 50
MAX_MEMBERS = 10_000


@dataclass(frozen=True, eq=False)
class BaggingCurve:
    """The terms of a loss for each size B of the ensemble.

    Attributes
    ----------
    sizes : ndarray
    loss, bias, variance, net_variance, noise : ndarray
        A value for each size, as in `bias_variance`.
    standard_errors : Terms
        The same five names, each an array over the sizes.
    by_size : dict of int to BiasVariance
        Each size's whole result, with its values at every test point.
    unbagged : BiasVariance
        One model fitted to the whole training set. Its bias may differ from a member's.
    output_variance, output_variance_error : ndarray
        The variance of what the ensemble averages, and its standard error. Under squared loss
        that is ``variance``. Otherwise it is the variance of the probabilities or vote shares,
        summed over the classes.
    sigma2, rho : float
        The variance of one member's output, and the correlation of two members, over all test
        points. ``law`` turns them into a prediction of ``output_variance``.
    """

    sizes: Indices
    loss: Floats
    bias: Floats
    variance: Floats
    net_variance: Floats
    noise: Floats
    standard_errors: Terms = field(repr=False)
    by_size: dict[int, BiasVariance] = field(repr=False)
    unbagged: BiasVariance
    output_variance: Floats = field(repr=False)
    output_variance_error: Floats = field(repr=False)
    sigma2: float
    rho: float

    def law(self, sizes: ArrayLike | None = None) -> Floats:
        """ρσ² + (1 − ρ)σ²/B, at the curve's sizes or at others."""
        B = np.asarray(self.sizes if sizes is None else sizes, dtype=np.float64)
        return self.sigma2 * (self.rho + (1 - self.rho) / B)


def bagging_curve(
    estimator: Any,
    X_train: Any,
    y_train: Any,
    X_test: Any,
    y_test: Any = None,
    *,
    sizes: Iterable[int] | None = None,
    loss: str | None = None,
    n_rounds: int = 50,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool | int = False,
) -> BaggingCurve:
    """Split the loss of a bagged estimator into bias and variance, for each ensemble size.

    Each round fits the largest ensemble once, and its first B members are the ensemble of size B.

    Parameters
    ----------
    estimator : estimator
        The member. A `BaggingClassifier` or `BaggingRegressor` stands for its own member, drawn
        as its parameters say.
    sizes : sequence of int, optional
        By default 1, 2, 3, 5, 10, 20, … up to 50, or up to an ensemble's ``n_estimators``.
    n_rounds : int, default=50

    The other parameters are those of `bias_variance`.

    Returns
    -------
    BaggingCurve
    """
    if not isinstance(estimator, _Bagging):
        estimator = BaggingRegressor(estimator, _DEFAULT_MEMBERS)
    estimator._validate_params()
    counts = _check_sizes(usual_sizes(estimator.n_estimators) if sizes is None else sizes)
    ensemble = clone(estimator).set_params(n_estimators=int(counts[-1]))
    experiment = Experiment(
        ensemble._member(), (X_train, y_train), (X_test, y_test), loss, n_rounds, random_state
    )
    name = experiment.loss_name
    # The law is about squares, whatever the loss.
    losses = {each: experiment.loss(each) for each in {name, "squared"}}
    tallies = {each: [Tally() for _ in range(1 + len(counts))] for each in losses}
    kind: Kind = "values" if name == "squared" else "shares"

    within = 0.0
    for answers in play_rounds(experiment, kind, ensemble, n_jobs, verbose):
        members = answers[1:]
        within += float(members.var(axis=0, ddof=1).sum(axis=1).mean()) / n_rounds
        means = members.cumsum(axis=0)[counts - 1] / counts[:, None, None]
        for each, (measure, _) in losses.items():
            for tally, prediction in zip(tallies[each], [answers[0], *means], strict=True):
                tally.add(measure.of_prediction(prediction))

    results = {
        each: [decompose(each, measure, tally, targets) for tally in tallies[each]]
        for each, (measure, targets) in losses.items()
    }
    return _assemble(counts, results[name], results["squared"][1:], within)


def _assemble(
    sizes: Indices, results: list[BiasVariance], squared: list[BiasVariance], within: float
) -> BaggingCurve:
    """``within`` is the members' variance on one training set, which is (1 − ρ)σ²."""
    unbagged, *bagged = results
    between = max(0.0, squared[-1].variance - within / int(sizes[-1]))
    sigma2 = between + within
    return BaggingCurve(
        sizes,
        **{term: np.array([getattr(own, term) for own in bagged]) for term in Terms._fields},
        standard_errors=Terms(*np.transpose([own.standard_errors for own in bagged])),
        by_size=dict(zip(sizes.tolist(), bagged, strict=True)),
        unbagged=unbagged,
        output_variance=np.array([own.variance for own in squared]),
        output_variance_error=np.array([own.standard_errors.variance for own in squared]),
        sigma2=sigma2,
        rho=between / sigma2 if sigma2 else 1.0,
    )


def usual_sizes(largest: int) -> list[int]:
    steps = (step * 10**power for power in range(len(str(largest))) for step in (1, 2, 5))
    return [*(size for size in (3, *steps) if size < largest), largest]


def _check_sizes(sizes: Iterable[int]) -> Indices:
    given = list(sizes) if isinstance(sizes, Iterable) else []
    if not all(isinstance(size, Integral) and size > 0 for size in given) or not (
        2 <= max(given, default=0) <= MAX_MEMBERS
    ):
        raise ValueError(
            f"sizes must list positive integers, the largest from 2 to {MAX_MEMBERS:,}; "
            f"got {sizes!r}."
        )
    return np.unique(given).astype(np.int64)
