"""``save`` and ``load``.

A model file is safetensors, whose header holds a versioned JSON document and a checksum.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

import hingemix
from hingemix._compute.memory import check_size
from hingemix.io._atomic import write_file
from hingemix.io._models.encoding import Decoder, Encoder
from hingemix.io._models.schemas import has_schema, is_fitted
from hingemix.io._models.table_schemas import (
    restored_preparation,
    restored_table,
    stored_preparation,
    stored_table,
)
from hingemix.io._table.estimator import TableModel, as_table_model
from hingemix.io._table.preparation import Preparation
from hingemix.io._table.prepared import PreparedModel

# What Python and NumPy raise when a document has the wrong structure.
_MALFORMED = (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
#: Raise it with every change that an earlier release could not read.
FORMAT = 2
_MAX_HEADER_BYTES = 64 * 2**20
_KEY = "hingemix"
_BLANK_CHECKSUM = "0" * 64
_LENGTH_BYTES = 8
# The file's bytes, safetensors' copy of them, and room to check the arrays.
_COPIES_IN_MEMORY = 3


def save(model: Any, path: str | os.PathLike) -> None:
    """Write a fitted model to a ``.hmx`` file, which every later release can load.

    An earlier file at ``path`` stays whole until the new one is on disk.

    Parameters
    ----------
    model : estimator
        A fitted hingemix estimator, or what `load` returned. Its parameters and all of its
        fitted state are stored. A kernel SVM's support vectors are rows of the training data.
    path : str or path-like
        The file to write. Its folder is created if needed.

    Raises
    ------
    ValueError
        If the model is not fitted, or holds code or another library's estimator: a callable
        kernel, say, or scikit-learn's trees as members.
    OSError
        If the file cannot be written.

    See Also
    --------
    load : Read the file.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from hingemix import SVC, load, save
    >>> model = SVC(C=10).fit([[0], [1], [4], [5]], ["low", "low", "high", "high"])
    >>> with TemporaryDirectory() as folder:
    ...     save(model, Path(folder, "model.hmx"))
    ...     loaded = load(Path(folder, "model.hmx"))
    >>> loaded.C, loaded.predict([[0.5], [4.5]]).tolist()
    (10, ['low', 'high'])
    """
    write_file(path, model_bytes(model))


def model_bytes(model: Any) -> bytes:
    """The contents of the file that ``save`` writes."""
    table = model if isinstance(model, TableModel) else None
    if table is not None:
        if not table.__sklearn_is_fitted__():
            raise NotFittedError("This TableModel is not fitted, so there is nothing to save.")
        model = table._model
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
        document["preparation"] = encoder.fields(
            stored_preparation(model.preparation), "preparation"
        )
    if table is not None and "n_features_in_" in vars(table):
        document["table"] = encoder.fields(stored_table(table), "table")
    return pack(document, encoder.tensors)


def load(path: str | os.PathLike) -> Any:
    """Read a model that `save` or a command wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        A ``.hmx`` file from this release or an earlier one.

    Returns
    -------
    estimator
        The fitted estimator. If a command fitted it to a table or to scaled features, it is in a
        `TableModel`, whose methods take raw rows and match columns by name. The fitted estimator
        itself is then ``.estimator``, and ``.transform(X)`` gives its features.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or comes from a newer release.
    OSError
        If the file cannot be opened.

    See Also
    --------
    save : Write such a file.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from hingemix import LinearSVC, certify, load, save
    >>> X, y = [[0], [1], [4], [5]], [0, 0, 1, 1]
    >>> with TemporaryDirectory() as folder:
    ...     save(LinearSVC().fit(X, y), Path(folder, "model.hmx"))
    ...     model = load(Path(folder, "model.hmx"))
    >>> model.predict([[4.5]]).tolist(), certify(model, X, y).converged
    ([1], True)
    """
    return _read(Path(path))[0]


def read_model(path: str | os.PathLike) -> PreparedModel:
    """``load`` for commands: every model comes with the columns that a data file must supply."""
    model, preparation = _read(Path(path))
    if isinstance(model, TableModel):
        return model._prepared()
    return PreparedModel(model, preparation or Preparation.implied_by(model))


def _read(path: Path) -> tuple[Any, Preparation | None]:
    document, tensors = _unpack(path)
    decoder = Decoder(tensors, document["format"])
    try:
        estimator = decoder.decode(document["model"])
        if not (has_schema(estimator) and hasattr(estimator, "n_features_in_")):
            raise ValueError("it holds no fitted model")
        if "preparation" not in document:
            return estimator, None
        state = decoder.state(document["preparation"], "preparation")
        preparation = restored_preparation(state, estimator.n_features_in_)
        if "table" in document:
            state = decoder.state(document["table"], "table")
            return restored_table(state, estimator, preparation), preparation
        if preparation.is_identity:
            return estimator, preparation
        return as_table_model(PreparedModel(estimator, preparation)), preparation
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {str(error)[:400].rstrip('.')}.") from None
    except _MALFORMED as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise ValueError(f"{path} is damaged: its description is malformed ({cause}).") from None


def pack(document: dict[str, Any], tensors: dict[str, NDArray]) -> bytes:
    """The file. Its checksum is the SHA-256 of the same bytes with zeros in its own place."""
    envelope = {"format": FORMAT, "sha256": _BLANK_CHECKSUM, "written_by": hingemix.__version__}
    text = json.dumps(envelope | document, allow_nan=False, separators=(",", ":"))
    _check_header_size(len(text))
    blank = safetensors.numpy.save(tensors, {_KEY: text})
    _check_header_size(int.from_bytes(blank[:_LENGTH_BYTES], "little"))
    return blank.replace(_BLANK_CHECKSUM.encode(), hashlib.sha256(blank).hexdigest().encode(), 1)


def _check_header_size(n_bytes: int) -> None:
    if n_bytes > _MAX_HEADER_BYTES:
        raise ValueError(
            f"The model's labels, names and parameters take {n_bytes / 2**20:,.0f} MiB as JSON; "
            f"the limit is {_MAX_HEADER_BYTES // 2**20} MiB."
        )


def _unpack(path: Path) -> tuple[dict[str, Any], dict[str, NDArray]]:
    """The document and the tensors of a file whose version is known and whose checksum holds."""
    with path.open("rb") as stream:
        start = stream.read(_LENGTH_BYTES + 1)
        length = int.from_bytes(start[:_LENGTH_BYTES], "little")
        if start[_LENGTH_BYTES:] != b"{" or not 0 < length <= _MAX_HEADER_BYTES:
            raise ValueError(f"{path} is not a hingemix model file, or its start is damaged.")
        document = _read_document(b"{" + stream.read(length - 1), path)
        check_size(_COPIES_IN_MEMORY * path.stat().st_size, f"Loading {path} needs three copies")
        stream.seek(0)
        content = stream.read()
    if not _checksum_holds(content, document.get("sha256")):
        raise ValueError(f"{path} is damaged or cut short: its checksum does not match.")
    try:
        return document, safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: its arrays cannot be read ({error}).") from None


def _read_document(header: bytes, path: Path) -> dict[str, Any]:
    try:
        text = json.loads(header).get("__metadata__", {}).get(_KEY)
        document = None if text is None else json.loads(text)
        version = None if document is None else document["format"]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ValueError(f"{path} is damaged or cut short: its header cannot be read.") from None
    if document is None:
        raise ValueError(f"{path} is not a hingemix model file, or its header is damaged.")
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is damaged: it has no format version.")
    if version > FORMAT:
        raise ValueError(
            f"{path} has format version {version}, from a newer hingemix "
            f"({str(document.get('written_by'))[:20]!r}). This is {hingemix.__version__}, which "
            f"reads up to version {FORMAT}. Upgrade hingemix."
        )
    return document


def _checksum_holds(content: bytes, claimed: object) -> bool:
    if not (isinstance(claimed, str) and claimed.isascii() and len(claimed) == 64):
        return False
    start, view = content.find(claimed.encode()), memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(_BLANK_CHECKSUM.encode())
    digest.update(view[start + len(claimed) :])
    return digest.hexdigest() == claimed
