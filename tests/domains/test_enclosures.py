"""The true value is never outside the result: against Arb and exact rationals, on every engine."""

import operator

import numpy as np
import pytest
from flint import arb
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from array_cases import EXPRESSIONS, X, function, scalar
from dualad import Interval
from dualad._compiler.lowering import lower
from interval_oracle import OURS, UNARY, assert_encloses_derivatives, exact, may_hold, ulps
from oracles import shared_data
from rule_oracle import RULES, cases
from workloads import WORKLOADS

rng = np.random.default_rng(0)
LARGEST = np.finfo(float).max
THRESHOLDS = [
    0.0, 5e-324, 2.2250738585072014e-308, 1e-160, 1 - 2**-53, 1.0, 1 + 2**-52, 5.9215871957945,
    19.06, 26.5432, 26.6434, 27.2, 27.3, 37.5, 38.4, 38.6, 40.0, 708.39, 709.0, 709.7827111495576,
    709.782712893384, 709.7827128933841, 710.4758583301175, 710.4758600739439, 710.5, 744.4,
    745.13, 745.14, 1022.5, 1023.9999999999999, 1024.0, 1074.0, 1075.0, 2.0**30, 1.3e154, LARGEST,
]  # fmt: skip
ARGUMENTS = np.concatenate(
    [THRESHOLDS, rng.uniform(0, 1, 150), rng.uniform(0, 40, 150), 10 ** rng.uniform(-320, 308, 150)]
)
ARGUMENTS = np.concatenate([ARGUMENTS, -ARGUMENTS])


def check_points(name, arguments, got):
    """Thin arguments: the true value is inside, and both ends are within 32 ulp of it."""
    checked = 0
    for x, lo, hi in zip(arguments, got.lo, got.hi, strict=True):
        truth = UNARY[name][1](arb(float(x)))
        if truth.is_finite() and truth.rel_accuracy_bits() > 60:
            assert may_hold(lo, hi, truth), (name, x)
            assert max(ulps(lo, float(truth)), ulps(hi, float(truth))) <= 32, (name, x)
            checked += 1
    assert checked > 100


def test_functions_at_thresholds_and_at_random(batch):
    for names in (list(UNARY)[:13], list(UNARY)[13:]):
        run = batch(lambda x, names=names: tuple(OURS[name](x) for name in names))
        for name, got in zip(names, run(Interval(ARGUMENTS)), strict=True):
            check_points(name, ARGUMENTS, got)


def test_arguments_near_multiples_of_half_pi(batch):
    hard = np.array([float.fromhex(x) for x in shared_data("data/hard_trig_args.json")])
    hard, names = np.concatenate([hard, -hard]), ["sin", "cos", "tan"]
    run = batch(lambda x: tuple(OURS[name](x) for name in names))
    for name, got in zip(names, run(Interval(hard)), strict=True):
        check_points(name, hard, got)
    around = run(Interval(np.nextafter(hard, -np.inf), np.nextafter(hard, np.inf)))
    for name, got in zip(names, around, strict=True):
        for x, lo, hi in zip(hard, got.lo, got.hi, strict=True):
            assert may_hold(lo, hi, UNARY[name][1](arb(x))), (name, x)


def test_the_one_argument_on_which_glibc_is_far_off():
    assert "-4.7965847520123255e-18" in np.cos(Interval(1.5986289000543612e74))


OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv]
doubles = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=400)
@given(doubles, doubles, st.sampled_from(OPERATORS))
def test_arithmetic_is_tightest(a, b, op):
    if b or op is not operator.truediv:
        assert op(Interval(a), b).equals(Interval(op(exact(a), exact(b))))


def test_arithmetic_in_batch_against_rationals(batch):
    """Ends of every size and sign, so that products overflow, underflow and meet zero."""
    pool = np.concatenate([ARGUMENTS[::7], [0.0, -0.0, 1.0, -1.0] * 12])
    a, b = np.sort(np.random.default_rng(1).choice(pool, (2, 1500, 2)))
    a[::3, 0] = a[::3, 1]
    functions = [*OPERATORS, lambda x, y: x * -0.1, lambda x, y: x**3, lambda x, y: y**4]
    meanings = [*OPERATORS, lambda x, y: x * exact(-0.1), *functions[5:]]
    results = batch(lambda x, y: tuple(f(x, y) for f in functions))(Interval(*a.T), Interval(*b.T))
    for f, got in zip(meanings, results, strict=True):
        for xs, ys, lo, hi in zip(a, b, got.lo, got.hi, strict=True):
            corners = [(exact(x), exact(y)) for x in xs for y in ys if y or f is not OPERATORS[3]]
            assert all(exact(lo) <= f(x, y) <= exact(hi) for x, y in corners), (xs, ys)


