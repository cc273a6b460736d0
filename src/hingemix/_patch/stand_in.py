"""What the stand-ins for scikit-learn's compiled modules share."""

from types import ModuleType
from typing import Any

from hingemix._patch.fallback import require


class StandIn:
    """Takes the place of a compiled module. The functions that it lacks are the module's own."""

    def __init__(self, module: ModuleType) -> None:
        self.module, self._is_verbose = module, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)

    def set_verbosity_wrap(self, verbosity: int) -> None:
        self._is_verbose = bool(verbosity)
        self.module.set_verbosity_wrap(verbosity)

    def require_silence(self) -> None:
        require(not self._is_verbose, "verbose asks for the log of scikit-learn's solver")
