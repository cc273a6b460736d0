"""Each row's multiplier against its slack, with plain and with squared slack."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from hingemix import SVC

X, classes = make_blobs(80, centers=[(0, 0), (2, 1)], random_state=0)
y = 2 * classes - 1

figure, axes = plt.subplots(1, 2, figsize=(7.4, 3), sharex=True, sharey=True)
titles = {"hinge": "Slack", "squared_hinge": "Squared slack"}
for ax, (loss, title) in zip(axes, titles.items(), strict=True):
    model = SVC(kernel="linear", C=1, loss=loss, tol=1e-8).fit(X, y)
    multipliers = np.zeros(len(y))
    multipliers[model.support_] = np.abs(model.dual_coef_[0])
    ax.axvline(1, color="grey", linestyle="--", linewidth=0.8)
    ax.plot(y * model.decision_function(X), multipliers, "o", markersize=4)
    ax.set(title=title, xlabel=r"$y_i (w^\top x_i + b)$")
axes[0].set_ylabel(r"Multiplier $\beta_i$")
