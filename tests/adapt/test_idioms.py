"""The idioms of NumPy that libraries use, against NumPy's values and their differences."""

import dataclasses
import math
import random  # noqa: F401
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from oracles import assert_close, differences

pytestmark = pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")

X = np.array([0.7, 1.3, -0.4, 2.1])
HOLES = np.array([[1, np.nan, 2, 3], [np.nan] * 4, [4, 5, 6, 7], [np.nan, np.nan, 1, np.nan]])
DATA = np.ma.array(
    [[1.0, 1e20, 3.0, 2.0], [5.0, 1e20, 0.5, 1e20]], mask=[[0, 1, 0, 0], [0, 1, 0, 1]]
)
SAMPLES = np.array([0.1, 0.5, 0.55, 1.0])


def rng():
    return np.random.default_rng(3)


#: NumPy passes these to us, so they need no `adapt`.
DISPATCHED = """
np.emath.sqrt(x) + np.emath.log(x) + np.emath.log10(x[0]) + np.emath.arccos(x).real
np.emath.power(x, 1.5) + np.emath.logn(x[1], x) + np.emath.sqrt(x[:2])[0]
np.unique(np.concatenate([x, x[:2]]))
np.unique(np.stack([x[2:], x[:2], x[2:]]), axis=0)
np.multiply(*np.unique_counts(np.tile(x, 2)))
np.histogram(SAMPLES, 3, weights=x)[0]
np.histogram(SAMPLES, [0.2, 0.52, 1.0], density=True, weights=x**2)[0]
np.concatenate(np.histogram(x, 3, density=True))
np.nanmedian(HOLES[[0, 2, 3]] * x, axis=1)
np.nanmedian(HOLES * x, keepdims=True)
np.nanpercentile(HOLES * x, [0, 30, 100], axis=0)
np.nanquantile(HOLES, x[0]) if type(x) is np.ndarray else np.nanquantile(HOLES + 0 * x, x[0])
np.add(x, x, casting="no") + np.median(x.copy(), overwrite_input=True)
np.sum(x, 0, None, None) + x.astype(float, "K", "safe")
np.copy(x.reshape(2, 2), "F").ravel() + np.sort(x * (1 + 2j))
"""
ADAPTED = """
x[0][..., None] + (x[0] * x[1])[()] + x[1][x[1] > 0].sum() + x[2][x[2] > 0].sum()
np.array(x, copy=np._CopyMode.IF_NEEDED, subok=True, ndmin=2) + np.asarray(x, copy=True)
np.asfortranarray(np.outer(x, x**2)) + np.ascontiguousarray(x[0]) + np.require(x, float, "C")
np.vectorize(math.hypot)(x[:, None], [1, 2]) + np.vectorize(lambda k: k * x[0])([1.0, 2.0])
np.stack(np.vectorize(lambda a, b: (math.sin(a), a * b), excluded={"b"})(x, b=x[0]))
np.vectorize(lambda v: v * math.exp(v[0]), signature="(n)->(n)")(x.reshape(2, 2))
np.frompyfunc(math.sin, 1, 1)(x).astype(float) + np.fromiter(map(math.cos, x), float)
np.lib.stride_tricks.as_strided(x[2:], (3, 2), (-x.strides[0], x.strides[0]))
np.poly1d(x).integ()(SAMPLES) + np.polynomial.Chebyshev(x).deriv()(SAMPLES) + np.poly(x)[1:]
((DATA - x) ** 2).sum() + (x * DATA).mean() + np.max(DATA / x) + (DATA * x[0]).std(ddof=1)
np.tanh(x[0] * DATA / 9).sum(0).filled(0) + np.mean(DATA * x, axis=1)[1]
np.ma.log(x).filled(-1.0) + np.ma.masked_less(x, 1).compressed().sum()
np.ma.masked_invalid(HOLES * x).T.min(1).filled(0) + np.ma.array(x, mask=x > 1).count()
rng().normal(x[0], x[1]) + rng().normal(x, 2.0, (3, 4)) + rng().laplace(scale=x[3])
rng().uniform(x[2], x[:2]) + rng().exponential(x[0]) + rng().lognormal(x[2], x[0], 2)
rng().gamma(2.0, x[:2]) + rng().gumbel(*x[:2]) + rng().logistic(*x[:2]) + rng().rayleigh(x[0])
rng().multivariate_normal(x[:2], [[2, 1], [1, 3]], 3)
rng().multivariate_normal([0, 0], np.diag(x[:2]) + 0.1, method="cholesky")
np.random.RandomState(1).normal(x, x[0]) + random.Random(1).gauss(x[0], x[1])
x * len("%.3f and %s" % (x[0], "more")) * np.isscalar(x[0]) * (not np.isscalar(np.asarray(x[0])))
"""


