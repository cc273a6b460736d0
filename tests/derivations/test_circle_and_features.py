"""The Lagrange example and the quadratic feature spaces."""

from math import comb

import numpy as np
import pytest

import hingemix

sympy = pytest.importorskip("sympy")

# (a, b): multiplier, value, curvature and kind, as the page's table gives them.
CIRCLE = {
    (1, 0): (-1, 1, 2, "minimum"),
    (-1, 0): (-1, 1, 2, "minimum"),
    (0, 1): (-2, 2, -2, "maximum"),
    (0, -1): (-2, 2, -2, "maximum"),
}


def test_the_steps_on_the_circle():
    a, b, lam = sympy.symbols("a b lambda", real=True)
    L = a**2 + 2 * b**2 + lam * (a**2 + b**2 - 1)
    tangent = sympy.Matrix([-b, a])
    curvature = tangent.dot(sympy.hessian(L, (a, b)) * tangent)
    assert (curvature - 2 * (1 + lam) * b**2 - 2 * (2 + lam) * a**2).expand() == 0
    found = {
        (at[a], at[b]): (at[lam], L.subs(at), curvature.subs(at))
        for at in sympy.solve([L.diff(v) for v in (a, b, lam)], dict=True)
    }
    assert found == {point: row[:3] for point, row in CIRCLE.items()}


def test_the_product_finds_the_same_points():
    from hingemix.lagrange import stationary_points

    found = {
        tuple(each.point.values()): (*each.multipliers, each.value, each.kind)
        for each in stationary_points("a**2 + 2*b**2", ["a**2 + b**2 = 1"])
    }
    assert found == {point: (*row[:2], row[3]) for point, row in CIRCLE.items()}


def features(x1, x2, constant):
    root = sympy.sqrt(2)
    quadratic = [x1**2, root * x1 * x2, x2**2]
    return sympy.Matrix([1, root * x1, root * x2, *quadratic] if constant else quadratic)


@pytest.mark.parametrize("constant", [0, 1])
def test_the_features_give_the_kernel_and_are_those_of_the_product(constant):
    a1, a2, b1, b2 = sympy.symbols("a1 a2 b1 b2")
    product = features(a1, a2, constant).dot(features(b1, b2, constant))
    assert (product - (a1 * b1 + a2 * b2 + constant) ** 2).expand() == 0

    X = np.random.default_rng(0).normal(size=(5, 2))
    expected = np.array([list(features(*row, constant)) for row in X], dtype=float)
    feature_map = hingemix.PolynomialKernelMap(degree=2, gamma=1, coef0=constant)
    assert feature_map.fit_transform(X) == pytest.approx(expected)


@pytest.mark.parametrize(("d", "p", "c"), [(4, 3, 2), (4, 3, 0), (784, 2, 1)])
def test_the_size_of_the_general_space(d, p, c):
    X = np.random.default_rng(0).normal(size=(2, d))
    mapped = hingemix.PolynomialKernelMap(degree=p, gamma=0.5, coef0=c).fit_transform(X)
    assert mapped.shape[1] == (comb(d + p, p) if c else comb(d + p - 1, p))
    assert mapped @ mapped.T == pytest.approx((0.5 * X @ X.T + c) ** p)
