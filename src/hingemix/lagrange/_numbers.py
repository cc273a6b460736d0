"""Arithmetic at a point, to 300 digits: values, exact zeros, ranks and closed forms."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import mpmath
import numpy as np
import sympy

from hingemix.lagrange._formulas import FLOAT_DIGITS

Number: TypeAlias = Any
Vector: TypeAlias = list[Number]
Point: TypeAlias = Mapping[sympy.Symbol, Number]

# Contexts of our own leave mpmath's global precision alone.
mp, _coarse = mpmath.MPContext(), mpmath.MPContext()
mp.dps, _coarse.dps = 300, 150
#: A difference this small beside its terms is rounding error.
ROUNDING_ERROR = mp.mpf(10) ** -200


def evaluate(expression: sympy.Expr, point: Point, library: Any = mp) -> Any:
    """Walk the expression with NumPy or an mpmath context. Unlike lambdify, this runs no code."""
    if expression.is_Symbol:
        return point[expression]
    if expression.is_Rational:
        return (np.float64 if library is np else library.mpf)(expression.p) / expression.q
    if expression.is_NumberSymbol:
        return +(library.pi if expression is sympy.pi else library.e)
    parts = [evaluate(part, point, library) for part in expression.args]
    if expression.is_Add:
        return functools.reduce(operator.add, parts)
    if expression.is_Mul:
        return functools.reduce(operator.mul, parts)
    if expression.is_Pow:
        return parts[0] ** parts[1]
    name = type(expression).__name__
    return abs(parts[0]) if name == "Abs" else getattr(library, name)(*parts)


def value(expression: sympy.Expr, point: Point) -> Number:
    """The value, or exactly 0 if it is only rounding error, which changes with the precision."""
    fine = evaluate(expression, point)
    rounded = {variable: _coarse.mpf(number) for variable, number in point.items()}
    coarse = evaluate(expression, rounded, _coarse)
    return fine if abs(fine - coarse) < 1e-10 * abs(fine) else mp.zero


def values(expressions: Iterable[sympy.Expr], point: Point) -> Vector:
    """The ``value`` of each expression."""
    return [value(expression, point) for expression in expressions]


def total(terms: Iterable[Number]) -> Number:
    """The sum, or exactly 0 if the terms cancel."""
    terms = list(terms)
    result = mp.fsum(terms)
    return result if abs(result) > ROUNDING_ERROR * mp.fsum(terms, absolute=True) else mp.zero


def dot(left: Sequence[Number], right: Sequence[Number]) -> Number:
    """The dot product, or exactly 0 if its terms cancel."""
    return total(a * b for a, b in zip(left, right, strict=True))


def null_space(rows: Sequence[Vector], width: int) -> list[Vector]:
    """A basis of the vectors that are orthogonal to every row."""
    basis = [[mp.mpf(i == j) for j in range(width)] for i in range(width)]
    for row in rows:
        slopes = [dot(row, vector) for vector in basis]
        if any(slopes):
            position = max(range(len(basis)), key=lambda i: abs(slopes[i]))
            pivot, steepest = basis.pop(position), slopes.pop(position)
            basis = [
                [total([a, -b * slope / steepest]) for a, b in zip(vector, pivot, strict=True)]
                for vector, slope in zip(basis, slopes, strict=True)
            ]
    return basis


def rank(rows: Sequence[Vector], width: int) -> int:
    """The number of independent rows."""
    return width - len(null_space(rows, width))


def same_point(first: Point, second: Point) -> bool:
    """Whether the coordinates differ only by rounding."""
    return not any(total([first[variable], -second[variable]]) for variable in first)


def closed_form(number: Number) -> sympy.Expr:
    """A short expression that agrees with ``number`` to 200 digits, or else a Float."""
    if not number:
        return sympy.S.Zero
    if 1e-120 < abs(number) < 1e120:
        for guess in _guesses(number):
            if guess is not None and not total([evaluate(guess, {}), -number]):
                return guess
    return sympy.Float(mp.nstr(number, FLOAT_DIGITS + 5), FLOAT_DIGITS)


def _guesses(number: Number) -> Iterator[sympy.Expr | None]:
    sign = 1 if number > 0 else -1
    yield _rational(number, 80)
    for degree in range(1, 7):
        for power in (0, degree, -degree, 1, -1, 2, -2):
            if ratio := _rational(abs(number) ** degree / mp.pi**power):
                yield sign * sympy.root(ratio * sympy.pi**power, degree)
    if ratio := _rational(mp.log(abs(number))):
        yield sign * sympy.exp(ratio)
    for degree in range(1, 7):
        if abs(number) < 50 and (ratio := _rational(mp.exp(degree * number))):
            yield sympy.log(ratio) / degree
    yield _quadratic(number)
    if square := _quadratic(number**2):
        yield sign * sympy.sqrt(square)


def _rational(number: Number, digits: int = 18) -> sympy.Rational | None:
    if not 10.0**-digits < abs(number) < 10.0**digits:
        return None
    exact = Fraction(*mpmath.libmp.to_rational(number._mpf_))
    near = sympy.Rational(exact.limit_denominator(10**digits))
    return None if total([evaluate(near, {}), -number]) else near


def _quadratic(number: Number) -> sympy.Expr | None:
    if not 1e-8 < abs(number) < 1e8:
        return None
    with mp.workdps(60):
        relation = mp.pslq([number**2, number, 1], maxcoeff=10**9, maxsteps=200)
    if not relation or not relation[0]:
        return None
    a, b, c = relation
    centre = sympy.Rational(-b, 2 * a)
    side = int(math.copysign(1, number - evaluate(centre, {})))
    return centre + side * sympy.sqrt(abs(centre**2 - sympy.Rational(c, a)))
