"""`Interval` as users meet it: making, printing, comparing, kinks, and in batches."""

import copy
import ctypes
import math
import pickle
import platform
import sys
from decimal import Decimal
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import dualad as ad
from dualad import Interval
from dualad._compiler.opencl import devices, sources
from interval_oracle import exact, same

INF = math.inf


@pytest.mark.parametrize(
    "number",
    ["0.1", "1/3", Fraction(1, 3), Decimal("-0.7"), 2**53 + 1, np.int64(2**53 + 1), 10**400],
)
def test_exact_numbers_are_enclosed_tightly(number):
    truth = Fraction(number) if isinstance(number, str | Decimal | Fraction) else int(number)
    for x in (Interval(number), Interval([number, 0.5])[0]):
        assert exact(x.lo) < truth < exact(x.hi)
        assert math.nextafter(x.lo, INF) == x.hi
    if not isinstance(number, str):
        assert number in Interval(0) + number


def test_other_ways_to_make_one():
    assert same(Interval(0.1), 0.1, 0.1)
    assert same(Interval(" [1, 2.5] "), 1, 2.5)
    assert same(Interval("-inf", "1e-999999999"), -INF, 5e-324)
    assert same(Interval([1, 2], 3), [1, 2], [3, 3])
    assert Interval(str(Interval.empty())).is_empty
    assert list(Interval(["[empty]", "[1, 2]"]).is_continuous) == [False, True]
    assert same(Interval([Interval(1, 2), 3.0]), [1, 3], [2, 3])
    assert Interval(mpmath.pi).equals(Interval.pi())
    with mpmath.workdps(40):
        assert Interval(mpmath.mpf(1) / 3).equals(Interval("1/3"))
        assert +mpmath.pi in Interval.pi()


@pytest.mark.parametrize(
    ("lo", "hi", "message"),
    [
        (2, 1, "lo > hi: lo = 2, hi = 1"),
        ([0, 3, 0], [1, 2, 1], r"element \[1\] has lo > hi"),
        (np.zeros((2, 2)), [[1, 1], [np.nan, 1]], r"element \[1, 0\].*NaN"),
        ("0.30000000000000000002", "0.30000000000000000001", "lo > hi"),
        (["1", "one"], None, r"element \[1\].*'one'"),
        ("nan", None, "NaN"),
        ("[empty]", 1, "not a number"),
        (INF, None, "no real number"),
        ([1, 2], [1, 2, 3], "shape"),
    ],
)
def test_bad_ends(lo, hi, message):
    with pytest.raises(ValueError, match=message):
        Interval(lo, hi)


def test_ends_that_are_no_real_numbers():
    for bad in (1j, None, ad.Dual(1.0, 1.0)):
        with pytest.raises(TypeError):
            Interval(bad)


def test_exact_results_stay_exact():
    x = Interval([1, -2], [2, 3])
    assert same(Interval(1, 2) + 1, 2, 3)
    assert same(x**2, [1, 0], [4, 9])
    assert same(x**3, [1, -8], [8, 27])
    assert same(Interval(2, 4) ** -2, 1 / 16, 1 / 4)
    assert same(np.sqrt(Interval(4, 9)) / 4, 0.5, 0.75)
    assert same(x @ x + x.sum() - np.mean(x), -8.5, 18.5)
    assert same(np.exp(Interval(0)) + np.log(Interval(1)) + np.cos(Interval(0)), 2, 2)
    assert same(np.clip(x, 0, None), [1, 0], [2, 3])


def test_domains_and_powers():
    assert same(np.sqrt(Interval(-1, 4)), 0, 2)
    assert np.log(Interval(-2, 0)).is_empty
    assert same(1 / Interval(0, 2), 0.5, INF)
    assert (1 / Interval(-1, 2)).equals(Interval.entire())
    assert (Interval(-2) ** Interval(2)).is_empty
    for two in (2.0, Fraction(2), Decimal(2), mpmath.mpf(2)):
        assert same(Interval(-2) ** two, 4, 4)
        assert -4 in ad.grad(lambda x, k=two: x**k)(Interval(-2))
    assert [-8, 2] in Interval([-2, 4]) ** np.array([3, 0.5])
    assert 1 in Interval(-1) ** 1e20
    assert 2 in np.linalg.norm(Interval([2e100]), 3) / 1e100


