import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.datasets import make_blobs
from sklearn.metrics import hinge_loss

from hingemix import LinearSVC

torch = pytest.importorskip("torch")
from hingemix.torch import HingeLoss, SVMHead  # noqa: E402


def problem(n_classes):
    X, y = make_blobs(60, 3, centers=n_classes, center_box=(-1, 1), random_state=0)
    return X, 2 * y - 1 if n_classes == 2 else y


def test_values():
    scores, y = torch.tensor([2.0, 0.5, 3.0]), torch.tensor([1, 1, -1])
    assert HingeLoss()(scores, y) == HingeLoss()(scores[:, None], y) == hinge_loss(y, scores)
    assert HingeLoss(True, "none")(scores, y[:, None]).tolist() == [0, 0.25, 16]
    assert HingeLoss(reduction="sum")(scores[None], torch.tensor([1])) == 3 + 0.5 + 4


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_gradients_and_training_to_the_exact_objective(n_classes, loss):
    X, y = problem(n_classes)
    features, target = torch.tensor(X), torch.tensor(y)
    torch.manual_seed(0)
    head = SVMHead(3, n_classes, C=0.5, loss=loss, dtype=torch.float64)

    def objective(rows=features, *_):
        return head.objective(head(rows), target, len(y))

    assert torch.autograd.gradcheck(objective, (features.clone().requires_grad_(), head.weight))
    optimiser = torch.optim.Adam(head.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.992)
    for _ in range(800):
        optimiser.zero_grad()
        objective().backward()
        optimiser.step()
        schedule.step()
    sides = [y == k for k in (range(3) if n_classes == 3 else [1])]
    best = sum(LinearSVC(C=0.5, loss=loss).fit(X, side).certificate_.primal for side in sides)
    assert objective().item() * 0.5 * len(y) == pytest.approx(best, rel=5e-4)


@pytest.mark.parametrize("kind", [LinearSVC, svm.LinearSVC])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_conversion_both_ways(kind, intercept, n_classes):
    X, y = problem(n_classes)
    model = kind(C=0.3, fit_intercept=intercept).fit(X, np.char.add("c", y.astype(str)))
    head = SVMHead.from_linear_svc(model)
    assert_allclose(head(torch.tensor(X).float()).detach(), model.decision_function(X), atol=1e-5)
    back = head.to_linear_svc()
    assert_array_equal(back.predict(X), model.predict(X))
    assert (back.C, back.fit_intercept) == (0.3, intercept)


def test_a_class_without_weight_stays_unpredicted_in_a_head():
    X, y = problem(3)
    model = LinearSVC(fit_intercept=False).fit(X, y, sample_weight=y != 1)
    scores = SVMHead.from_linear_svc(model, dtype=torch.float64)(torch.tensor(X))
    assert_allclose(scores.detach(), model.decision_function(X))


@pytest.mark.parametrize(
    ("shape", "labels", "message"),
    [
        ((2,), [0, 1], r"-1 or \+1"),
        ((2, 3), [0, 3], "0 to 2; got 3"),
        ((2, 3), [0, -1], "0 to 2; got -1"),
        ((2,), [1, 1, 1], "shapes"),
    ],
)
def test_wrong_labels(shape, labels, message):
    with pytest.raises(ValueError, match=message):
        HingeLoss()(torch.zeros(shape), torch.tensor(labels))
