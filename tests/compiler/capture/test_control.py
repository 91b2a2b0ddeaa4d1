"""Python's own control flow, loops and look-ups in a batch: each row equals the eager result."""

import functools
import math
import warnings

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from control_cases import (
    FUNCTIONS,
    KNOTS,
    LOOPS,
    TABLE,
    X,
    exploding,
    families,
    field,
    halving,
    integrator,
    kepler,
    material,
    root,
)
from dualad import Interval
from oracles import assert_close, complex_step


def assert_rows(run, f, points, *shared, tolerance=1e-11):
    got = run(points, *shared)
    for part, expected in zip(got, zip(*(f(x, *shared) for x in points), strict=True), strict=True):
        assert_close(part, np.array(expected), tolerance)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", [*FUNCTIONS, *LOOPS, families])
def test_rows_equal_the_eager_result(f, some_batch, mode):
    g = ad.value_and_jacobian(f, mode=mode)
    assert_rows(some_batch(g), g, X, tolerance=1e-9)


@pytest.mark.parametrize("f", [integrator, field])
def test_loops_run_eagerly(f, mode):
    def unrolled(start, stop, body, state):
        state = state + 0j if isinstance(state, np.ndarray) else state
        for i in range(start, stop):
            state = body(i, state)
        return state

    got = ad.jacobian(f, mode=mode)(X[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ad, "fori_loop", unrolled)
        assert_close(got, complex_step(f, X[0]))


@pytest.mark.parametrize("inner", ["forward", "reverse"])
def test_second_derivatives_of_loops_and_branches(some_batch, mode, inner):
    def f(x):
        return integrator(x, 5) + root(x) + material(x)

    g = ad.value_and_jacobian(ad.grad(f, mode=inner), mode=mode)
    with np.errstate(invalid="ignore"):
        assert_rows(some_batch(g), g, X[:20], tolerance=1e-9)


def test_shared_data_steers_and_is_looked_up(batch):
    def f(x, data, rate):
        total = ad.fori_loop(0, len(data), lambda i, s: s * x[0] + data[i], 0.0)
        return total * (np.interp(x[1], KNOTS, data) if rate > 0 else data[np.argmin(x)])

    g = ad.value_and_grad(f)
    run = batch(g, in_axes=(0, None, None))
    for data, rate in ((TABLE, 1.0), (KNOTS, -1.0), (-TABLE, 2.0)):
        assert_rows(run, g, X[:9], data, rate)


def test_a_path_that_the_sample_missed(batch):
    points = np.full((20_000, 2), 0.5)
    points[[7, 19_998], 0] = 0.01, 0.99
    g = ad.value_and_grad(material)
    for got, expected in zip(batch(g)(points), g(points[0]), strict=True):
        assert_close(got[8], expected)
    assert_rows(lambda x: [y[[7, 19_998]] for y in batch(g)(points)], g, points[[7, 19_998]])


def test_the_kernel_does_not_grow_with_the_rounds_or_the_table():
    def lines(f):
        return len(ad.batch(ad.grad(f), device="numpy").source(X).splitlines())

    assert lines(lambda x: integrator(x, 10)) == lines(lambda x: integrator(x, 10_000))
    assert lines(lambda x: np.interp(x[0], np.arange(1e5), np.arange(1e5))) < 1.2 * lines(
        lambda x: np.interp(x[0], KNOTS, TABLE)
    )


def test_exploding_paths_warn_once_and_stay_right(batch):
    g, line = ad.value_and_grad(exploding), exploding.__code__.co_firstlineno + 3
    run, points = batch(g), np.random.default_rng(2).uniform(0, 1, (300, 2))
    with pytest.warns(ad.DualadWarning, match=rf"(?s)line {line}.*np\.maximum") as caught:
        assert_rows(run, g, points)
    assert len(caught) == 1
    assert_rows(run, g, points[::-1])


def test_a_rows_own_error_is_raised(batch):
    def checked(x):
        if x < 0:
            raise ArithmeticError("negative")
        return TABLE[math.floor(x)]

    assert_close(batch(checked)([1.5, 299.5]), TABLE[[1, 299]])
    with pytest.raises(ArithmeticError, match="negative"):
        batch(checked)([1.0, -1.0])
    with pytest.raises(IndexError, match="out of bounds"):
        batch(checked)([1.0, 300.0])
    with pytest.raises(ValueError, match="shape on another branch"):
        batch(lambda x: x if x[0] > 0.5 else x[0])(X)


def test_loops_that_never_end(batch):
    def shrink(x):
        return ad.while_loop(lambda y: y > 1, lambda y: y * x, 2.0, max_rounds=500)

    with pytest.raises(ad.DualadError, match=r"rows \[1, 3\]"):
        batch(ad.grad(shrink))([0.5, 1.0, 0.9, 1.001])
    with pytest.raises(ad.DualadError, match=r"rows \[1\]"):
        batch(lambda x: ad.fori_loop(0, 50, lambda i, y: y + shrink(x), 0.0))([0.5, 1.0])
    wide = np.repeat([[0.5], [1.0], [0.9]], 64, axis=1)  # its directions are spread over work-items
    with pytest.raises(ad.DualadError, match=r"rows \[1\]"):
        batch(ad.grad(lambda x: shrink(x[0]) * x.sum(), mode="forward"))(wide)
    with pytest.raises(ad.DualadError, match="max_rounds"):
        shrink(1.0)


def test_a_python_loop_that_never_ends():
    def shrink(x):
        y = 2.0 + 0 * x
        while y > 1:
            y = y * x
        return y

    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(ad.DualadError, match=r"rows \[2\]"),
    ):
        ad.batch(shrink)([0.4, 0.9999, 1.0])


