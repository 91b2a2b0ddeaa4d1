"""The solvers under `batch` and `jit`: against closed forms, and against SciPy row by row."""

import math
import warnings

import mpmath as mp
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad._compiler.pipeline import running
from dualad.scipy import integrate, optimize
from oracles import differences
from solver_cases import INTEGRANDS, POINT, PROBLEMS, SOLVES, P, a, area, b, end

slow = pytest.mark.exhaustive
RNG = np.random.default_rng(3)


@pytest.fixture
def run(monkeypatch):
    """`batch(f)(rows)` on an engine, of which just so many rows may be `left` to `f` itself."""
    counts, run_rows = [], running.run_rows

    def counting(function, arguments, *rest):
        counts.append(arguments.rows)
        return run_rows(function, arguments, *rest)

    monkeypatch.setattr(running, "run_rows", counting)

    def run(f, rows, device="numpy", left=0):
        rows, batched = np.array(rows), ad.batch(f, device=device)
        counts.clear()
        assert batched.explain(rows).engine == ("numpy" if device == "numpy" else "kernel")
        found = batched(rows)
        assert sum(counts) == left
        return found

    return run


def each(f, rows):
    return np.array([f(row) for row in rows])


def exactly(expression):
    return np.array(expression.subs({a: POINT[0], b: POINT[1]}), float)


BY_ROWS = {"report": "brentq", "root": "`jac`", "weight": "`weight`", "event": "`events`"}
BY_ROWS |= {"newton": "array"}
COVERED = [name for name in PROBLEMS if name not in BY_ROWS]


def quick(names, *chosen):
    """Only the `chosen` ones are in the default run."""
    return [name if name in chosen else pytest.param(name, marks=slow) for name in names]


@pytest.mark.parametrize("name", COVERED)
def test_value_and_gradient(name, run):
    f, exact = PROBLEMS[name]
    value, gradient = run(ad.value_and_grad(f, mode="reverse"), [POINT])
    np.testing.assert_allclose(value, exactly(exact), 1e-8, 1e-12)
    np.testing.assert_allclose(gradient, exactly(sp.Matrix([exact]).jacobian([a, b])), 1e-8, 1e-10)


@pytest.mark.parametrize("name", quick(COVERED, "nested", "limits", "span"))
def test_hessian(name, run):
    f, exact = PROBLEMS[name]
    found = run(ad.hessian(f), [POINT])[0]
    np.testing.assert_allclose(found, exactly(sp.hessian(exact, [a, b])), 1e-7, 1e-9)


@pytest.mark.parametrize(
    "name", quick(["brentq", "fsolve", "limits", "odeint"], "fsolve", "limits")
)
def test_a_fourth_derivative(name, run):
    f, exact = PROBLEMS[name]
    found = run(ad.derivative(lambda x: f(np.stack([x, POINT[1]])), 4), POINT[:1])
    np.testing.assert_allclose(found, exactly(exact.diff(a, 4)), 1e-7)


def counts_calls(x):
    calls = []
    optimize.brentq(lambda z: calls.append(z) or z**3 - x[0], 0, 2)
    return len(calls)


def decayed(x, **options):
    return integrate.solve_ivp(lambda t, y: -x[0] * y, (0, 1), [1.0], **options)


def hides_a_refusal(x):
    try:
        return np.max(2 * decayed(x).y)
    except Exception:
        return -1.0


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        *((PROBLEMS[name][0], reason) for name, reason in BY_ROWS.items()),
        (lambda x: decayed(x).y[0, 1], "t_eval"),
        (lambda x: decayed(x).t[-2], "t_eval"),
        (lambda x: (x[0], decayed(x, max_step=0.1, first_step=0.1).y), "t_eval"),
        (hides_a_refusal, "t_eval"),
        (lambda x: decayed(x).nfev, "reports"),
        (lambda x: decayed(x, method="LSODA", min_step=1e-9).y[0, -1], "min_step"),
        (lambda x: optimize.brentq(lambda z: z**3 - x[0], 0, 2, full_output=True)[1].iterations,
         "reports"),
        (counts_calls, "calls"),
    ],
)  # fmt: skip
def test_what_is_not_covered_goes_row_by_row(f, reason):
    batched, rows = ad.batch(f), POINT[None]
    plan = batched.explain(rows)
    assert plan.engine == "python"
    assert reason in plan.reason
    with pytest.warns(ad.DualadWarning, match="point by point"):
        found, expected = batched(rows), f(POINT)
    for x, y in zip(*(z if isinstance(z, tuple) else [z] for z in (found, expected)), strict=True):
        np.testing.assert_array_equal(x[0], y)


