"""``save`` and ``load``."""

import os
from pathlib import Path
from typing import Any

from sklearn.exceptions import NotFittedError

from hingemix.io._atomic import write_file
from hingemix.io._models.container import pack, unpack
from hingemix.io._models.decoding import Decoder
from hingemix.io._models.encoding import Encoder
from hingemix.io._models.preparation import Preparation
from hingemix.io._models.prepared import PreparedModel
from hingemix.io._models.schemas import has_schema, is_fitted

# What Python and NumPy raise when a document has the wrong structure.
_MALFORMED = (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def save(model: Any, path: str | os.PathLike) -> None:
    """Write a fitted model to a ``.hmx`` file, which every later release can load.

    An earlier file at ``path`` stays whole until the new one is on disk.

    Parameters
    ----------
    model : a fitted hingemix estimator, or what `load` returned
    path : str or path-like

    Raises
    ------
    ValueError
        If the model is not fitted, or holds code or another library's estimator: a callable
        kernel, say, or scikit-learn's trees as members.
    """
    write_file(path, model_bytes(model))


def model_bytes(model: Any) -> bytes:
    """The contents of the file that ``save`` writes."""
    estimator = model.estimator if isinstance(model, PreparedModel) else model
    name, encoder = type(estimator).__name__, Encoder()
    if has_schema(estimator) and not is_fitted(estimator):
        raise NotFittedError(f"This {name} is not fitted, so there is nothing to save.")
    try:
        document = {"model": encoder.encode(estimator, "model")}
        if not has_schema(estimator):
            raise ValueError("it is not an estimator. The order is save(model, path)")
    except ValueError as error:
        raise ValueError(f"Cannot save this {name}: {str(error).rstrip('.')}.") from None
    if isinstance(model, PreparedModel):
        document["preparation"] = encoder.fields(model.preparation.stored(), "preparation")
    return pack(document, encoder.tensors)


def load(path: str | os.PathLike) -> Any:
    """Read a model that `save` or a command wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator
        If a command fitted it to a table or to scaled features, it is wrapped: the wrapper's
        methods take raw rows, and match a data frame's columns by name. The estimator itself is
        then ``.estimator``, and ``.transform(X)`` gives the rows that it sees.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or comes from a newer release.
    """
    estimator, preparation = _read(Path(path))
    if preparation is None or preparation.is_idle:
        return estimator
    return PreparedModel(estimator, preparation)


def read_model(path: str | os.PathLike) -> PreparedModel:
    """``load`` for commands: every model comes with the columns that a data file must supply."""
    estimator, preparation = _read(Path(path))
    return PreparedModel(estimator, preparation or Preparation.implied_by(estimator))


def _read(path: Path) -> tuple[Any, Preparation | None]:
    document, tensors = unpack(path)
    decoder = Decoder(tensors)
    try:
        estimator = decoder.decode(document["model"])
        if not (has_schema(estimator) and hasattr(estimator, "n_features_in_")):
            raise ValueError("it holds no fitted model")
        if "preparation" not in document:
            return estimator, None
        state = decoder.state(document["preparation"], "preparation")
        return estimator, Preparation.restored(state, estimator.n_features_in_)
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {str(error)[:400].rstrip('.')}.") from None
    except _MALFORMED as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise ValueError(f"{path} is damaged: its description is malformed ({cause}).") from None