def test_a_whole_exponent_that_is_no_double():
    odd = 2**53 + 1
    assert -1 in Interval(-1) ** odd
    assert [-1, 1, -1] in Interval(-1) ** np.array([odd, 2, -odd])
    assert odd in ad.grad(lambda x: x**odd)(Interval(-1))
    x, k = 1 + 2**-52, 2**60 + 127
    with mpmath.workdps(60):
        assert mpmath.mpf(x) ** k in Interval(x) ** k


def test_sets():
    a, empty = Interval([1, 5], [3, 6]), Interval.empty()
    assert list((a & Interval(2, 4)).is_empty) == [False, True]
    assert same(a | 0, 0, [3, 6])
    assert (empty.lo, empty.hi) == (INF, -INF)
    assert list(a.contains(2)) == [True, False]
    assert [2, 5] in a
    assert 2 not in a
    assert empty in a
    assert "0.1" not in Interval(0.1)
    assert INF not in Interval.entire()
    assert math.nan not in Interval.entire()


def test_arrays_index_and_assign():
    lo = np.arange(6.0).reshape(2, 3)
    x = Interval(lo, lo + 1)
    row = x[1]
    x[1, 0], x[0, 1:], x[0, 0] = Interval(-1, 1), 7, Fraction(1, 3)
    row += 1
    assert isinstance(row, Interval)
    assert same(x[1], [0, 5, 6], [2, 6, 7])
    assert [Fraction(1, 3), 7, 7] in x[0]
    x.lo[...] = 9
    assert (lo[0, 1], x.lo[0, 1]) == (1, 7)
    assert Fraction(1, 3) in np.ones_like(x) / 3
    assert Fraction(1, 3) in np.ones(2, like=x) / 3


def test_plain_weights_are_summed_with_rounding():
    assert 1 / (1 + exact(1e-20)) in np.average(Interval([1, 0]), weights=[1, 1e-20])


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_printing_rounds_outward(x):
    for text in (str(Interval(x)), f"{Interval(x):.2e}"):
        lo, hi = map(Fraction, text.strip("[]").split(", "))
        assert lo <= exact(x) <= hi
    assert x in eval(repr(Interval(x)))


def test_printing():
    assert f"{Interval(1, 2) + 1} {Interval(-1, 1) / 3:.2f}" == "[2, 3] [-0.34, 0.34]"
    assert repr(Interval([1, 2], [100, INF])) == "Interval([1, 2], [100, inf])"
    assert str(np.sqrt(Interval([-1, 4]))) == "[[empty], [2, 2]]"
    assert str(Interval([0, 1], [1, 3]) < 2) == "[True, undecided]"


def test_pickles():
    x = np.floor(np.sqrt(Interval([-2, 1, 1], [-1, 2, 9])))
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert np.all(twin.equals(x))
        assert list(twin.is_continuous) == [False, True, False]
    # Format 1, which must keep loading
    stored = b"cdualad.domains.interval\n_restore\n(I1\nF1.0\nF2.0\nI00\nI00\ntR."
    assert same(pickle.loads(stored) + 1, 2, 3)
    assert pickle.dumps(Interval(1, 2), 0).startswith(b"cdualad\nInterval\n")