def test_the_ends_of_the_steps_can_be_read(run):
    def f(x):
        found = integrate.solve_ivp(lambda t, y: -x * y, (0, x[0]), [1, 2], dense_output=True)
        first, second = found.y
        parts = found.y[:, -1], found.y.T[-1], found.y[..., 0], found.y[::-1, -1:], first[-1]
        more = second[0], found.t[-1], found["y"][[1], -1], found.sol([0.1, 0.3]), len(found.y)
        return np.concatenate([np.ravel(part) for part in (*parts, *more, found.success)])

    np.testing.assert_allclose(run(f, [POINT])[0], f(POINT), 1e-13)


def test_a_solve_that_no_row_changes_is_scipys(run):
    def f(x):
        return x * integrate.solve_ivp(lambda t, y: -y, (0, 1), [1.0]).y.sum()

    assert run(f, [2.0]) == f(2.0)


def predators(p, method="RK45", **options):
    def rate(t, y):
        return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]

    return scipy.integrate.solve_ivp(rate, (0, 3), [1.0, 0.5], method, [0, 0.1, 2], **options).y


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "RK23", "first_step": 0.3}, {"method": "DOP853", "atol": [1e-2, 1e-9]},
     {"max_step": 0.2}],
)  # fmt: skip
def test_an_explicit_method_takes_scipys_steps(options, run):
    rows, f = RNG.uniform(0.5, 3, (3, 4)), lambda p: predators(p, **options)
    np.testing.assert_allclose(run(ad.adapt(f), rows), each(f, rows), 1e-9)


def test_sensitivities_in_a_kernel_take_the_eager_steps(device, run):
    rows, f = RNG.uniform(0.5, 1.5, (19, 4)), ad.jacobian(ad.adapt(predators), mode="reverse")
    np.testing.assert_allclose(run(f, rows, device)[::9], each(f, rows[::9]), 1e-9, 1e-12)


MATRIX = np.array([[-3e4, 1], [2, -0.5]])


def relaxed(method):
    def f(scales):
        matrix, times = MATRIX * scales, [0, 1e-5, 0.5, 1]
        if method == "odeint":
            return integrate.odeint(lambda y, t, m: m @ y, [1, 1], times, (matrix,))[1:]
        options = {"args": (matrix,), "rtol": 1e-7, "atol": 1e-9, "jac": matrix}
        found = integrate.solve_ivp(lambda t, y, m: m @ y, (0, 1), [1, 1], method, times, **options)
        return found.y.T[1:]

    return f


def assert_relaxes(method, run, device):
    def exact(scales):
        return each(lambda t: scipy.linalg.expm(t * MATRIX * scales).sum(1), [1e-5, 0.5, 1])

    rows = [[1.0, 1.0], [1e-4, 2.0]]  # only the first is stiff
    values, slopes = run(ad.value_and_jacobian(relaxed(method)), rows, device)
    for row, value, slope in zip(np.array(rows), values, slopes, strict=True):
        np.testing.assert_allclose(value, exact(row), 3e-7, 1e-8)
        expected = differences(lambda x, row=row: exact(x * row), np.ones(2))
        np.testing.assert_allclose(slope * row, expected, 1e-5, 1e-7)


@pytest.mark.parametrize("method", quick(["BDF", "odeint"], "odeint"))
def test_stiff_methods(method, run):
    assert_relaxes(method, run, "numpy")


@slow
def test_a_stiff_method_in_a_kernel(run, device):
    assert_relaxes("odeint", run, device)


@slow
def test_robertsons_kinetics_agree_with_published_values(run, device):
    def f(k):
        def rate(t, y):
            back, pair = k[2] * y[1] * y[2], k[1] * y[1] ** 2
            return [back - k[0] * y[0], k[0] * y[0] - back - pair, pair]

        return integrate.solve_ivp(rate, (0, 1e11), [1, 0, 0], "Radau", rtol=1e-8, atol=1e-18).y[
            :, -1
        ]

    # Mazzia and Magherini, Test Set for Initial Value Problem Solvers, problem ROBER
    expected = [0.2083340149701255e-7, 0.8333360770334713e-13, 0.9999999791665050]
    np.testing.assert_allclose(run(f, [[0.04, 3e7, 1e4]], device)[0], expected, 1e-7)


