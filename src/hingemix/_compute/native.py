"""Chooses the native module of the widest instruction set that this CPU runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

_MODULE_PREFIX = "hingemix._compute._native_"
_cpu = import_module("hingemix._compute._cpu")

#: The levels that were built and that this CPU runs, narrowest first.
LEVELS: tuple[str, ...] = tuple(
    name for name in _cpu.supported_levels() if find_spec(_MODULE_PREFIX + name)
)
_HAS_SEPARATE_ADDERS: bool = _cpu.has_separate_adders()


def _load(name: str) -> ModuleType:
    if name not in LEVELS:
        raise ImportError(
            f"HINGEMIX_LEVEL is {name!r}, but the levels on this machine are {', '.join(LEVELS)}."
        )
    return import_module(_MODULE_PREFIX + name)


_module = _load(os.environ.get("HINGEMIX_LEVEL") or LEVELS[-1])


def core() -> ModuleType:
    """The native module in use."""
    return _module


def level() -> str:
    """The name of the instruction set in use."""
    return _module.__name__.removeprefix(_MODULE_PREFIX)


def adds_beside_products() -> bool:
    """Whether a loop gains by trading multiplications for additions."""
    return _HAS_SEPARATE_ADDERS and level() != "baseline"


@contextmanager
def using_level(name: str) -> Iterator[None]:
    """Switch the whole process to another level. Native objects do not cross levels."""
    global _module
    previous, _module = _module, _load(name)
    try:
        yield
    finally:
        _module = previous
