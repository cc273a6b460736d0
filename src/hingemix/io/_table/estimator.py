"""`TableModel`: an estimator on a table's raw columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.utils import Tags, TransformerTags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.rows import Floats, Matrix
from hingemix._sklearn_private import HasMethods, StrOptions
from hingemix._streaming import load_together
from hingemix._validation import all_or_nothing, check_target, check_weights
from hingemix.io._data import Dataset, Split, refuse_missing
from hingemix.io._data.dataset import describe_columns, find_cells
from hingemix.io._data.pieces import is_streamed
from hingemix.io._data.request import as_list, quoted
from hingemix.io._table.columns import (
    as_dataset,
    identifiers,
    match_names,
    named_columns,
    without_columns,
)
from hingemix.io._table.dates import DATE_ORDERS
from hingemix.io._table.fitting import (
    N_FOLDS,
    calibrated,
    cross_validate,
    fit_prepared,
    is_mixture,
    make_folds,
)
from hingemix.io._table.preparation import SCALINGS, Preparation
from hingemix.io._table.prepared import PreparedModel, check_numbers


def _has(method: str) -> Callable[[Any], bool]:
    def check(model: Any) -> bool:
        if "_model" in vars(model):
            return model._model.has(method)
        will_have = method.endswith("proba") and model.calibrate and is_classifier(model.estimator)
        return will_have or hasattr(model.estimator, method)

    return check


class TableModel(MetaEstimatorMixin, BaseEstimator):
    """An estimator on raw columns: numbers, categories, dates, free text and missing cells.

    It learns how to turn the columns into features, and fits the estimator to those. Columns are
    matched by name, whatever their order and case. It is what ``hingemix fit`` saves for a table,
    and what `load` then returns.

    Parameters
    ----------
    estimator : estimator
        Any of scikit-learn's kind. `SVCCV` and `SVRCV` learn the preparation inside each fold.
        In a loaded model, this is the fitted estimator.
    scale : {"standard", "range", "max", "none"}, default="standard"
        Give each numeric column mean 0 and deviation 1, or the range from −1 to 1; divide all by
        the largest value; or leave them.
    fill_missing : bool, default=True
        Give a missing number its column's median.
    encoding : {"auto", "one-hot"}, default="auto"
        Each category gets a 0/1 feature, and dates get a trend and seasons. "auto" also pools rare
        categories, and turns free text into TF-IDF. A mixture uses the numeric columns only.
    text : str or list of str, default=None
        Columns to keep as text, even if they look like numbers, dates or identifiers.
    date_order : {"dmy", "mdy", "ymd"}, default=None
        How to read dates such as 03/04/2020. By default the dates must show it.
    drop_identifiers : bool, default=True
        Leave out texts that never repeat, and numbers that seldom do under a name such as "id".
    scale_target : bool, default=True
        Fit a regressor to standardised targets. Predictions are in the targets' own units.
    calibrate : bool, default=False
        Cross-validate in five folds as well. A classifier then has ``predict_proba``, and
        predicts the most probable class unless it has class weights. A regressor then has
        ``predict_interval``.
    random_state : int, RandomState or None, default=0
        Draws the folds of ``calibrate``. None takes NumPy's global generator.

    Attributes
    ----------
    estimator_ : estimator
        The fitted estimator. Its attributes, such as ``classes_``, ``certificate_`` and ``coef_``,
        are this model's too. They describe the prepared features and targets.
    notes_ : list of str
        What became of the columns, a sentence for each choice.
    n_features_in_ : int
        The number of raw columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    Notes
    -----
    A model that a command fitted without ``--auto`` gives the estimator's own ``n_features_in_``
    and, for an ensemble, its ``estimator_``.

    References
    ----------
    Kaufman, Rosset and Perlich, "Leakage in data mining", KDD 2011.

    Examples
    --------
    >>> from hingemix import SVC, TableModel
    >>> trees = {"height": [1, 2, None, 9, 8], "soil": ["clay", "Clay ", "clay", "sand", "sand"]}
    >>> model = TableModel(SVC(C=10)).fit(trees, ["ash", "ash", "ash", "oak", "oak"])
    >>> model.get_feature_names_out().tolist()
    ['height', 'soil=clay', 'soil=sand']
    >>> model.predict({"Soil": "SAND", "Height": 7}).tolist()
    ['oak']
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [HasMethods(["fit"])],
        "scale": [StrOptions({"none", *SCALINGS})],
        "fill_missing": ["boolean"],
        "encoding": [StrOptions({"auto", "one-hot"})],
        "text": [None, str, list, tuple],
        "date_order": [None, StrOptions(set(DATE_ORDERS))],
        "drop_identifiers": ["boolean"],
        "scale_target": ["boolean"],
        "calibrate": ["boolean"],
        "random_state": ["random_state"],
    }
    _model: PreparedModel

    def __init__(
        self,
        estimator: Any,
        *,
        scale: str = "standard",
        fill_missing: bool = True,
        encoding: str = "auto",
        text: str | list[str] | None = None,
        date_order: str | None = None,
        drop_identifiers: bool = True,
        scale_target: bool = True,
        calibrate: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.scale = scale
        self.fill_missing = fill_missing
        self.encoding = encoding
        self.text = text
        self.date_order = date_order
        self.drop_identifiers = drop_identifiers
        self.scale_target = scale_target
        self.calibrate = calibrate
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        inner = get_tags(self.estimator)
        allow_nan = self.fill_missing or inner.input_tags.allow_nan
        inputs = replace(
            inner.input_tags, sparse=True, allow_nan=allow_nan, categorical=False, string=True
        )
        return replace(inner, input_tags=inputs, transformer_tags=TransformerTags())

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, **parameters: Any) -> Self:
        """Learn the preparation, and fit a copy of the estimator.

        Parameters
        ----------
        X : table
            A pandas or Polars frame, a dictionary of columns, a list of dictionaries, a split from
            `read_data`, or an array.
        y : array-like of shape (n_samples,), default=None
            The targets; by default, those of a split.
        **parameters
            For the estimator's ``fit``: ``sample_weight``, or a search's ``groups``. Weights do
            not count in the preparation.

        Returns
        -------
        self
            The fitted model. If the fit is refused, the model stays as it was.
        """
        self._validate_params()
        X, y, *values = load_together(X, y, *parameters.values())
        parameters = dict(zip(parameters, values, strict=True))
        data, names, kept_as_text = self._read(X, y)
        n_columns, notes = data.train.X.shape[1] + len(data.train.text), []
        unused = identifiers(data, counters=False) if self.drop_identifiers else []
        if 0 < len(unused := [one for one in unused if one not in kept_as_text]) < n_columns:
            data = without_columns(data, unused)
            notes.append(f"Left out, as identifiers: {quoted(unused)}.")
        preparation = self._learn_preparation(data, kept_as_text)
        rows, estimator = data.train, clone(self.estimator)
        model = fit_prepared(
            estimator, preparation, rows, scale_target=self.scale_target, **parameters
        )
        if self.calibrate and (is_classifier(estimator) or is_regressor(estimator)):
            model = self._calibrated(model, rows, parameters.get("sample_weight"))
        self._model = replace(model, notes=(*notes, *preparation.notes(rows)))
        record_columns(self, n_columns, names)
        return self

    def _read(self, X: Any, y: Any) -> tuple[Dataset, list[str] | None, list[str]]:
        """The training rows, the names that X gives its columns, and those of ``text``."""
        if isinstance(X, Dataset) or (isinstance(X, Split) and is_streamed(X)):
            raise ValueError("Pass one split of the data, in memory, such as data.train.")
        if isinstance(X, Split):
            y, has_columns = X.y if y is None else y, X._names is not None or X.text
            numeric = X._names or [
                f"column{j + 1}" for j in range(X.X.shape[1] * bool(has_columns))
            ]
            X = dict(zip(numeric, X.X.T, strict=True)) | X.text if has_columns else X.X
        columns = named_columns(X)
        names = None if columns is None else list(columns)
        if columns is None and _has_text(X):
            columns = _by_position(X, None)
        text = match_names(as_list(self.text), columns or ())
        if unknown := [name for name in as_list(self.text) if name not in text]:
            raise ValueError(f"text names columns that X lacks: {quoted(unknown)}.")
        kept = list(text.values())
        data = Dataset(Split(check_numbers(X))) if columns is None else as_dataset(columns, kept)
        target_name = getattr(y, "name", None)
        if get_tags(self.estimator).target_tags.required:
            y = check_target(self, data.train.X, _without_gaps(y))
        rows = replace(data.train, y=None if y is None else np.asarray(y))
        target_name = target_name if isinstance(target_name, str) and target_name else None
        return replace(data, train=rows, target_name=target_name), names, kept

    def _learn_preparation(self, data: Dataset, kept_as_text: list[str]) -> Preparation:
        if len(infinite := find_cells(data.train.X, np.isinf)[1]):
            raise ValueError(f"X contains infinity, in {describe_columns(data, infinite)}.")
        if not get_tags(self).input_tags.allow_nan:
            refuse_missing(data)
        # A Gaussian collapses on a feature of zeros and ones.
        use_text = get_tags(self.estimator).estimator_type != "density_estimator"
        if is_mixture(self.estimator) and not (use_text or data.train.X.shape[1]):
            raise ValueError("A mixture needs numeric columns, and the table has none.")
        found = Preparation.learn(
            data,
            scale=self.scale,
            fill=self.fill_missing,
            use_text=use_text,
            is_automatic=self.encoding == "auto",
            never_dates=kept_as_text,
            date_order=self.date_order,
        )
        y = data.train.y
        has_text_target = y is not None and y.ndim == 1 and isinstance(y[0], str)
        return replace(found, layout=replace(found.layout, text_target=has_text_target))

    def _calibrated(self, model: PreparedModel, rows: Split, weights: Any) -> PreparedModel:
        if getattr(model.estimator, "probability", False):
            return model
        folds = make_folds(model.estimator, rows, N_FOLDS, self.random_state)
        if weights is None:
            return calibrated(model, cross_validate(model, rows, folds))[0]
        weights = check_weights(weights, rows.X.shape[0])
        held_out = cross_validate(model, rows, folds, sample_weight=weights)
        return calibrated(model, held_out, np.concatenate([weights[test] for _, test in folds]))[0]

    def _prepared(self) -> PreparedModel:
        check_is_fitted(self)
        if self.date_order is None:
            return self._model
        return replace(self._model, preparation=self.preparation.with_date_order(self.date_order))

    def _named(self, X: Any) -> Any:
        """An array has all the columns of the training rows, in their order."""
        own, used = vars(self), self._model.preparation.column_names
        if "n_features_in_" not in own or isinstance(X, Split | Dataset):
            return X
        if used and named_columns(X) is not None:
            return X
        if not _has_text(X):
            X = check_numbers(X)
        if (width := np.shape(X)[1]) != self.n_features_in_:
            raise ValueError(
                f"X has {width} features, but TableModel is expecting {self.n_features_in_} "
                "features as input."
            )
        return _by_position(X, own.get("feature_names_in_")) if used else X

    def _call(self, method: str, X: Any) -> Any:
        return self._prepared().call(method, self.transform(X))

    def _explain(self, X: Any, background: Any) -> Any:
        model = self._prepared()
        return model._explain(
            self._named(X), None if background is None else self._named(background)
        )

    def fit_transform(self, X: Any, y: Any = None, **parameters: Any) -> Matrix:
        """``fit``, and then ``transform``.

        Parameters
        ----------
        X, y, **parameters
            As for ``fit``.

        Returns
        -------
        ndarray or CSR matrix of shape (n_samples, n_features)
            The features of the training rows.
        """
        return self.fit(X, y, **parameters).transform(X)

    def transform(self, X: Any) -> Matrix:
        """Fill, scale and encode raw rows.

        Parameters
        ----------
        X : table
            The rows, in any form that ``fit`` takes, or one row as a dictionary.

        Returns
        -------
        ndarray or CSR matrix of shape (n_samples, n_features)
            What the estimator sees: the numeric columns, and then the features of each other one.
        """
        return self._prepared().transform(self._named(X))

    @available_if(_has("predict"))
    def predict(self, X: Any) -> NDArray:
        """The classes, or a regressor's predictions in the targets' own units.

        Parameters
        ----------
        X : table
            The rows, in any form that ``fit`` takes, or one row as a dictionary.

        Returns
        -------
        ndarray of shape (n_samples,)
            A prediction for each row.
        """
        return self._call("predict", X)

    @available_if(_has("decision_function"))
    def decision_function(self, X: Any) -> Floats:
        """The estimator's decisions, moved to agree with ``predict`` if they are calibrated.

        Parameters
        ----------
        X : table
            The rows, in any form that ``fit`` takes, or one row as a dictionary.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, a positive value favours the second.
        """
        return self._call("decision_function", X)

    @available_if(_has("predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class.

        Parameters
        ----------
        X : table
            The rows, in any form that ``fit`` takes, or one row as a dictionary.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        return self._call("predict_proba", X)

    @available_if(_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of ``predict_proba``.

        Parameters
        ----------
        X : table
            The rows, in any form that ``fit`` takes, or one row as a dictionary.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        return self._call("predict_log_proba", X)

    @available_if(_has("score_samples"))
    def score_samples(self, X: Any) -> Floats:
        """A mixture's log-density of the prepared features, or a one-class model's scores.

        Parameters
        ----------
        X : table
            The rows, in any form that ``fit`` takes, or one row as a dictionary.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower for a more unusual row.
        """
        return self._call("score_samples", X)

    @available_if(lambda self: is_regressor(self.estimator))
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """An interval around each prediction, from the held-out errors of ``calibrate=True``.

        Parameters
        ----------
        X : table
            The rows, in any form that ``fit`` takes, or one row as a dictionary.
        coverage : float, default=0.9
            The share of new rows whose targets should lie in their intervals.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and upper ends. All intervals have one width.
        """
        ends = self._prepared().interval_ends(coverage)
        return self.predict(X)[:, None] + ends

    @available_if(_has("score"))
    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The estimator's score: accuracy, R², or a mixture's mean log-density.

        Parameters
        ----------
        X : table
            The rows, in any form that ``fit`` takes, or one row as a dictionary.
        y : array-like of shape (n_samples,), default=None
            Their true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as two copies of the row.

        Returns
        -------
        float
            Higher is better.
        """
        X, y, sample_weight = load_together(X, y, sample_weight)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._prepared().call("score", self.transform(X), y, **weights)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """The names of the features that ``transform`` gives.

        Parameters
        ----------
        input_features : None
            Not used; scikit-learn passes it.

        Returns
        -------
        ndarray of shape (n_features,)
            Names such as "age", "town=Oslo", "town:rare", "sold:trend" and "review:good".
        """
        preparation = self._prepared().preparation
        unnamed = (f"x{j}" for j in range(preparation.width))
        return np.array(preparation.feature_names or list(unnamed), object)

    def __getattr__(self, name: str) -> Any:
        model = vars(self).get("_model")
        if model is None or name.startswith("_"):
            raise AttributeError(f"This TableModel has no {name!r}.")
        if name == "notes_":
            return list(model.notes)
        if name == "estimator_":
            return getattr(model.estimator, name, model.estimator)
        return getattr(model, name)


def record_columns(table: TableModel, n_columns: int, names: Any) -> None:
    """Set the attributes of a fit, beside ``_model``."""
    attributes = table.__dict__
    attributes.pop("feature_names_in_", None)
    attributes.update(estimator_=table._model.estimator, n_features_in_=n_columns)
    if names is not None:
        attributes["feature_names_in_"] = np.array(names, object)


def as_table_model(model: PreparedModel, **parameters: Any) -> TableModel:
    """A fitted `TableModel`. By default it has the parameters of a command without ``--auto``."""
    preparation = model.preparation
    plain: dict[str, Any] = {
        "scale": preparation.scale,
        "fill_missing": preparation.fills is not None,
    }
    plain |= {"encoding": "one-hot", "drop_identifiers": False, "scale_target": False}
    table = TableModel(model.estimator, **plain | parameters)
    table._model = model
    return table


def _without_gaps(y: Any) -> Any:
    if y is not None and (labels := np.asarray(y)).dtype.kind in "fO" and labels.ndim == 1:
        is_gap = [
            str(one) in ("None", "nan", "<NA>") and not isinstance(one, str) for one in labels
        ]
        if any(is_gap):
            raise ValueError(
                f"y contains NaN: {sum(is_gap):,} of its rows have no target. Leave them out."
            )
    return y


def _has_text(X: Any) -> bool:
    if sparse.issparse(X) or (hasattr(X, "dtype") and X.dtype.kind not in "OUT"):
        return False
    cells = np.asarray(X, object)
    return cells.ndim == 2 and any(isinstance(cell, str) for cell in cells.flat)


def _by_position(X: Any, names: Any) -> dict[str, Any]:
    cells = X.toarray() if sparse.issparse(X) else np.asarray(X, getattr(X, "dtype", object))
    names = [f"x{j}" for j in range(cells.shape[1])] if names is None else names
    return dict(zip(names, cells.T, strict=True))
