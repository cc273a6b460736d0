"""Support vector machines: estimators, formulations, solvers and certificates."""

import lazy_loader as _lazy

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "Certificate",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "NystroemSVC",
    "NystroemSVR",
    "OneClassSVM",
    "PegasosClassifier",
    "PolynomialKernelMap",
    "certify",
    "train",
]

# The stub says where each name lives. Its names beyond `__all__` are for hingemix's own packages.
__getattr__, _, _ = _lazy.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    return __all__
