"""A numerical search for the solutions of F(x) = 0, where F is not polynomial. It may miss some.

Damped Gauss–Newton steps, x ← x − t J⁺F, run 80 times in float64 from random starts of several
sizes. Each distinct end point with a small residual is then refined in 300 digits, until the step
is below the rounding error. A point that has not converged after 14 such steps is dropped.

Nocedal and Wright, "Numerical Optimization", 2nd edition, 2006, sections 10.3 and 11.1.
"""

from collections.abc import Sequence

import numpy as np
import sympy
from numpy.typing import NDArray

from hingemix.lagrange._numbers import (
    ROUNDING_ERROR,
    Point,
    evaluate,
    mp,
    null_space,
    same_point,
    values,
)
from hingemix.lagrange._problem import Problem

_SCALES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e4)
_STARTS_PER_SCALE = 120
_STEP_LENGTHS = 0.25 ** np.arange(8)
# Periodic equations have infinitely many solutions; those nearest the origin are kept.
_MAX_ROOTS = 25


def search(problem: Problem, equations: list[sympy.Expr]) -> tuple[list[Point], bool]:
    """The solutions nearest the origin, to full precision, and whether others were left out."""
    equations = [each for each in equations if each != 0] or [sympy.S.Zero]
    jacobian = [problem.gradient(each) for each in equations]
    with np.errstate(all="ignore"):
        rough = _gauss_newton(problem.variables, equations, jacobian)
        excess = _table([sympy.S.Zero, *problem.constraints], problem.variables, rough).max(axis=1)
    rough = rough[excess < 1e-3 * (1 + np.abs(rough).max(axis=1))]
    rough = rough[np.argsort(np.linalg.norm(rough, axis=1))]
    roots: list[Point] = []
    for _ in range(4 * _MAX_ROOTS):
        if not len(rough) or len(roots) == _MAX_ROOTS:
            break
        start = rough[0]
        rough = rough[~np.isclose(rough, start, rtol=1e-4, atol=1e-5).all(axis=1)]
        point = _nearby_simple_point(problem, equations, start) or _refine(
            problem, equations, jacobian, start
        )
        if point and not any(same_point(point, known) for known in roots):
            roots.append(point)
    return roots, len(roots) == _MAX_ROOTS


def has_neighbours(problem: Problem, equations: list[sympy.Expr], root: Point) -> bool:
    """Whether a short step along a tangent leads to another solution."""
    jacobian = [problem.gradient(each) for each in equations]
    here = np.array([float(number) for number in root.values()])
    for tangent in null_space([values(row, root) for row in jacobian], len(root)):
        step = np.array(tangent, dtype=float) * 1e-3 / float(mp.norm(tangent))
        other = _refine(problem, equations, jacobian, here + step)
        if other and not same_point(other, root):
            return True
    return False


def _table(
    expressions: Sequence[sympy.Expr], variables: Sequence[sympy.Symbol], points: NDArray
) -> NDArray:
    """The expressions' values along the last axis, in place of the coordinates."""
    columns = dict(zip(variables, np.moveaxis(points, -1, 0), strict=True))
    results = [np.broadcast_to(evaluate(e, columns, np), points.shape[:-1]) for e in expressions]
    return np.stack(results, axis=-1)


def _gauss_newton(
    variables: list[sympy.Symbol], equations: list[sympy.Expr], jacobian: list[list[sympy.Expr]]
) -> NDArray:
    """The end points of damped Gauss–Newton steps in float64 that nearly solve the equations."""
    draws = np.random.default_rng(0).normal(size=(_STARTS_PER_SCALE, len(variables)))
    # Logarithms and roots are often defined only where every variable is positive.
    draws[::2] = np.abs(draws[::2])
    x = np.concatenate([scale * draws for scale in _SCALES])
    for _ in range(80):
        residual = _table(equations, variables, x)
        slopes = np.stack([_table(row, variables, x) for row in jacobian], axis=1)
        lengths = np.linalg.norm(slopes, axis=2) + 1e-100
        residual, slopes = residual / lengths, slopes / lengths[:, :, None]
        is_finite = np.isfinite(residual + lengths).all(axis=1)
        x, residual, slopes, lengths = (
            x[is_finite],
            residual[is_finite],
            slopes[is_finite],
            lengths[is_finite],
        )
        step = np.einsum("pij,pj->pi", np.linalg.pinv(slopes), residual)
        trials = x - _STEP_LENGTHS[:, None, None] * step
        errors = np.linalg.norm(_table(equations, variables, trials) / lengths, axis=2)
        x = trials[np.nan_to_num(errors, nan=np.inf).argmin(axis=0), np.arange(len(x))]
    size = 1 + np.abs(x).max(axis=1)
    return x[(np.abs(residual).max(axis=1) < 1e-6 * size) & (size < 1e9)]


def _nearby_simple_point(
    problem: Problem, equations: list[sympy.Expr], start: NDArray
) -> Point | None:
    """Try twelfths of 1 and of π, because Newton's method is slow near a multiple root."""
    point = {}
    for variable, x in zip(problem.variables, start, strict=True):
        near = [mp.nint(12 * x / unit) * unit / 12 for unit in (mp.one, mp.pi)]
        point[variable] = min(near, key=lambda guess: abs(guess - x))
        if abs(point[variable] - x) > 1e-3:
            return None
    return point if problem.solves(equations, point) else None


def _refine(
    problem: Problem, equations: list[sympy.Expr], jacobian: list[list[sympy.Expr]], start: NDArray
) -> Point | None:
    x = mp.matrix(start.tolist())
    for _ in range(14):
        point = dict(zip(problem.variables, mp.chop(x, ROUNDING_ERROR), strict=True))
        if not problem.is_smooth_at(point):
            return None
        slopes = mp.matrix([[evaluate(entry, point) for entry in row] for row in jacobian])
        residual = mp.matrix([evaluate(each, point) for each in equations])
        normal = slopes.T * slopes
        # Very slight damping picks the shortest step where the solutions form a curve.
        damping = (mp.mnorm(normal, 1) or 1) * mp.mpf(10) ** -80
        step = mp.lu_solve(normal + damping * mp.eye(len(x)), slopes.T * residual)
        if mp.norm(step) <= ROUNDING_ERROR * 1e-70 * (1 + mp.norm(x)):
            return point if problem.solves(equations, point) else None
        if mp.norm(step) > 1 + mp.norm(x):
            return None
        x -= step
    return None
