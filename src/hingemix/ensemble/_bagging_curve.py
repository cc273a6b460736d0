"""Bias and variance against the size B of a bagged ensemble.

Each round fits one ensemble of the largest size; its first B members are the ensemble of size B.
If a member's output has variance σ², and two members have correlation ρ, their mean has variance

    ρσ² + (1 − ρ)σ²/B

(Hastie, Tibshirani and Friedman, "The Elements of Statistical Learning", 2nd edition, section
15.2). The curve estimates σ² and ρ too. docs/derivations/5-bagging.md derives the law.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from hingemix._compute.rows import Floats, Indices
from hingemix.ensemble._bagging import BaggingRegressor, BaseBagging
from hingemix.ensemble._bias_variance import Experiment, run_rounds
from hingemix.ensemble._decomposition import BiasVariance, GroupedSums, Terms, decompose
from hingemix.ensemble._members import Output, predicting_output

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
    X_train : array-like, sparse matrix, data frame or callable
        Rows are resampled by the bootstrap, unless ``y_train`` is a function. To generate the
        rows instead, pass a function ``rng -> X``, or ``rng -> (X, y)`` with ``y_train=None``.
        ``rng`` is a NumPy Generator.
    y_train : array-like of shape (n_samples,), callable or None
        The targets, or a function ``(X, rng) -> y`` that draws new ones in each round.
    X_test : array-like, sparse matrix or data frame
        The points at which the loss is measured.
    y_test : array-like or callable, default=None
        One target for each point, flat or as a column; then bias includes the noise. Noise is
        separated if there are several columns of repeated targets, or a function
        ``(X, rng) -> y`` that draws them. By default, that function is ``y_train``.
    sizes : sequence of int, default=None
        The ensemble sizes. By default 1, 2, 3, 5, 10, 20, … up to 50, or up to an ensemble's
        ``n_estimators``.
    loss : {"squared", "zero_one", "log"}, default=None
        By default, 0-1 loss for a classifier and squared loss for any other estimator. Under
        squared loss the terms are corrected for the finite number of rounds, so a bias near zero
        may come out below it. The other two are not. Log loss is in nats, and raises probabilities
        to at least 1e-15.
    n_rounds : int, default=50
        The number of training sets; at least 2.
    random_state : int, RandomState or Generator, default=None
        Draws the training sets and seeds the models. None takes fresh entropy from the operating
        system, so every call differs; ``numpy.random.seed`` has no effect on it.
    n_jobs : int, default=None
        By default, the cores that the process may use. The result does not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    BaggingCurve
        ``loss``, ``bias``, ``variance``, ``net_variance`` and ``noise`` as arrays over ``sizes``,
        and ``law()``, the variance that theory predicts.

    References
    ----------
    .. [1] L. Breiman, "Bagging predictors", Machine Learning 24, 1996.
    .. [2] T. Hastie, R. Tibshirani and J. Friedman, "The Elements of Statistical Learning",
       2nd edition, 2009, section 15.2.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from hingemix import bagging_curve
    >>> X = np.linspace(-3, 3, 40)[:, None]
    >>> def targets(X, rng):
    ...     return np.sin(X[:, 0]) + rng.normal(0, 0.3, len(X))
    >>> curve = bagging_curve(
    ...     DecisionTreeRegressor(), X, targets, X, sizes=[1, 5], n_rounds=10, random_state=0
    ... )
    >>> print(curve.variance[1] < curve.variance[0])
    True
    """
    if not isinstance(estimator, BaseBagging):
        estimator = BaggingRegressor(estimator, _DEFAULT_MEMBERS)
    estimator._validate_params()
    counts = _check_sizes(usual_sizes(estimator.n_estimators) if sizes is None else sizes)
    ensemble = clone(estimator).set_params(n_estimators=int(counts[-1]))
    experiment = Experiment(
        ensemble._member(), (X_train, y_train), (X_test, y_test), loss, n_rounds, random_state
    )
    name = experiment.loss_name
    # The variance law is about squared differences, so those are measured under every loss.
    losses = {each: experiment.loss(each) for each in {name, "squared"}}
    sums = {each: [GroupedSums() for _ in range(1 + len(counts))] for each in losses}
    output: Output = "values" if name == "squared" else "probabilities"
    if name == "zero_one":
        output = predicting_output(experiment.template)

    within = 0.0
    for result in run_rounds(experiment, output, n_jobs, verbose, ensemble, counts.tolist()):
        within += result.member_variance / n_rounds
        for each, (measure, _) in losses.items():
            for own, prediction in zip(sums[each], result.outputs, strict=True):
                own.add(measure.of_prediction(prediction))

    results = {
        each: [decompose(each, measure, own, targets) for own in sums[each]]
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
    """The sizes 1, 2, 3, 5, 10, 20, 50, … below ``largest``, and ``largest`` itself."""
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
