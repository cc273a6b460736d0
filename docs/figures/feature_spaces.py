"""Two rings, and the same rows among the features of the kernel (aᵀb)²."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_circles

from hingemix import SVC, PolynomialKernelMap, plot

X, y = make_circles(100, noise=0.07, factor=0.5, random_state=0)
squares = PolynomialKernelMap(degree=2, gamma=1, coef0=0).fit_transform(X)[:, [0, 2]]

figure, (left, right) = plt.subplots(1, 2, figsize=(7, 3.4))
plot.decision_boundary(SVC(kernel="poly", degree=2, gamma=1, C=100).fit(X, y), X, y, ax=left)
plot.decision_boundary(SVC(kernel="linear", C=100).fit(squares, y), squares, y, ax=right)
right.set(xlabel="$x_1^2$", ylabel="$x_2^2$")
for ax in left, right:
    ax.get_legend().remove()