def spring(k):
    return integrate.solve_ivp(lambda t, y: [y[1], 1 - k * y[0]], (0, 20), [1, 0], rtol=1e-5).y[
        0, -1
    ]


def test_the_error_of_a_sensitivity_is_controlled_in_its_own_unit(run):
    """The state is at rest, so only the sensitivity can keep the steps short."""
    sizes = np.array([1.0, 1e-8, 1e-100, 1e100])
    slopes = run(lambda size: ad.jvp(spring, (1.0,), (size,))[1], sizes)
    np.testing.assert_allclose(slopes / sizes, math.cos(20) - 1, 1e-3)
    faint = run(ad.grad(lambda x: spring(1 + 1e-9 * (x - 1))), [1.0])
    np.testing.assert_allclose(faint, 1e-9 * (math.cos(20) - 1), 1e-3)


@pytest.mark.parametrize("mode", quick(["forward", "reverse"], "reverse"))
def test_solvers_keep_their_rules_inside_a_loop(run, mode):
    """A loop's body is traced before it is differentiated."""

    def body(i, state, p):
        root = optimize.brentq(lambda z: z * z - state[0], 0, 9, xtol=1e-3)
        return root, state[1] + spring(p) + area(lambda t, p: t < p)(p)

    def f(p):
        return np.stack(ad.fori_loop(0, 2, lambda i, state: body(i, state, p), (16 * p, 0.0)))

    slopes = run(ad.jacobian(f, mode=mode), [1.0])[0]
    np.testing.assert_allclose(slopes, [0.5, 2 * math.cos(20)], 1e-3)


def test_a_root_inside_a_rate(run):
    def rate(t, y, p):
        return -optimize.newton(lambda z: z**3 - y[0] ** 3 * p, 1.0, lambda z: 3 * z * z)

    slope = float(mp.diff(lambda p: mp.exp(-2 * mp.cbrt(p)), P))
    assert run(ad.grad(end(rate, 1.0)), [P]) == pytest.approx(slope, rel=1e-4)


def wavy(z, c):
    return np.sin(7 * z) + 0.3 * z - c


def wavy_slope(z, c):
    return 7 * np.cos(7 * z) + 0.3


SEARCHES = {
    "brentq": lambda m, c: m.brentq(wavy, -9, 8, c),
    "brenth": lambda m, c: m.brenth(wavy, 8, -9, (c,), xtol=1e-3),
    "bisect": lambda m, c: m.bisect(wavy, -9, 8, (c,), rtol=1e-3),
    "secant": lambda m, c: m.newton(wavy, 0.1, args=(c / 2,)),
    "newton": lambda m, c: m.newton(wavy, 0.15, wavy_slope, (c / 2,)),
    "halley": lambda m, c: m.newton(wavy, 0.1, wavy_slope, (c / 2,), 1e-2, 9, lambda z, c: -z),
    "bracket": lambda m, c: m.root_scalar(wavy, c, bracket=[-9, 8]).root,
    "guess": lambda m, c: m.root_scalar(wavy, (c / 2,), x0=0.1, fprime=wavy_slope, xtol=0.1).root,
    "fsolve": lambda m, c: m.fsolve(lambda z: [z @ z - 4, np.exp(z[0]) + z[1] - c], [0.3, 1])[0],
    "root": lambda m, c: m.root(lambda z: np.arctan(z - c), [4, -3], jac=None).x[1],
}


@pytest.mark.parametrize("name", SEARCHES)
@settings(max_examples=2)
@given(seed=st.integers(0, 2**32))
def test_a_search_comes_to_scipys_root(name, seed):
    rows, batched = np.random.default_rng(seed).uniform(-1, 1, 20), ad.batch
    f = batched(lambda c: SEARCHES[name](optimize, c), device="numpy")
    assert f.explain(rows).engine == "numpy"
    expected = each(lambda c: SEARCHES[name](scipy.optimize, c), rows)
    np.testing.assert_allclose(f(rows), expected, 1e-8, 1e-9)


