"""What a study of bias and variance is given: training sets, test points, targets and a loss."""

from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import indexable
from sklearn.utils.validation import check_array

from hingemix._compute.rows import Floats, Indices
from hingemix._sklearn_private import num_samples
from hingemix._streaming import load_together
from hingemix._validation import encode_classes
from hingemix.ensemble._kinds import as_member_input, fits_in_threads
from hingemix.ensemble._losses import LogLoss, Loss, SquaredLoss, ZeroOneLoss
from hingemix.ensemble._sampling import draw_seeds
from hingemix.ensemble._tally import Tally

LOSSES = ("squared", "zero_one", "log")
# A round's seed starts a separate stream for each purpose.
_TRAINING, _TARGETS, MODELS = range(3)


class Experiment:
    """Checked arguments. Everything random about a round follows from its seed."""

    template: Any
    loss_name: str
    seeds: Indices
    is_bootstrap: bool
    X_test: Any
    #: Those of the test and the first training set; None under squared loss.
    classes: NDArray | None
    _training: tuple[Any, Any]
    _test_columns: Any
    _targets: NDArray

    def __init__(
        self,
        estimator: Any,
        training: tuple[Any, Any],
        test: tuple[Any, Any],
        loss: str | None,
        n_rounds: int,
        random_state: Any,
    ) -> None:
        self.template = clone(estimator)
        self.loss_name = _check_loss(loss, estimator)
        if not isinstance(n_rounds, Integral) or n_rounds < 2:
            raise ValueError(f"n_rounds must be an integer of 2 or more; got {n_rounds!r}.")
        self.seeds = draw_seeds(random_state, n_rounds)
        training, test = load_together(*training), load_together(*test)
        self._training, self._test_columns = training, getattr(test[0], "columns", None)
        self.is_bootstrap = not any(map(callable, training))
        self.X_test = self._check_samples(test[0])
        self._targets = self._test_targets(*test)
        self.classes = None if self.loss_name == "squared" else self._find_classes()

    @cached_property
    def first_set(self) -> tuple[Any, NDArray]:
        """With a bootstrap, these are the rows that every round resamples."""
        return self.training_set(self.seeds[0])

    def training_set(self, seed: int) -> tuple[Any, NDArray]:
        random, (X, y) = np.random.default_rng([seed, _TRAINING]), self._training
        if callable(X):
            X = X(random)
            if y is None and isinstance(X, tuple) and len(X) == 2:
                X, y = X
            elif not callable(y):
                raise ValueError(
                    "When X_train is a function, it must return (X, y) with y_train=None, or "
                    "return X with y_train a function of (X, rng)."
                )
        y = self._check_targets(y(X, random) if callable(y) else y, X, "y_train")
        if y.shape[1] > 1:
            raise ValueError(f"y_train has {y.shape[1]} columns; it must be flat or one column.")
        return self._check_samples(X), y[:, 0]

    def bootstrap_rows(self, seed: int) -> Indices:
        n_rows = len(self.first_set[1])
        return np.random.default_rng([seed, _TRAINING]).integers(n_rows, size=n_rows)

    def class_columns(self, labels: NDArray) -> Floats:
        """A row for each label, with a 1 in its class's column.

        Generated sets may bring classes that no test point has. They share one more column.
        """
        assert self.classes is not None
        columns = labels[:, None] == self.classes
        if not self.is_bootstrap:
            columns = np.column_stack([columns, ~columns.any(axis=1)])
        return columns.astype(np.float64)

    def loss(self, name: str) -> tuple[Loss, Tally]:
        """The loss of that name, and the tally of the test targets under it."""
        repeats = self._targets.T
        shape = (lambda values: values[:, None]) if self.classes is None else self.class_columns
        losses: dict[str, Loss] = {
            "squared": SquaredLoss(shape(repeats[0])),
            "zero_one": ZeroOneLoss(),
            "log": LogLoss(),
        }
        return losses[name], Tally(losses[name].of_target(shape(own)) for own in repeats)

    def _check_samples(self, X: Any) -> Any:
        ours, columns = self._test_columns, getattr(X, "columns", None)
        if ours is not None and columns is not None and list(ours) != list(columns):
            raise ValueError("X_train and X_test must have the same columns, in the same order.")
        if fits_in_threads(self.template):
            return as_member_input(self.template, X)
        return np.asarray(X) if isinstance(X, list | tuple) else indexable(X)[0]

    def _test_targets(self, X: Any, y: Any) -> NDArray:
        """A row for each point, and a column for each repeat."""
        y = self._training[1] if y is None and callable(self._training[1]) else y
        if not callable(y):
            return self._check_targets(y, X, "y_test")
        streams = (np.random.default_rng([seed, _TARGETS]) for seed in self.seeds)
        return np.hstack([self._check_targets(y(X, random), X, "y_test") for random in streams])

    def _check_targets(self, y: Any, X: Any, name: str) -> NDArray:
        if y is None:
            raise ValueError(f"{name} is None, and no function is given that draws it.")
        dtype = np.float64 if self.loss_name == "squared" else None
        try:
            y = check_array(np.asarray(y), ensure_2d=False, dtype=dtype, input_name=name)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{name} does not suit {self.loss_name} loss: {error}") from None
        if len(y) != (n_rows := num_samples(X)):
            raise ValueError(f"{name} has {len(y):,} rows, but its samples have {n_rows:,}.")
        return y.reshape(len(y), -1)

    def _find_classes(self) -> NDArray:
        trained = encode_classes(self.first_set[1])[0].tolist()
        tested = set(self._targets.ravel().tolist())
        if tested.isdisjoint(trained) or len({isinstance(c, str) for c in (*trained, *tested)}) > 1:
            raise ValueError(
                f"The labels of y_test, such as {self._targets.ravel()[:1].tolist()[0]!r}, do not "
                f"match those of y_train, such as {trained[0]!r}."
            )
        return np.array(sorted(tested.union(trained)), dtype=object)


def _check_loss(loss: str | None, estimator: Any) -> str:
    if loss is None:
        return "zero_one" if is_classifier(estimator) else "squared"
    if loss not in LOSSES:
        raise ValueError(f"loss must be 'squared', 'zero_one' or 'log'; got {loss!r}.")
    if loss != "squared" and is_regressor(estimator):
        raise ValueError(f"{loss} loss needs a classifier, and {estimator} is a regressor.")
    if loss == "log" and not hasattr(estimator, "predict_proba"):
        raise ValueError(f"log loss needs probabilities, and {estimator} has no predict_proba.")
    return loss
