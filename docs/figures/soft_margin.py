"""A soft-margin SVM with its slacks, and the hinge loss."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from hingemix import SVC, plot

X, classes = make_blobs(40, centers=[(0, 0), (2.6, 1.6)], cluster_std=1.0, random_state=4)
y = 2 * classes - 1
model = SVC(kernel="linear", C=1).fit(X, y)
w = model.coef_[0]
signed = y * model.decision_function(X)
slack = np.maximum(0, 1 - signed)

figure, (left, right) = plt.subplots(1, 2, figsize=(7.4, 3.4), width_ratios=(4, 3))
plot.decision_boundary(model, X, y, ax=left).get_legend().remove()
on_edge = X + (y * slack)[:, None] * w / (w @ w)
left.plot(*np.stack([X, on_edge]).transpose(2, 0, 1), color="black", linewidth=0.8)
left.set_aspect("equal")

values = np.array([signed.min() - 0.5, 1, signed.max() + 0.5])
right.plot(values, np.maximum(0, 1 - values), color=plot.GREY, zorder=0)
right.scatter(signed, slack, s=18, c=np.take(plot.PALETTE, classes))
right.set(xlabel=r"$y_i (w^\top x_i + b)$", ylabel=r"Slack $\xi_i$")