def test_decided_comparisons():
    a = Interval(1, 2)
    assert all([a < 3, a <= 2, a >= 1, a != 5, Interval(2) == 2, a, max(a, Interval(3)).lo == 3])
    assert not any([a > 2, a < 1, a == 3, Interval(0), Interval.empty() < 1])
    x = Interval([1, 5], [2, 6])
    assert np.all(x > 0)
    assert same(x[x > 3], [5], [6])
    np.testing.assert_array_equal(x < 3, [True, False])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[0] if x[0] > 0 else -x[0],
        lambda x: 1.0 if x[0] == x[0] else 0.0,
        lambda x: min(x[0], x[1]),
        lambda x: max(x),
        lambda x: np.sum(x[x > 0]),
        lambda x: x[np.argmax(x)],
    ],
)
def test_undecided_comparisons(f, mode):
    for call in (f, ad.grad(f, mode=mode)):
        with pytest.raises(ad.UndecidedError, match=r"(?s)test_interval.*np\.where.*np\.minimum"):
            call(Interval([-1, 0], [1, 2]))


@pytest.mark.parametrize(
    "f",
    [
        np.spacing,
        np.frexp,
        np.signbit,
        float,
        math.sin,
        scipy.special.ellipk,
        lambda x: np.arctan(x * 1j),
    ],
)
def test_what_cannot_be_enclosed_raises(f):
    with pytest.raises(ad.DualadError, match=r"test_interval\.py"):
        f(Interval(1, 2))


KINKS = [
    (lambda x: np.abs(x[0]), [[0], [1]], [[-1], [1]]),
    (lambda x: np.abs(x[0]), [[1], [2]], [[1], [1]]),
    (lambda x: np.maximum(*x), [[0, 1], [1, 2]], [[0, 0], [1, 1]]),
    (lambda x: np.max(x), [[0, 2, 0], [1, 3, 1]], [[0, 1, 0], [0, 1, 0]]),
    (lambda x: np.min(x), [[0, 2, 1], [1, 3, 1]], [[0, 0, 0], [1, 0, 1]]),
    (lambda x: np.clip(x[0], 0, 1), [[0], [0.5]], [[0], [1]]),
    (lambda x: np.hypot(*x), [[0, 0], [0, 0]], [[-1, -1], [1, 1]]),
    (lambda x: np.linalg.norm(x), [[0, -1], [0, 1]], [[-1, -1], [1, 1]]),
    (lambda x: np.where(x[0] > 0, x[0] * 2, -x[0]), [[-1], [1]], [[-1], [2]]),
    (lambda x: np.where(x[1] > 0, np.sqrt(x[0]), x[0]), [[-2, -1], [-1, 1]], [[0, 0], [1, 0]]),
    (lambda x: x[0] ** x[1], [[0, 1], [0, 1]], [[1, 0], [1, 0]]),
    (lambda x: np.sqrt(x[0]), [[-1], [1]], [[0.5], [INF]]),
    (lambda x: np.log(x[0]), [[-1], [1]], [[1], [INF]]),
]


def assert_just_outside(got, lo, hi):
    assert Interval(lo, hi) in got
    np.testing.assert_allclose([got.lo, got.hi], [lo, hi], 1e-14, 1e-14)


@pytest.mark.parametrize(("f", "box", "slopes"), KINKS)
def test_kinks_hold_every_one_sided_derivative(f, box, slopes, mode):
    assert_just_outside(ad.grad(f, mode=mode)(Interval(*box)), *slopes)


def test_the_kink_of_the_standard_deviation(mode):
    assert Interval(-0.5, 0.5) in ad.grad(np.std, mode=mode)(Interval([1, 1]))


def test_kinks_in_batch(batch, mode):
    boxes = [Interval([lo], [hi]) for _, (lo, hi), _ in KINKS]
    for part in (slice(0, 6), slice(6, None)):
        gradients = [ad.grad(f, mode=mode) for f, _, _ in KINKS[part]]
        run = batch(lambda *xs, gs=gradients: tuple(g(x) for g, x in zip(gs, xs, strict=True)))
        for got, (_, _, slopes) in zip(run(*boxes[part]), KINKS[part], strict=True):
            assert_just_outside(got[0], *slopes)


