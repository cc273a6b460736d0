"""A linear SVM as a network's last layer.

``LinearSVC`` minimises ½‖W‖² + C Σ loss over N rows. Divided by CN, that is the mean loss plus
‖W‖² / 2CN, of which a mini-batch gives an unbiased estimate.
"""

from __future__ import annotations

import math
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from hingemix.svm import LinearSVC
from hingemix.torch._loss import HingeLoss


class SVMHead(nn.Linear):
    """A linear layer that gives an SVM's scores, with the objective that trains it.

    Parameters
    ----------
    in_features : int
        The width of the layer below.
    n_classes : int, default=2
        Two classes have one score, of shape ``(N,)``, and labels of ±1. More have a score each.
    C : float, default=1.0
        The weight of the loss against the penalty, as in ``LinearSVC``.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The loss that ``objective`` uses.
    bias : bool, default=True
        Whether there is an intercept. It is not penalised.
    device : torch.device or str, default=None
        Where the weights are kept; by default, on PyTorch's default device.
    dtype : torch.dtype, default=None
        The type of the weights; by default, PyTorch's default type.

    Attributes
    ----------
    classes : ndarray
        The labels that ``to_linear_svc`` gives the classes.

    References
    ----------
    .. [1] Y. Tang, "Deep learning using linear support vector machines", arXiv:1306.0239, 2013.

    Examples
    --------
    >>> import torch
    >>> from hingemix.torch import SVMHead
    >>> X, y = torch.tensor([[-1.0], [1.0]]), torch.tensor([-1, 1])
    >>> head = SVMHead(1)
    >>> optimiser = torch.optim.SGD(head.parameters(), lr=0.1)
    >>> for _ in range(50):
    ...     optimiser.zero_grad()
    ...     head.objective(head(X), y, n_rows=2).backward()
    ...     optimiser.step()
    >>> head.to_linear_svc(["no", "yes"]).predict([[2.0]]).tolist()
    ['yes']
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int = 2,
        *,
        C: float = 1.0,
        loss: str = "squared_hinge",
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if n_classes < 2:
            raise ValueError(f"n_classes must be at least 2; got {n_classes}.")
        if not 0 < C < math.inf:
            raise ValueError(f"C must be a positive, finite number; got {C}.")
        if loss not in ("hinge", "squared_hinge"):
            raise ValueError(f'loss must be "hinge" or "squared_hinge"; got {loss!r}.')
        super().__init__(in_features, 1 if n_classes == 2 else n_classes, bias, device, dtype)
        self.C = C
        self.loss = loss
        self.classes = np.array([-1, 1]) if n_classes == 2 else np.arange(n_classes)

    def forward(self, input: Tensor) -> Tensor:
        """The scores of a batch.

        Parameters
        ----------
        input : Tensor of shape (N, in_features)
            The output of the layer below.

        Returns
        -------
        Tensor
            Of shape ``(N,)`` for two classes, and otherwise ``(N, n_classes)``.
        """
        return super().forward(input).squeeze(-1)

    def penalty(self) -> Tensor:
        """Half the squared norm of the weights."""
        return self.weight.square().sum() / 2

    def objective(self, scores: Tensor, target: Tensor, n_rows: int) -> Tensor:
        """A batch's mean loss plus its share of the penalty.

        On the whole training set this is ``LinearSVC``'s objective divided by ``C * n_rows``.

        Parameters
        ----------
        scores : Tensor of shape (N,) or (N, n_classes)
            The scores of a batch.
        target : Tensor of shape (N,)
            Labels of ±1 for one score in each row, and otherwise class indices.
        n_rows : int
            The size of the whole training set.

        Returns
        -------
        Tensor
            A scalar to minimise.
        """
        if not n_rows > 0:
            raise ValueError(f"n_rows must be the size of the training set; got {n_rows}.")
        mean_loss = HingeLoss(squared=self.loss == "squared_hinge")(scores, target)
        return mean_loss + self.penalty() / (self.C * n_rows)

    @classmethod
    def from_linear_svc(
        cls,
        model: LinearSVC,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """A head with the weights, classes, ``C`` and loss of a ``LinearSVC``.

        Parameters
        ----------
        model : LinearSVC
            A fitted model, hingemix's or scikit-learn's.
        device : torch.device or str, default=None
            Where the weights are kept; by default, on PyTorch's default device.
        dtype : torch.dtype, default=None
            The type of the weights; by default, PyTorch's default type.

        Returns
        -------
        SVMHead
            A layer whose scores are the model's decision function.
        """
        if not (hasattr(model, "loss") and hasattr(model, "multi_class")):
            raise ValueError(f"Expected a LinearSVC; got {type(model).__name__}.")
        check_is_fitted(model)
        # After sparsify(), the coefficients are a sparse matrix.
        coef = sparse.csr_array(model.coef_).toarray()
        head = cls(
            coef.shape[1],
            len(model.classes_),
            C=model.C,
            loss=model.loss,
            bias=model.fit_intercept or bool(np.any(model.intercept_)),
            device=device,
            dtype=dtype,
        )
        head.classes = model.classes_.copy()
        with torch.no_grad():
            head.weight.copy_(torch.from_numpy(coef))
            if head.bias is not None:
                head.bias.copy_(torch.from_numpy(model.intercept_.copy()))
        return head

    def to_linear_svc(self, classes: ArrayLike | None = None) -> LinearSVC:
        """A fitted ``LinearSVC`` with these weights.

        Parameters
        ----------
        classes : array-like, default=None
            Its labels, distinct and sorted; by default, ``self.classes``.

        Returns
        -------
        LinearSVC
            No solver has run, so it has no ``certificate_``.
        """
        labels = np.array(self.classes if classes is None else classes)
        if labels.shape != self.classes.shape or not np.array_equal(labels, np.unique(labels)):
            raise ValueError(f"classes must be {len(self.classes)} distinct labels, sorted.")
        model = LinearSVC(C=self.C, loss=self.loss, fit_intercept=self.bias is not None)
        bias = torch.zeros(self.out_features) if self.bias is None else self.bias
        model.coef_, model.intercept_ = (
            each.detach().cpu().double().numpy().copy() for each in (self.weight, bias)
        )
        model.classes_, model.n_features_in_ = labels, self.in_features
        model.n_iter_, model._multipliers = 0, None
        return model

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, C={self.C}, loss={self.loss!r}"
