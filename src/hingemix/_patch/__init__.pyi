from .fallback import summary as summary
from .install import patch_sklearn as patch_sklearn
from .install import unpatch_sklearn as unpatch_sklearn
