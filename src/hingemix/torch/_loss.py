"""The hinge loss, which is the soft-margin SVM's slack written without constraints."""

import torch
from torch import Tensor, nn


class HingeLoss(nn.Module):
    """``max(0, 1 - y * score)`` for each row, squared or not.

    Call it with scores and a target. One score for each row, of shape ``(N,)`` or ``(N, 1)``,
    takes labels of ±1. Scores of shape ``(N, K)`` take class indices, and a row's loss is the sum
    of K losses of one class against the rest, as in ``LinearSVC``.

    Parameters
    ----------
    squared : bool, default=False
        Square each term, which makes the loss differentiable.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.

    References
    ----------
    .. [1] C. Cortes and V. Vapnik, "Support-vector networks", Machine Learning 20, 1995.

    Examples
    --------
    >>> import torch
    >>> from hingemix.torch import HingeLoss
    >>> HingeLoss(reduction="none")(torch.tensor([2.0, 0.5, 1.0]), torch.tensor([1, 1, -1]))
    tensor([0.0000, 0.5000, 2.0000])
    """

    def __init__(self, squared: bool = False, reduction: str = "mean") -> None:
        super().__init__()
        if not isinstance(squared, bool):
            raise ValueError(f"squared must be True or False; got {squared!r}.")
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f'reduction must be "mean", "sum" or "none"; got {reduction!r}.')
        self.squared = squared
        self.reduction = reduction

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        """The loss of a batch.

        Parameters
        ----------
        scores : Tensor of shape (N,) or (N, n_classes)
            The scores of a batch.
        target : Tensor of shape (N,)
            Labels of ±1 for one score in each row, and otherwise class indices.

        Returns
        -------
        Tensor
            A scalar or, with ``reduction="none"``, a loss for each row.
        """
        if scores.ndim not in (1, 2) or target.shape not in ((len(scores),), (len(scores), 1)):
            raise ValueError(
                "Expected scores of shape (N,) or (N, K) and one label for each row; got shapes "
                f"{tuple(scores.shape)} and {tuple(target.shape)}."
            )
        scores = scores[:, None] if scores.ndim == 1 else scores
        slack = torch.relu(1 - _signs(target.reshape(-1, 1), scores) * scores)
        losses = (slack.square() if self.squared else slack).sum(dim=1)
        if self.reduction == "none":
            return losses
        return losses.mean() if self.reduction == "mean" else losses.sum()

    def extra_repr(self) -> str:
        return f"squared={self.squared}, reduction={self.reduction!r}"


def _signs(target: Tensor, scores: Tensor) -> Tensor:
    """±1 for each score."""
    n_scores = scores.shape[1]
    if n_scores == 1:
        signs = target.to(scores.dtype)
        wrong = signs.abs() != 1
        rule = "With one score for each row, labels must be -1 or +1 (for 0 and 1, use 2 * y - 1)"
    else:
        own = target == torch.arange(n_scores, device=target.device)
        signs, wrong = 2 * own.to(scores.dtype) - 1, ~own.any(dim=1)
        rule = f"With {n_scores} scores for each row, labels must be indices 0 to {n_scores - 1}"
    if wrong.any():
        raise ValueError(f"{rule}; got {target[wrong].flatten()[0].item()}.")
    return signs
