"""Splits an estimator's expected loss into noise, bias and variance, by fitting it many times."""

from typing import Any

from hingemix.ensemble._answers import Kind
from hingemix.ensemble._experiment import Experiment
from hingemix.ensemble._rounds import play_rounds
from hingemix.ensemble._tally import BiasVariance, Tally, decompose

_KINDS: dict[str, Kind] = {"squared": "values", "zero_one": "votes", "log": "shares"}


def bias_variance(
    estimator: Any,
    X_train: Any,
    y_train: Any,
    X_test: Any,
    y_test: Any = None,
    *,
    loss: str | None = None,
    n_rounds: int = 200,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool | int = False,
) -> BiasVariance:
    """Fit an estimator to many training sets, and split its loss at the test points.

    Parameters
    ----------
    estimator : estimator
        Each round fits a clone, with a new seed for every ``random_state`` in it.
    X_train, y_train : arrays, data frames or functions
        Arrays are resampled by the bootstrap. To generate the training sets instead, make
        ``y_train`` a function ``(X, rng) -> y``, and ``X_train`` fixed rows or a function
        ``rng -> X``. Or make ``X_train`` a function ``rng -> (X, y)``, and ``y_train`` None.
        ``rng`` is a NumPy Generator.
    X_test : array, sparse matrix or data frame
    y_test : array or function, optional
        One target for each point, flat or as a column; then bias includes the noise. Noise is
        separated if there are several columns of repeated targets, or a function
        ``(X, rng) -> y`` that draws them. By default, that function is ``y_train``.
    loss : {"squared", "zero_one", "log"}, optional
        By default, 0-1 loss for a classifier and squared loss for any other estimator. Under
        squared loss the terms are corrected for the finite number of rounds, so a bias near zero
        may come out below it. The other two are not. Log loss is in nats, and raises probabilities
        to at least 1e-15.
    n_rounds : int, default=200
    random_state : int, RandomState or Generator, optional
    n_jobs : int, optional
        By default, the cores that the process may use. The result does not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    BiasVariance
        ``loss``, ``bias``, ``variance``, ``net_variance`` and ``noise``, where
        ``loss = noise + bias + net_variance``. ``standard_errors`` has the same five names, and
        ``points`` has them as arrays over the test points.
    """
    experiment = Experiment(
        estimator, (X_train, y_train), (X_test, y_test), loss, n_rounds, random_state
    )
    name = experiment.loss_name
    measure, targets = experiment.loss(name)
    rounds = play_rounds(experiment, _KINDS[name], None, n_jobs, verbose)
    predictions = Tally(measure.of_prediction(answer) for (answer,) in rounds)
    return decompose(name, measure, predictions, targets)