_FORMS = [
    *("sin({})", "cos(3.1 * {})", "tanh({})", "exp(sin({}))", "sqrt(0.1 + {}**2)", "arctan({})"),
    *("log2(2 + cos({}))", "log1p({}**2)", "erf({})", "ndtr({})", "expit({})", "({}**3)"),
    *("(1.1 + {}**2)**-2", "((1 + {}**2)**0.3)", "hypot({}, 2 + sin({}))", "({} / 3)"),
    *("({} + {})", "({} - {})", "({} * {})", "({} / (2 + sin({})))", "(0.1 * {} * {})"),
]
_FORMS = [f"({form})" for form in _FORMS]
expressions = st.recursive(
    st.sampled_from(["x[0]", "x[1]"]),
    lambda inner: st.builds(str.format, st.sampled_from(_FORMS), inner, inner),
    max_leaves=5,
)


def second_order(text, mode):
    f = eval(f"lambda x: {text}", dict(OURS))
    return lambda x: (*ad.value_and_grad(f, mode=mode)(x), ad.hessian(f, mode=mode)(x))


@settings(max_examples=80)
@given(
    expressions,
    st.tuples(st.floats(-3, 3), st.floats(-3, 3)),
    st.sampled_from([0, 1e-9, 0.5]),
    st.sampled_from(["forward", "reverse"]),
)
def test_random_expressions(text, corner, width, mode):
    lo = np.array(corner)
    results = second_order(text, mode)(Interval(lo, lo + width))
    for point in (lo, lo + width, np.add(lo, [width / 3, width])):
        assert_encloses_derivatives(text, point, *results)
    if not width:
        assert np.all(results[2].width <= 1e-8 * (1 + np.abs(results[2].mid)))


@pytest.mark.parametrize("seed", range(2))
def test_random_expressions_in_batch(batch, mode, seed):
    random = np.random.default_rng(seed)

    def draw(depth):
        if not depth:
            return f"x[{random.integers(2)}]"
        return str(random.choice(_FORMS)).format(draw(depth - 1), draw(depth - 1))

    texts = [f"{draw(2)} * {draw(2)}" for _ in range(5)]
    lo = random.uniform(-2, 2, (12, 2))
    hi = lo + np.resize([0, 1e-9, 0.5], 12)[:, None]
    results = batch(lambda x: tuple(second_order(t, mode)(x) for t in texts))(Interval(lo, hi))
    for text, parts in zip(texts, results, strict=True):
        for row in range(12):
            for point in (lo[row], hi[row], (lo[row] + hi[row]) / 2):
                assert_encloses_derivatives(text, point, *(part[row] for part in parts))
        assert np.all(parts[2][::3].width <= 1e-8 * (1 + np.abs(parts[2][::3].mid)))


NOT_ENCLOSED = {"nextafter", "spacing"}
#: These are only defined on what a rule passes to them.
ENCLOSED = [name for name in RULES if name not in {*NOT_ENCLOSED, "ratio", "within"}]


def holds_rounded(got, expected):
    """`expected` was rounded to nearest, and the ends are doubles, so that keeps it inside."""
    return (got.lo <= expected) & (expected <= got.hi)


@pytest.mark.parametrize("name", ENCLOSED)
def test_every_rule_encloses_to_second_order(name, mode):
    for extreme in (False, True):
        for f, points, expected in cases(name, extreme):

            def total(x, f=f):
                return np.sum(f(*x.T))

            box, count = Interval(points), points.shape[1]
            gradient = ad.grad(total, mode=mode)
            column = ad.grad(lambda x, g=gradient: np.sum(g(x)[:, 0]), mode=mode)
            got = np.column_stack([f(*box.T), gradient(box), column(box)])
            assert np.all(holds_rounded(got, expected[:, : 1 + 2 * count])), name
            assert extreme or np.all(got.width < 1e-12 * (1 + np.abs(got.mid))), name