@pytest.mark.exhaustive
def test_a_long_unrolled_loop_goes_to_the_interpreter(device):
    def f(x):
        return functools.reduce(lambda x, _: x * 0.99999 + 1e-5 * x * x, range(14_000), x)

    run = ad.batch(f, device=device)
    assert_close(run(X[:, 0]), f(X[:, 0]))
    assert run.explain(X[:, 0]).engine == "interpreter"
    assert "fori_loop" in run.explain(X[:, 0]).reason


@pytest.mark.parametrize(
    "f",
    [
        material,
        halving,
        integrator,
        lambda x: ad.while_loop(lambda y: y < 2, lambda y: y * 2 + x[0], x[1]),
    ],
)
def test_boxes_hold_every_members_result(f, some_batch, mode):
    boxes, g = Interval(X[:30] - 0.04, X[:30] + 0.04), ad.value_and_jacobian(f, mode=mode)
    got = some_batch(g)(boxes)
    for shift in np.random.default_rng(3).uniform(-0.039, 0.039, (6, 2)):
        for part, member in zip(got, zip(*map(g, X[:30] + shift), strict=True), strict=True):
            assert np.all(part.contains(np.array(member, float)))


def test_an_undecided_branch_is_a_hull_and_not_continuous(batch):
    got = batch(lambda x: 1.0 if x > 0 else x)(Interval([1, -1, -3], [2, 1, -2]))
    assert np.all(got.equals(Interval([1, -1, -3], [1, 1, -2])))
    assert list(got.is_continuous) == [True, False, True]


def test_boxes_beyond_the_paths_get_the_whole_line():
    with pytest.warns(ad.DualadWarning, match="whole real line"):
        got = ad.batch(exploding, device="numpy")(
            Interval([[0.3, 0.3], [0, 0]], [[0.3, 0.3], [1, 1]])
        )
    assert exploding([0.3, 0.3]) in got[0] + Interval(-1e-14, 1e-14)
    assert got[0].width < 1e-12
    assert got[1].equals(Interval.entire())


def test_float32_and_no_rows(batch):
    g = ad.value_and_grad(lambda x: integrator(x) + material(x))
    for got, expected in zip(batch(g)(X.astype(np.float32)), batch(g)(X), strict=True):
        assert got.dtype == np.float32
        assert_close(got, expected, 1e-3)
    assert [y.shape for y in batch(g)(X[:0])] == [(0,), (0, 2)]


def test_differentiating_a_batch_with_control_flow(mode):
    def f(x):
        return kepler(x) + integrator(x, 4)

    got = ad.grad(lambda points: np.sum(ad.batch(f, device="numpy")(points)), mode=mode)(X[:5])
    assert_close(got, [ad.grad(f)(x) for x in X[:5]], 1e-9)


_LEAVES = st.sampled_from(["x[0]", "x[1]", "0.4", "x[0] * x[1]"])
_FORMS = ["({} if {} < {} else x[1] ** 2)", "max({}, {}, np.sin({}))", "({} - {} * {})"]


