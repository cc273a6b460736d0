import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sympy import Rational, pi, sqrt

from hingemix.lagrange import _stationary, _worker, stationary_points
from hingemix.plot import lagrange_contours

CIRCLE = ("a**2 + 2*b**2", "a**2 + b**2 = 1")
HALF = Rational(1, 2)


def solve(objective, *constraints):
    """As stationary_points, in this process, which saves starting one for each case."""
    request = _stationary._request(objective, constraints)
    return _stationary._result(_worker.answer(request), request["variables"], {})


def kinds(result):
    return {tuple(each.point.values()): each.kind[:3] for each in result}


def test_the_circle():
    found = [(p.point, p.multipliers, p.value, p.kind) for p in stationary_points(*CIRCLE)]
    assert found == [
        ({"a": -1, "b": 0}, (-1,), 1, "minimum"),
        ({"a": 1, "b": 0}, (-1,), 1, "minimum"),
        ({"a": 0, "b": -1}, (-2,), 2, "maximum"),
        ({"a": 0, "b": 1}, (-2,), 2, "maximum"),
    ]


def test_sympy_input_keeps_its_symbols_and_their_signs():
    x, y = sympy.Symbol("x_{1}", positive=True), sympy.Symbol("y")
    (found,) = stationary_points(0.5 * x * y, [sympy.Eq(x**2 + y**2, 4), y > -1])
    assert found.point == {x: sqrt(2), y: sqrt(2)}
    assert (found.value, found.kind) == (1, "maximum")


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        ("x^3 - 3x + y²", {(1, 0): "min", (-1, 0): "sad"}),
        ("(x^2 + y^2)^2", {(0, 0): "und"}),
        ("-x^2; -1 <= x ≤ 2", {(-1,): "min", (0,): "max", (2,): "min"}),
        ("x; y^2 = x^3", {(0, 0): "und"}),
        ("x^2 + y^2; x + y == 1; 2x + 2y = 2", {(HALF, HALF): "min"}),
        ("x^2 - y^2; x >= 0; y >= 0", {(0, 0): "sad"}),
        ("x^2 + 4x y + y^2; x >= 0; y >= 0", {(0, 0): "min"}),
        ("3x + 2y; x + y <= 4; x >= 0; y >= 0; x <= 4", {(0, 0): "min", (4, 0): "max"}),
        ("x*y*z; x + y + z = 3; x > 0; y > 0; z > 0", {(1, 1, 1): "max"}),
        ("x^0.3 y^0.7; 2x + 7y = 100", {(15, 10): "max"}),
        ("sqrt(x) + sqrt(y); x + y = 2", {(1, 1): "max"}),
        ("ln(x) + 2log(y); x + y = 3", {(1, 2): "max"}),
        ("e^(x y); x^3 + y^3 = 16", {(2, 2): "max"}),
        ("2pi r^2 + 2pi r h; pi r^2 h = 2", {(2 / sympy.cbrt(pi), 1 / sympy.cbrt(pi)): "min"}),
        ("lambda^2 + E^2 + I^2 + S^2 + N^2; lambda + E + I + S + N = 5", {(1,) * 5: "min"}),
        ("cost^2 + 2pi rate^2 + x1 x1", {(0, 0, 0): "min"}),
        ("1e-40x^2 + 1e40y^2", {(0, 0): "min"}),
        ("x + y; x^2 + y^2 = -1", {}),
    ],
)
def test_complete_answers(problem, expected):
    result = solve(*problem.split(";"))
    assert result.complete
    assert kinds(result) == expected