def allocated(x):
    a = np.ndarray((2, 2), complex)
    a.real, a.imag = x.reshape(2, 2), x[0]
    return a * a


def reshaped(x):
    a = x * 2
    tail = a[2:]
    a.shape = 2, -1
    a[1] *= a[0]
    tail[0] += x[1]
    return a @ tail


def without_axes(x):
    a = np.asarray(x[2] * 2)
    same = np.array(a, copy=False)
    same[a < 0] = x[0] ** 2
    a += x[1]
    return same


def check(f, mode, transform=ad.adapt):
    def real(x):
        return np.stack([np.real(y := f(x)), np.imag(y)])

    value, jacobian = ad.value_and_jacobian(transform(real), mode=mode)(X)
    assert_close(value, real(X))
    assert_close(jacobian, differences(real, X), 1e-8)


@pytest.mark.parametrize("text", DISPATCHED.strip().splitlines())
def test_dispatched(text, mode):
    check(eval(f"lambda x: {text}"), mode, lambda f: f)


@pytest.mark.parametrize("f", [*ADAPTED.strip().splitlines(), allocated, reshaped, without_axes])
def test_adapted(f, mode):
    check(f if callable(f) else eval(f"lambda x: {f}"), mode)


@settings(max_examples=25)
@given(st.lists(st.sampled_from([np.nan, np.inf, -1.0, 0.5, 2.0, 7.0]), min_size=1, max_size=6))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nanmedian_has_numpys_value(items):
    value, _ = ad.jvp(np.nanmedian, (np.array(items),), (np.ones(len(items)),))
    np.testing.assert_array_equal(value, np.nanmedian(items))


def test_in_batch():
    def f(x):
        return (
            np.nanmedian(HOLES * x)
            + x[0][..., None].sum()
            + rng().normal(x[0], x[1])
            + reshaped(x)[0]
        )

    points, g = np.array([X, X + 0.1]), ad.batch(ad.grad(ad.adapt(f)), device="numpy")
    assert_close(g(points), [differences(f, x) for x in points], 1e-8)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("np.array(x, np.float32, copy=False)", ValueError),
        ("setattr(x.reshape(2, 2).T, 'shape', 4)", AttributeError),
        ("rng().normal(0, x[2])", ValueError),
        ("rng().normal(x, 1, 3)", ValueError),
        ("float(x[:2])", TypeError),
        ("np.add(x, np.arange(4), casting='no')", TypeError),
    ],
)
def test_what_numpy_refuses(text, error):
    f = eval(f"lambda x: {text}")
    for g in (f, ad.jacobian(ad.adapt(f))):
        with pytest.raises(error) as caught:
            g(X)
        assert not isinstance(caught.value, ad.DualadError)


@pytest.mark.parametrize(
    "text",
    ["np.cumsum(DATA * x)", "(DATA * x).cumsum()", "rng().gamma(x[0])", "(DATA * x).__iadd__(1)"],
)
def test_what_has_no_rule(text):
    with pytest.raises(ad.LostDerivativeError, match="no rule"):
        ad.jacobian(ad.adapt(eval(f"lambda x: {text}")))(X)


@dataclasses.dataclass(frozen=True, slots=True)
class Spring:
    k: float
    name: str = "coil"

    def __post_init__(self):
        object.__setattr__(self, "k", float(self.k))

    def energy(self, x):
        return self.k * math.cosh(x)


def test_parameters_as_people_hold_them():
    def f(p):
        stiffer = dataclasses.replace(p["spring"], k=2 * p["spring"].k)
        return stiffer.energy(p["at"]) * len(p["unit"])

    slopes = ad.grad(ad.adapt(f))(OrderedDict(spring=Spring(3.0), at=1.0, unit="m"))
    assert slopes == OrderedDict(spring=Spring(2 * math.cosh(1)), at=6 * math.sinh(1), unit="m")


def test_a_generator_that_the_function_seeds_is_a_constant():
    g = ad.batch(ad.grad(ad.adapt(lambda x: np.random.RandomState(7).normal(0, x))), device="numpy")
    assert_close(g(X[:2]), [np.random.RandomState(7).normal()] * 2)
    assert g.explain(X[:2]).engine == "numpy"
