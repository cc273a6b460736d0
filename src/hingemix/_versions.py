"""The software that made a result, for results files and reports."""

import platform
from importlib.metadata import version


def versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("hingemix", "numpy", "scipy", "scikit-learn")}
    return packages | {"python": platform.python_version()}