@settings(max_examples=40)
@given(
    st.recursive(
        _LEAVES, lambda e: st.builds(str.format, st.sampled_from(_FORMS), e, e, e), max_leaves=7
    )
)
def test_random_branches(text):
    g = ad.value_and_grad(eval(f"lambda x: 1.0 * {text}"))
    assert_rows(ad.batch(g, device="numpy"), g, X[:40])


@pytest.mark.parametrize(
    "name",
    """gamma gammaln loggamma rgamma gammasgn psi erfcx log_ndtr ndtri erfinv erfcinv beta
    betaln""".split(),
)
def test_special_functions_in_kernels(name, kernel_batch):
    x = np.array(
        [1e-200, 1e-9, 0.011, 0.21, 0.495, 0.5, 0.8, 1 - 1e-9, 1.9, 7.9, 8.1, 33.3, 160.5, 1e9]
    )
    points = np.concatenate([x, -x[2:5], [-2.5, -7.7, -20.2]])[:, None]
    points = np.hstack([points, np.full_like(points, 2.3)]) if "beta" in name else points
    g = ad.value_and_grad(lambda x: getattr(scipy.special, name)(*x))
    with np.errstate(all="ignore"):
        values, slopes = map(np.array, zip(*map(g, points), strict=True))
    got = kernel_batch(g)(points)
    np.testing.assert_allclose(got[0], values, 1e-12, 2e-15 * ("ln" in name or "log" in name))
    usable = np.isfinite(values) & (abs(values) > 1e-300)
    np.testing.assert_allclose(got[1][usable], slopes[usable], 1e-11)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ad.fori_loop(0, 2, lambda i, s: (s, s), 1.0), ValueError, "shape"),
        (lambda: ad.fori_loop(0, 2, lambda i, s: s[0], (1.0, 2.0)), TypeError, "subscriptable"),
        (lambda: ad.fori_loop(0, 2.5, lambda i, s: s, 1.0), TypeError, "integer"),
        (lambda: ad.while_loop(1, abs, 1.0), TypeError, "takes a function"),
        (lambda: ad.while_loop(abs, abs, 1.0, max_rounds=-1), ValueError, "max_rounds"),
        (
            lambda: ad.batch(lambda x: ad.fori_loop(0, 2, lambda i, s: x, 1.0))(X),
            ValueError,
            "shape",
        ),
        (
            lambda: ad.batch(lambda x: ad.while_loop(lambda s: s > 0, abs, x))(X),
            ValueError,
            "scalar",
        ),
        (lambda: ad.batch(lambda x: 1.0 if x > 0 else 0.0)(X), ValueError, "ambiguous"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_branch_on_random_numbers_is_not_pieced_together():
    generator = np.random.default_rng(0)

    def f(x):
        y = x + generator.uniform(-1, 1)
        return y if y > 0 else -y

    with pytest.warns(ad.DualadWarning, match="draws random numbers"):
        assert np.all(ad.batch(f)(np.linspace(-1, 1, 200)) > 0)


def test_what_comes_before_a_branch_is_computed_once():
    def f(x):
        y = integrator(x[[1, 0]])
        return y if y > 0 else 2 * y if y < -0.1 else 3 * y

    assert ad.batch(f, device="numpy").source(X).count("int turn") == 1


@pytest.mark.oclgrind
def test_loops_and_look_ups_stay_in_bounds(kernel_batch):
    def f(x):
        return root(x) * np.interp(x[0], KNOTS, TABLE) if x[1] > 0.5 else integrator(x, 3)

    g = ad.value_and_grad(f)
    assert_rows(kernel_batch(g), g, X[:19], tolerance=1e-9)


def test_a_count_of_rounds_over_boxes_is_exact(batch):
    got = batch(lambda x: x + ad.while_loop(lambda n: n < x, lambda n: n + 1, 0))(Interval([2.5]))
    assert 5.5 in got[0]
    assert got.width < 1e-12


def test_a_remainder_is_unbounded_across_an_undecided_branch(batch):
    def remainder(x):
        return ad.taylor(lambda x: x + 1 if x < 0.5 else x, x, 1)[1]

    got = batch(remainder)(Interval([0.4, 0.1], [0.6, 0.2]))
    assert got[0].equals(Interval.entire())
    assert 1 in got[1]
    assert got[1].width < 1e-12
