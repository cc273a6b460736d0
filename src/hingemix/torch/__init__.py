"""The SVM as a loss and a last layer for PyTorch. Needs the extra ``torch``."""

try:
    import torch as _torch  # noqa: F401
except ImportError as error:
    raise ImportError('hingemix.torch needs PyTorch: pip install "hingemix[torch]"') from error

from hingemix.torch._head import SVMHead
from hingemix.torch._loss import HingeLoss

__all__ = ["HingeLoss", "SVMHead"]