def test_roots_and_integrals_in_a_kernel(device, run):
    def f(p):
        def mass(x):
            return scipy.integrate.quad(lambda t: math.exp(-t * p[0]), 0, x)[0] - p[1]

        return scipy.optimize.brentq(mass, 0, 9)

    rows = RNG.uniform(0.2, 0.8, (21, 2))
    expected = ad.batch(ad.grad(lambda p: -np.log1p(-p[0] * p[1]) / p[0]), device="numpy")(rows)
    np.testing.assert_allclose(run(ad.grad(ad.adapt(f)), rows, device), expected, 1e-9)


def test_jit_takes_traced_options(device):
    def f(k, rtol):
        return decayed([k], rtol=rtol, atol=1e-12).y[0, -1]

    fast = ad.jit(ad.grad(f))
    assert fast.explain(0.5, 1e-9).engine == "kernel"
    assert fast(2.0, 1e-9) == pytest.approx(-math.exp(-2), rel=1e-8)
    assert fast(2.0, 1e-2) == pytest.approx(ad.grad(f)(2.0, 1e-2), rel=1e-12)


@pytest.mark.parametrize(
    ("f", "exact"),
    [
        (area(lambda t, p: t ** (p - 0.5), 0, 1), lambda p: 1 / (p + 0.5)),
        (area(lambda t, p: np.exp(-p * t * t), -np.inf, np.inf), lambda p: mp.sqrt(mp.pi / p)),
        (area(lambda t, p: np.exp(p * t), 0, -np.inf), lambda p: -1 / p),
        (lambda p: area(lambda t, p: abs(t - p) * (t > 1), 2, 0, points=[5, 1, p])(p), lambda p: p),
    ],
)
def test_ranges_of_integrals(f, exact, run):
    assert run(ad.grad(f), [P]) == pytest.approx(float(mp.diff(exact, P)), rel=1e-7)


def test_an_iterated_integral(run):
    def f(p):
        return integrate.dblquad(lambda y, x, k: y * np.exp(k * x), 0, p, 0, lambda x: x, (p,))[0]

    slope = mp.diff(lambda p: mp.quad(lambda x: x * x / 2 * mp.exp(p * x), [0, p]), P)
    assert run(ad.grad(f), [P]) == pytest.approx(float(slope), rel=1e-10)


def blows_up(c):
    found = integrate.solve_ivp(lambda t, y: c * y * y, (0, 1), [1.0])
    return np.stack([found.y[0, -1], found.t[-1], found.status])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_failed_solve_is_reported_as_scipy_reports_it(run, device):
    rows = [0.5, 2.0, np.nan, -1.0]
    found = run(blows_up, rows, device, left=2)
    np.testing.assert_allclose(found, each(blows_up, rows), 1e-12)
    assert list(found[:, 2]) == [0, -1, -1, 0]


@pytest.mark.parametrize(
    ("f", "good", "bad", "warning"),
    [
        (lambda p: optimize.fsolve(lambda z: z * z - p, 1.0)[0], 4.0, -1.0, RuntimeWarning),
        (area(lambda t, p: np.sin(p * t)), 4.0, 3e3, scipy.integrate.IntegrationWarning),
        (lambda p: integrate.odeint(lambda y, t: np.cos(p * t), 0, [0, 1], mxstep=50)[0, 0],
         1.0, 3e3, scipy.integrate.ODEintWarning),
    ],
)  # fmt: skip
def test_a_row_that_fails_warns_and_spoils_no_other(f, good, bad, warning, run):
    with pytest.warns(warning):
        found = run(f, [good, bad], left=1)
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_allclose(found, each(f, [good, bad]), 1e-9)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda p: optimize.brentq(lambda z: z * z + p, 0, 2), ValueError, "different signs"),
        (lambda p: optimize.brentq(lambda z: z**3 - p, 0, 2, maxiter=3), RuntimeError, "converge"),
        (lambda p: optimize.brentq(lambda z: z - p, 0, 2, xtol=-p), ValueError, "xtol"),
        (lambda p: optimize.newton(lambda z: z * z + p, 1.0), RuntimeError, "converge"),
        (lambda p: decayed([p], t_eval=[0.5, 0.2]).y, ValueError, "sorted"),
        (lambda p: decayed([1.0], t_eval=np.stack([2 * p])).y, ValueError, "within"),
        (ad.adapt(end(lambda t, y, p: [math.sqrt(p - t)])), ValueError, "math domain|nonnegative"),
        (area(lambda t, p: p * (1 / (t - 1))), ZeroDivisionError, "zero"),
        (ad.grad(lambda p: optimize.brentq(lambda z: np.sign(z - p) + z / 9, -2, 3)),
         ad.NonSmoothError, "no root"),
        (ad.grad(area(lambda t, p: 1.0 * (t < p) + (t < P))), ad.NonSmoothError, "two switches"),
        (ad.grad(end(lambda t, y, p: [np.isclose(t, p, atol=0.5)])), ad.NonSmoothError, "unknown"),
        (ad.grad(end(lambda t, y, p: np.where(y < p, 1.0, -1.0))), ad.NonSmoothError, "both sides"),
    ],
)  # fmt: skip
def test_a_row_raises_what_the_function_raises(f, error, message):
    batched = ad.batch(f, device="numpy")
    assert batched.explain([P]).engine == "numpy"
    with pytest.raises(error, match=message):
        batched([P])