#: On [1, 2], on [0, 1] and on [-1, 2]
CONTINUITY = [
    (lambda x: np.abs(x) * np.exp(x) + np.maximum(x, 0), [True, True, True]),
    (np.sqrt, [True, True, False]),
    (lambda x: np.sum(np.log(x) * np.ones(40)), [True, False, False]),
    (lambda x: 0 * (1 / x), [True, False, False]),
    (lambda x: x**-3, [True, False, False]),
    (lambda x: x**1.5, [True, True, False]),
    (lambda x: np.floor(x / 4), [True, True, False]),
    (np.tan, [False, True, False]),
    (np.arcsin, [False, True, False]),
    (lambda x: np.arctan2(x, -1.0), [True, True, False]),
    (lambda x: np.where(x < 3, x, np.log(x)), [True, True, True]),
    (lambda x: np.where(x > 0.5, x, 0), [True, False, False]),
    (lambda x: np.where(np.sqrt(x) < 5, 1, 0), [True, True, False]),
]


def test_being_defined_and_continuous_is_tracked(batch):
    boxes = Interval([1, 0, -1], [2, 1, 2])
    results = batch(lambda x: tuple(f(x) for f, _ in CONTINUITY))(boxes)
    for (f, expected), got in zip(CONTINUITY, results, strict=True):
        assert list(got.is_continuous) == expected
        assert [ad.value_and_grad(f)(box)[0].is_continuous for box in boxes] == expected
    assert list(batch(np.exp)(np.sqrt(boxes)).is_continuous) == [True, True, False]


def test_constants_are_lifted_before_any_rounding(batch, mode):
    tenth, one = exact(0.1), Interval([1.0])

    def slopes(x):
        functions = [lambda x: x * 0.1 * 3, lambda x: x / 3, lambda x: x * Fraction(1, 7)]
        functions += [lambda x: x * (2**53 + 1), lambda x: np.where(x > 0, 0.1, 0) * 3 * x]
        return [ad.grad(f, mode=mode)(x) for f in functions]

    truth = [3 * tenth, Fraction(1, 3), Fraction(1, 7), 2**53 + 1, 3 * tenth]
    assert truth in np.stack(slopes(one[0]))
    assert truth in batch(slopes)(one)[0]
    with mpmath.workdps(60):  # here p - 1 rounds by 1e-17, which moves the result by 100 ulp
        power = mpmath.mpf(0.1) * mpmath.mpf(1e300) ** (mpmath.mpf(0.1) - 1)
    assert power in ad.grad(lambda x: x**0.1, mode=mode)(Interval(1e300))
    assert power in batch(ad.grad(lambda x: x**0.1, mode=mode))(Interval([1e300]))


def test_floats_beside_intervals_are_enclosed_too(batch, mode):
    c, third = Interval(1), Fraction(1, 3)
    assert third in ad.grad(lambda x, c: x / 3 * c, mode=mode)(1.0, c)
    closed = ad.grad(lambda x: x / 3 * c, mode=mode)
    assert third in closed(1.0)
    assert third in batch(closed)(np.ones(2, np.float32))
    assert third in batch(lambda x, c: x / 3 * c, in_axes=(0, None))(np.ones(2), c)
    assert third in batch(lambda c, k: k / 3 * c, in_axes=(0, None))(Interval([1]), 1.0)
    assert 4 in batch(lambda x, k: x**k, in_axes=(0, None))(Interval([-2]), 2.0)
    assert third in (ad.Dual(c, 1.0) / 3).tangent
    assert third in ad.jvp(lambda x: x / 3, (1.0,), (c,))[1]
    assert third in ad.vjp(lambda x: x / 3, 1.0)[1](c)[0]


def test_a_folded_interval_constant_as_a_factor(batch):
    slope = ad.grad(lambda x: (x / 3) ** 2, mode="forward")
    assert Fraction(2, 9) in batch(slope)(Interval([1]))


