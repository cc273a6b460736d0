"""The soft-margin and squared-slack derivations, by SymPy and against the solvers."""

import numpy as np
import pytest
from scipy import optimize

import hingemix

sympy = pytest.importorskip("sympy")

N, D = 24, 3
_random = np.random.default_rng(0)
Y = np.resize([1.0, -1.0], N)
X = _random.normal(size=(N, D)) + 0.6 * Y[:, None] + 1
Q = np.outer(Y, Y) * (X @ X.T)


def solve_primal(objective):
    """Minimises objective(w, ξ) under the 2N constraints, with SciPy. Gives the value, w and b."""
    found = optimize.minimize(
        lambda v: objective(v[:D], v[D + 1 :]),
        np.r_[np.ones(D), 0, np.full(N, 5)],
        method="SLSQP",
        bounds=[(None, None)] * (D + 1) + [(0, None)] * N,
        constraints={"type": "ineq", "fun": lambda v: Y * (X @ v[:D] + v[D]) - 1 + v[D + 1 :]},
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    return found.fun, found.x[:D], found.x[D]


def solve_dual(objective, upper, length=N):
    """Minimises over multipliers in [0, upper], the first N of which have Σ αᵢyᵢ = 0."""
    found = optimize.minimize(
        objective,
        np.zeros(length),
        method="SLSQP",
        bounds=[(0, upper)] * length,
        constraints={"type": "eq", "fun": lambda v: v[:N] @ Y},
        options={"ftol": 1e-13, "maxiter": 1000},
    )
    return found.fun, found.x


def kernel_multipliers(**options):
    model = hingemix.SVC(kernel="linear", tol=1e-8, **options).fit(X, Y)
    alpha = np.zeros(N)
    alpha[model.support_] = model.dual_coef_[0] * Y[model.support_]
    return alpha


def vector(name, length):
    return sympy.Matrix(sympy.symbols(f"{name}:{length}"))


class Symbols:
    """Three rows in two dimensions, with every quantity a symbol."""

    X = sympy.Matrix(3, 2, sympy.symbols("x:3:2"))
    y, alpha, other, xi = (vector(name, 3) for name in ("y", "alpha", "other", "xi"))
    w = vector("w", 2)
    b, C = sympy.symbols("b C")
    ones = sympy.ones(3, 1)
    signed = sympy.diag(*y) * X
    Q = signed * signed.T
    constraints = alpha.dot(ones - xi - signed * w - b * y) - other.dot(xi)


def test_the_lagrangian_reduces_to_the_dual():
    s = Symbols
    L = s.w.dot(s.w) / 2 + s.C * sum(s.xi) + s.constraints
    stationary = sympy.solve([L.diff(v) for v in (*s.w, *s.xi)], [*s.w, *s.other])
    assert (s.w.subs(stationary) - s.signed.T * s.alpha).expand().is_zero_matrix
    assert (s.alpha + s.other).subs(stationary) == s.C * s.ones
    dual = sum(s.alpha) - s.alpha.dot(s.Q * s.alpha) / 2
    assert (L.subs(stationary) - dual).expand() == (-s.b * s.alpha.dot(s.y)).expand()


def test_constraints_hinge_and_dual_have_one_optimum():
    C = 0.7
    value, w, b = solve_primal(lambda w, xi: w @ w / 2 + C * xi.sum())
    hinge = hingemix.LinearSVC(loss="hinge", C=C, tol=1e-9).fit(X, Y)
    losses = np.maximum(0, 1 - Y * hinge.decision_function(X))
    assert (hinge.coef_**2).sum() / 2 + C * losses.sum() == pytest.approx(value, rel=1e-6)

    negated, alpha = solve_dual(lambda alpha: alpha @ Q @ alpha / 2 - alpha.sum(), C)
    assert [-negated, hinge.certificate_.dual] == pytest.approx([value, value], rel=1e-6)
    assert (alpha * Y) @ X == pytest.approx(w, abs=1e-4)
    assert kernel_multipliers(C=C) == pytest.approx(alpha, abs=1e-3)
    margins, zero, bound = Y * (X @ w + b), alpha < 1e-6, alpha > C - 1e-6
    assert margins[zero].min() > 1 - 1e-4
    assert margins[bound].max() < 1 + 1e-4
    assert abs(margins[~zero & ~bound] - 1).max() < 1e-4


def test_pegasos_minimises_the_same_objective_over_cn():
    C = 0.5
    exact = hingemix.LinearSVC(loss="hinge", C=C, fit_intercept=False, tol=1e-8).fit(X, Y)
    theta = hingemix.train(np.zeros(D), X, Y, 1_000_000, 1 / (C * N), random_state=0)
    assert theta == pytest.approx(exact.coef_[0], abs=0.02)


def test_leaving_out_the_square_changes_the_model():
    _, squared, _ = solve_primal(lambda w, xi: w @ w / 2 + 0.1 * xi.sum())
    _, unsquared, _ = solve_primal(lambda w, xi: np.linalg.norm(w) / 2 + 0.1 * xi.sum())
    assert np.linalg.norm(squared - unsquared) > 0.1


def test_the_squared_slack_lagrangian_reduces_to_its_dual():
    s = Symbols
    L = s.w.dot(s.w) + s.C * s.xi.dot(s.xi) + s.constraints
    stationary = sympy.solve([L.diff(v) for v in (*s.w, *s.xi)], [*s.w, *s.xi])
    both = s.alpha + s.other
    assert (s.w.subs(stationary) - s.signed.T * s.alpha / 2).expand().is_zero_matrix
    assert (s.xi.subs(stationary) - both / (2 * s.C)).expand().is_zero_matrix
    dual = s.alpha.dot(s.Q * s.alpha) / 4 - sum(s.alpha) + both.dot(both) / (4 * s.C)
    assert (L.subs(stationary) + dual).expand() == (-s.b * s.alpha.dot(s.y)).expand()


def squared_slack_dual(alpha, gamma, C):
    return alpha @ Q @ alpha / 4 - alpha.sum() + ((alpha + gamma) ** 2).sum() / (4 * C)


def test_the_estimator_solves_the_squared_slack_dual_at_half_the_scale():
    C = 3.0
    value, theta, b = solve_primal(lambda theta, xi: theta @ theta + C * xi @ xi)
    negated, both = solve_dual(lambda v: squared_slack_dual(v[:N], v[N:], C), None, 2 * N)
    alpha, gamma = both[:N], both[N:]
    assert -negated == pytest.approx(value, rel=1e-6)
    assert gamma == pytest.approx(0, abs=1e-4)
    assert (alpha * Y) @ X / 2 == pytest.approx(theta, abs=1e-4)
    assert (Y * (1 - alpha / (2 * C)) - X @ theta)[alpha > 1e-3] == pytest.approx(b, abs=1e-4)

    shifted, beta = solve_dual(lambda v: v @ (Q + np.eye(N) / C) @ v / 2 - v.sum(), None)
    assert beta == pytest.approx(alpha / 2, abs=1e-3)
    assert kernel_multipliers(loss="squared_hinge", C=C / 2) == pytest.approx(beta, abs=1e-3)
    model = hingemix.LinearSVC(loss="squared_hinge", C=C / 2, tol=1e-10).fit(X, Y)
    assert [-shifted, model.certificate_.dual] == pytest.approx([value / 2] * 2, rel=1e-6)
    assert [*model.coef_[0], *model.intercept_] == pytest.approx([*theta, b], abs=1e-4)


def test_without_its_sign_constraints_that_dual_is_unbounded():
    # The part of (1, ..., 1) that keeps θ and Σ αᵢyᵢ at zero.
    rows = np.c_[Y[:, None] * X, Y]
    alpha = 1 - rows @ np.linalg.lstsq(rows, np.ones(N))[0]
    assert alpha @ Y == pytest.approx(0, abs=1e-9)
    assert squared_slack_dual(1e6 * alpha, -1e6 * alpha, C=1) < -1e6