@pytest.mark.parametrize(
    ("problem", "note", "listed"),
    [
        ("(x^2 + y^2 - 1)^2", "not isolated", {(0, 0): "max"}),
        ("x + y; x + y <= 4; x >= 0; y >= 0", "not isolated", {(0, 0): "min"}),
        ("x + y; (x^2 + y^2 - 1)^2 = 0", "dependent", {}),
        ("sin(x + y)", "not isolated", {}),
        ("sin(x) + cos(y)", "infinitely many", {(pi / 2, 0): "max", (pi / 2, pi): "sad"}),
        ("sin(x) + cos(y); 0 <= x <= pi; 0 <= y <= pi", "other cases", {(pi, pi): "min"}),
        ("-x log(x) - y log(y); x + y = 1", "may miss", {(HALF, HALF): "max"}),
    ],
)
def test_incomplete_answers_say_so(problem, note, listed):
    result = solve(*problem.split(";"))
    assert not result.complete
    assert note in result.notes[0]
    assert " ".join(result.notes).count("numerical search") <= 1
    assert listed.items() <= kinds(result).items()


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_cubics_on_an_ellipse_agree_with_a_scan(seed):
    c = np.random.default_rng(seed).choice([-5, -3, -2, -1, 1, 2, 4, 7], 5)
    result = solve(f"{c[0]}x^3 + {c[1]}x^2 y + {c[2]}x y + {c[3]}y + {c[4]}x", "x^2 + 4y^2 = 4")
    angle = np.linspace(0.1, 0.1 + 2 * np.pi, 100_000, endpoint=False)
    x, y = 2 * np.cos(angle), np.sin(angle)
    f = c @ [x**3, x**2 * y, x * y, y, x]
    for kind, sign in [("minimum", 1), ("maximum", -1)]:
        turning = (sign * f < sign * np.roll(f, 1)) & (sign * f < sign * np.roll(f, -1))
        found = [float(each.value) for each in result if each.kind == kind]
        assert_allclose(found, np.sort(f[turning]), atol=1e-6)


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_convex_programmes_agree_with_slsqp(seed):
    random = np.random.default_rng(seed)
    centre, A, b = random.integers(-9, 9, 3), random.integers(-4, 5, (3, 3)), [1, 2, 3]
    objective = "(x - {})^2 + (y - {})^2 + (z - {})^2".format(*centre)
    result = solve(objective, *("{}x + {}y + {}z <= {}".format(*A[i], b[i]) for i in range(3)))
    walls = {"type": "ineq", "fun": lambda v: b - A @ v}
    peer = minimize(lambda v: (v - centre) @ (v - centre), [0, 0, 0], constraints=walls, tol=1e-10)
    (best,) = [each for each in result if each.kind == "minimum"]
    point, multipliers = np.array(list(best.point.values()), float), np.float64(best.multipliers)
    assert_allclose(point, peer.x, atol=1e-4)
    assert_allclose(2 * (point - centre) + multipliers @ A, 0, atol=1e-9)
    assert multipliers.min() >= 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + 9**9**9", "too large"),
        ("x + (9^999)^999", "too large"),
        ("x + 1e999999999", "digits"),
        ("x + 1/0", "finite real"),
        ("x + sqrt(-1)", "finite real"),
        ("print(x)", "not one of the functions"),
        ("f(x)", "not one of the functions"),
        ("x.real", "expected an operator"),
        ("sin x", "needs brackets"),
        ("xy + 1", r"x\*y"),
        ("sinx", r"sin\(x\)"),
        ("sin2x", r"sin\(2x\)"),
        ("sqrt2 + x", r"sqrt\(2\)"),
        ("xe^(-x)", r"x\*e"),
        ("x1x2 + x1 - x2", r"x1\*x2"),
        ("pir^2 - r", r"pi\*r"),
        ("hello world", "'hello' is not a function"),
        ("sec x", "'sec' is not a function"),
        ("Minimise -x^2", "objective alone"),
        ("0 and x", "each constraint by itself"),
        ("x - inf", "finite"),
        ("e^x + e", r"exp\(1\)"),
        ("y = x^2", "objective comes first"),
        ("(" * 500 + "x" + ")" * 500, "nested"),
        ("x+" * 2000, "characters"),
        ("3", "no variables"),
        (sympy.Function("g")(sympy.Symbol("x")), "not supported"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        solve(text)


@settings(max_examples=300)
@given(st.text("xy2.e+-*/^()=<, ²_", max_size=12))
def test_any_text_is_read_or_refused(text):
    try:
        request = _stationary._request(text, [text])
    except ValueError as error:
        assert "read" in str(error) or "variable" in str(error)
    else:
        assert all(name in text for name in request["variables"])


def test_the_time_limit_works_in_a_thread():
    with ThreadPoolExecutor() as pool, pytest.raises(TimeoutError, match="time limit"):
        pool.submit(stationary_points, "(x+y+z+1)^999 + x", "x^7 + y = z", time_limit=1).result()


def test_an_incomplete_list_warns():
    with pytest.warns(UserWarning, match="not isolated"):
        assert stationary_points("x^2 + y^2", "x^2 + y^2 = 1") == []


def test_the_plot_shows_the_constraint_and_the_points():
    ax = lagrange_contours(solve(*CIRCLE))
    assert_allclose(np.hypot(*ax.collections[-1].get_paths()[0].vertices.T), 1, atol=1e-3)
    assert_allclose(ax.lines[0].get_xydata(), [[-1, 0], [1, 0]])
    assert not lagrange_contours(solve("sqrt(-1 - x^2) + y", "x >= 9")).lines
    with pytest.raises(ValueError, match="two variables"):
        lagrange_contours(solve("x^2"))


def test_the_plot_labels_the_touching_contours_and_draws_both_gradients():
    ax = lagrange_contours(solve(*CIRCLE))
    for level in 1, 2:
        (label,) = (text for text in ax.texts if text.get_text() == f"f = {level}")
        assert_allclose(np.square(label.get_position()) @ [1, 2], level, atol=1e-3)
    arrows = [
        (text.xyann, np.subtract(text.xy, text.xyann)) for text in ax.texts if not text.get_text()
    ]
    starts, vectors = np.array(arrows).transpose(1, 0, 2)
    gradients = np.vstack([starts[:4] * [2, 2], starts[4:] * [2, 4]])
    assert_allclose(vectors / abs(vectors).max(), gradients / 4, atol=1e-6)
    assert [text.get_text() for text in ax.get_legend().texts][-2:] == ["∇G", "∇f"]


def test_the_plot_is_wide_enough_for_the_feasible_region():
    assert lagrange_contours(solve("3x + 2y", "x + y <= 4", "0 <= x <= 3", "y >= 0")).axis()[3] > 4
    assert 10 < lagrange_contours(solve("x^2 + y^2", "x^2 + y^2 = 100")).axis()[1] < 20


def test_the_plot_takes_no_pole_for_a_constraint():
    ax = lagrange_contours(solve("x + y", "1/x + 1/y = 1"))
    x, y = ax.collections[-1].get_paths()[0].vertices.T
    assert_allclose(x + y, x * y, atol=0.02)


def test_the_command(cli, tmp_path):
    shown = cli("lagrange", *CIRCLE, "--plot", tmp_path / "circle.png")
    assert "2*a*λ + 2*a" in shown.out
    assert ["maximum", "0", "1", "-2", "2"] in map(str.split, shown.out.splitlines())
    assert (tmp_path / "circle.png").read_bytes().startswith(b"\x89PNG")
    (point,) = json.loads(cli("lagrange", "--json", "-x^2", "2x >= 1").out)["points"]
    assert (point["point"], point["multipliers"]) == ({"x": 0.5}, [-0.5])
    assert point["exact"]["value"] == "-1/4"
    assert "No such option: --plots" in cli("lagrange", "x^2", "--plots", "x.png").err


@pytest.mark.parametrize(("module", "extra"), [("sympy", "lagrange"), ("torch", "torch")])
def test_a_missing_extra_is_named(module, extra, tmp_path):
    (tmp_path / f"{module}.py").write_text("raise ImportError")
    code = f"import hingemix.cli._app; print('started'); import hingemix.{extra}"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert "started" in run.stdout
    assert f"hingemix[{extra}]" in run.stderr