def test_every_transform(mode):
    box = Interval([1, 2], [2, 3])
    assert same(
        ad.jacobian(lambda x: [x[0] * x[1], 1.0], mode=mode)(box),
        [[2, 1], [0, 0]],
        [[3, 2], [0, 0]],
    )
    assert same(ad.derivative(lambda x: x**4, 3)(box), [24, 48], [48, 72])
    assert same(ad.hvp(lambda x: np.sum(x**3))(box, [1, 2]), [6, 24], [12, 36])
    assert same(ad.vjp(np.square, box)[1]([1, 2])[0], [2, 8], [4, 12])
    assert same(ad.grad(lambda x: 1.0, mode=mode)(list(box)), [0, 0], [0, 0])
    x = ad.Adjoint(box)
    np.sum(x**2).backward()
    assert same(x.grad, [2, 4], [4, 6])


@pytest.mark.oclgrind
def test_batches_of_any_size_with_shared_data(batch):
    t = np.linspace(0, 1, 50)
    g = ad.value_and_grad(lambda p, t: np.sum(np.diff(np.exp(p[0] * t)) ** 2) * np.sin(p[1]))
    run = batch(g, in_axes=(0, None))
    for rows in (0, 1, 19):
        lo = np.random.default_rng(rows).uniform(size=(rows, 2))
        values, gradients = run(Interval(lo, lo + 1e-9), Interval(t, t + 1e-12))
        assert (values.shape, gradients.shape) == ((rows,), (rows, 2))
        assert all(g(p + 5e-10, t)[1] in got for p, got in zip(lo, gradients, strict=True))
        assert np.all(gradients.width < 1e-6)


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="sets MXCSR")
@pytest.mark.parametrize("bits", [0x4000, 0x2000, 0x8040], ids=["upward", "downward", "flushing"])
def test_another_librarys_floating_point_mode(batch, bits):
    def f(x):
        return np.stack(
            [x / 3 * 0.1 + 1e-20, np.sin(100 * x), np.exp(-700 * x), np.sqrt(x) * 1e-310]
        )

    x, run, libc = Interval(np.linspace(0.5, 1.06, 600)), batch(f), ctypes.CDLL(None)
    expected = f(x), run(x)
    saved, changed, after = ((ctypes.c_uint32 * 8)() for _ in range(3))
    libc.fegetenv(saved)
    changed[:] = [*saved[:7], saved[7] | bits]
    libc.fesetenv(changed)
    try:
        got = f(x), run(x)
        libc.fegetenv(after)
    finally:
        libc.fesetenv(saved)
    assert after[7] & bits == bits
    assert all(np.all(a.equals(b)) for a, b in zip(got, expected, strict=True))


@pytest.fixture
def twin(device):
    real = ad.batch(np.sin, device=device).device
    return devices.Device("Twin", real.platform, real.kind, True, real._handle)


def test_a_device_that_rounds_wrongly_is_refused(twin, monkeypatch):
    read = sources.read
    flushing = "tiny * K(0.5),", "zero,"
    monkeypatch.setattr(sources, "read", lambda name: read(name).replace(*flushing))
    with pytest.raises(ad.DeviceError, match="rounding"):
        ad.batch(np.exp, device=twin)(Interval([1.0]))
    assert ad.batch(np.exp, device=twin)([0.0]) == 1


def test_a_device_without_float64_is_refused(twin):
    twin.float64 = False
    with pytest.raises(ad.DeviceError, match="lacks float64"):
        ad.batch(np.exp, device=twin)(Interval(np.ones(2, np.float32)))


@pytest.mark.parametrize("option", ["-cl-fast-relaxed-math", "-cl-denorms-are-zero"])
def test_unsafe_build_options_are_refused(device, monkeypatch, option):
    g = ad.batch(np.exp, device=device)
    assert 1 in g(Interval([0.0]))
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", option)
    with pytest.raises(ad.DeviceError, match=option):
        g(Interval([0.0]))
