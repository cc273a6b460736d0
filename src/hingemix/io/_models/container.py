"""The bytes of a model file: safetensors, with a versioned JSON document and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

import hingemix
from hingemix._compute.memory import check_size

#: Raise it with every change that an earlier release could not read.
FORMAT = 1
MAX_HEADER_BYTES = 64 * 2**20
_KEY = "hingemix"
_BLANK_CHECKSUM = "0" * 64
_LENGTH_BYTES = 8
# The file's bytes, safetensors' copy of them, and room to check the arrays.
_COPIES_IN_MEMORY = 3


def pack(document: dict[str, Any], tensors: dict[str, NDArray]) -> bytes:
    """The file. Its checksum is the SHA-256 of the same bytes with zeros in its own place."""
    envelope = {"format": FORMAT, "sha256": _BLANK_CHECKSUM, "written_by": hingemix.__version__}
    text = json.dumps(envelope | document, allow_nan=False, separators=(",", ":"))
    _check_header_size(len(text))
    blank = safetensors.numpy.save(tensors, {_KEY: text})
    _check_header_size(int.from_bytes(blank[:_LENGTH_BYTES], "little"))
    return blank.replace(_BLANK_CHECKSUM.encode(), hashlib.sha256(blank).hexdigest().encode(), 1)


def _check_header_size(n_bytes: int) -> None:
    if n_bytes > MAX_HEADER_BYTES:
        raise ValueError(
            f"The model's labels, names and parameters take {n_bytes / 2**20:,.0f} MiB as JSON; "
            f"the limit is {MAX_HEADER_BYTES // 2**20} MiB."
        )


def unpack(path: Path) -> tuple[dict[str, Any], dict[str, NDArray]]:
    """The document and the tensors of a file whose version is known and whose checksum holds."""
    with path.open("rb") as stream:
        start = stream.read(_LENGTH_BYTES + 1)
        length = int.from_bytes(start[:_LENGTH_BYTES], "little")
        if start[_LENGTH_BYTES:] != b"{" or not 0 < length <= MAX_HEADER_BYTES:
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