def test_a_row_on_another_path_skips_the_solve(run):
    def f(p):
        return optimize.brentq(lambda z: z * z - p, 0, 9) if p > 0 else 0.0

    np.testing.assert_allclose(run(f, [4.0, -1.0]), [2, 0])


#: A singularity, or a switch whose move the graph does not show, leaves the row to the function.
SINGULAR = "over abs", "over root", "pole", "logarithm", "argmin", "drained"
CROSSED = "if", "copysign", "arctan2", "round", "remainder", "digitize", "narrow", "near an end"
CROSSED += "on a node", "force of a kink", "fixed"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", quick(CROSSED + SINGULAR[:-1], "if", "over abs"))
def test_a_switch_in_an_integral(name, run):
    integrand, exact = INTEGRANDS[name]
    found = run(ad.grad(area(integrand), mode="reverse"), [P], left=name in SINGULAR)
    assert found == pytest.approx(float(mp.diff(exact, P)), rel=1e-7)


@pytest.mark.parametrize("name", quick(SOLVES, "Radau", "schedule", "valley", "at the start"))
def test_a_switch_in_a_solve(name, run):
    f, exact = SOLVES[name]
    found = run(ad.grad(f), [P], left=name in SINGULAR)
    assert found == pytest.approx(float(mp.diff(exact, P)), rel=3e-4, abs=3e-4)


def test_a_second_derivative_across_a_kink_is_left_to_the_function(run):
    price = area(lambda s, strike: np.maximum(s - strike, 0) * 2 * s, 0, 1)
    np.testing.assert_allclose(run(ad.hessian(price), [0.25, -1.0], left=1), [0.5, 0], 1e-8)


@slow
def test_a_switch_inside_a_loop_of_the_function(run):
    def stairs(t, p):
        return ad.fori_loop(1, 3, lambda i, total: total + (t < i * p), 0.0)

    assert run(ad.grad(area(stairs)), [P]) == pytest.approx(3)


def test_dosing_times_in_a_kernel(run, device):
    seen, rows = np.array([0.5, 1.25, 2.0]), RNG.uniform(0.01, 2.2, (33, 3))

    def levels(times):
        def rate(t, y):
            return np.sum(t > times) - y

        return integrate.solve_ivp(rate, (0, 2), [0.0], t_eval=seen, rtol=1e-7, atol=1e-9).y[0]

    ago = seen[:, None] - rows[:, None]
    found = run(ad.jacobian(levels), rows, device)
    np.testing.assert_allclose(found, -np.exp(-ago) * (ago > 0), atol=1e-6)


def test_a_gradient_of_a_batch_of_solves():
    rows = np.array([1.0, 2.0])
    roots = ad.batch(lambda p, c: optimize.brentq(lambda z: z * z - p * c, 0, 9), in_axes=(None, 0))
    with warnings.catch_warnings(action="ignore", category=ad.DualadWarning):
        slope = ad.grad(lambda p: np.sum(roots(p, rows)))(4.0)
    assert slope == pytest.approx(np.sum(np.sqrt(rows)) / 4, rel=1e-10)