@pytest.mark.parametrize("group", range(6))
def test_every_rule_encloses_in_batch(batch, group):
    """Boxes between test points, on which the function may jump or be undefined in places."""
    chosen = [case for name in ENCLOSED[group::6] for case in cases(name, False)]
    samples = [(p[np.arange(9) % len(p)], e[np.arange(9) % len(p)]) for _, p, e in chosen]
    joined = np.concatenate([points for points, _ in samples], axis=1)
    ends = np.cumsum([0, *(points.shape[1] for points, _ in samples)])

    def everything(x):
        parts = zip(chosen, np.split(x, ends[1:-1]), strict=True)
        pairs = [ad.value_and_grad(lambda x, f=f: f(*x))(part) for (f, _, _), part in parts]
        return np.hstack([part for pair in pairs for part in pair])

    expected = np.concatenate([e[:, : 1 + p.shape[1]] for p, e in samples], axis=1)
    run = batch(everything)
    thin = run(Interval(joined))
    assert np.all(holds_rounded(thin, expected))
    assert np.all(thin.width < 1e-12 * (1 + np.abs(expected)))
    wide = run(Interval(joined) | Interval(joined[::-1]))
    assert np.all(holds_rounded(wide, expected) & holds_rounded(wide, expected[::-1]))


#: An index that depends on a comparison cannot be enclosed.
ARRAY_EXPRESSIONS = [e for e in EXPRESSIONS if "argmax" not in e]


def assert_tight_around(got, expected, message):
    np.testing.assert_allclose(got.lo, expected, 1e-9, 1e-10, err_msg=message)
    np.testing.assert_allclose(got.hi, expected, 1e-9, 1e-10, err_msg=message)


@pytest.mark.parametrize("expression", ARRAY_EXPRESSIONS)
def test_array_operations(expression, mode):
    g = ad.value_and_grad(scalar(function(expression)), mode=mode)
    wide = g(Interval(X - 0.02, X + 0.02))
    for part, thin, at_point in zip(wide, g(Interval(X)), g(X), strict=True):
        assert_tight_around(thin, at_point, expression)
        assert thin in part


@pytest.mark.parametrize("unroll", [32, 2], ids=["written out", "loops"])
def test_array_operations_in_batch(batch, unroll, monkeypatch):
    monkeypatch.setattr(lower, "_UNROLL", (unroll,))
    chosen = ARRAY_EXPRESSIONS[unroll % 3 :: 12]
    gradients = [ad.grad(scalar(function(e))) for e in chosen]
    got = batch(lambda x: np.stack([g(x) for g in gradients]))(Interval([X, X + 0.01]))
    assert_tight_around(got, [[g(x) for g in gradients] for x in (X, X + 0.01)], str(chosen))


def test_sums_and_products_account_for_their_rounding(batch):
    values = rng.normal(size=(3, 301)) * 10.0 ** rng.integers(-8, 8, (3, 301))
    weights, repeats = rng.normal(size=301), rng.integers(0, 3, 301)

    def f(x):
        gathered = ad.grad(lambda y: y[repeats] @ x)(x[:3])[1]
        return [
            np.sum(x),
            np.mean(x),
            x @ weights,
            np.prod(x[:9]),
            np.linalg.norm(x) ** 2,
            gathered,
        ]

    results = batch(f)(Interval(values))
    for row, got in zip(values, results, strict=True):
        x = np.array(list(map(exact, row)))
        products = sum(x * list(map(exact, weights)))
        truth = [sum(x), sum(x) / 301, products, np.prod(x[:9]), sum(x * x), sum(x[repeats == 1])]
        assert truth in got
        assert truth in np.stack(f(Interval(row)))


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads(kernel_batch, name):
    f, inputs, _ = WORKLOADS[name]
    lo = np.random.default_rng(2).uniform(0.5, 1.5, (11, inputs))
    boxes = Interval(lo, lo + 1e-7)
    values, gradients = kernel_batch(ad.value_and_grad(f))(boxes)
    assert f(lo.T + 5e-8) in values
    assert [ad.grad(f)(x + 5e-8) for x in lo] in gradients
    np.testing.assert_allclose(values.width, f(boxes.T).width, rtol=1e-4)
