"""`strict()` stops at every point where a convention decides, and nowhere else."""

import threading

import mpmath
import numpy as np
import pytest

import dualad as ad
from array_cases import EXPRESSIONS, ON_FLOATS, X, function, scalar
from dualad.scipy import special, stats
from oracles import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
#: At x = (0, 1, 1)
TROUBLE = [
    lambda x: abs(x[0]) ** 2,
    lambda x: np.sum(np.abs(x)),
    lambda x: np.linalg.norm(x * x[0]),
    lambda x: np.hypot(x[0], 0),
    lambda x: abs(x[0] * 1j),
    lambda x: np.maximum(x[1], x[2]),
    lambda x: max(x[1], x[2]),
    lambda x: np.max(x),
    lambda x: x[np.argmax(x)],
    lambda x: x[np.argsort(x)[1]],
    lambda x: np.median(x),
    lambda x: np.std(x[1:]),
    lambda x: np.clip(x[0], 0, 2),
    lambda x: np.interp(x[1], [0, 1, 2], [0, 1, 0]),
    lambda x: x[1] if x[0] == 0 else x[0],
    lambda x: x[1] if x[0] else x[2],
    lambda x: np.sum(np.where(x > 0, x, 0)),
    lambda x: np.floor(x[1]),
    lambda x: round(x[1] / 2) * x[1],
    lambda x: x[1] % 1,
    lambda x: np.sign(x[0]),
    lambda x: np.arctan2(x[0], -x[1]),
    lambda x: np.cbrt(x[0] ** 3),
    lambda x: np.sum(np.sqrt(x * x)),
    lambda x: (x[0] ** 4) ** 1.5,
    lambda x: np.arccos(x[1]),
    lambda x: np.where(x[1] < 0, np.log(-x[1]), 0.0),
    lambda x: 1 / (1 + np.exp(900 * x[1])),
    lambda x: np.linalg.eigvalsh(np.diag(x))[0],
    lambda x: np.linalg.svd(np.diag(x))[1][0],
    lambda x: np.linalg.pinv(np.diag(x))[0, 0],
]


@pytest.mark.parametrize("f", TROUBLE)
def test_trouble_names_the_line(f, mode):
    ad.grad(f, mode=mode)([0.0, 1, 1])
    line = f'test_strict.py", line {f.__code__.co_firstlineno}'
    with ad.strict(), pytest.raises(ad.NonSmoothError, match=line):
        ad.grad(f, mode=mode)([0.0, 1, 1])


#: These have NaN, or compare a number with itself, on purpose.
SMOOTH = [e for e in EXPRESSIONS + ON_FLOATS if not any(w in e for w in ("HOLES", "out=", "1e-13"))]


@pytest.mark.parametrize("expression", SMOOTH)
def test_an_ordinary_point_passes(expression):
    product = ad.hvp(scalar(function(expression)))
    with ad.strict():
        got = product(X, X)
    assert_close(got, product(X, X), 1e-10)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (
            np.sum(x[0] ** np.arange(4.0)) + np.prod(x) + np.sinc(x[0]) + np.linalg.det(np.diag(x))
        ),
        lambda x: (
            special.logsumexp(x)
            + special.softmax(x)[0]
            + stats.gamma.cdf(1, x[1])
            + stats.t.sf(x[0], 3)
        ),
    ],
)
def test_smooth_functions_pass_at_zeros_and_ties(f):
    with ad.strict():
        got = ad.jacobian(ad.hessian(f))([0.0, 1, 1])
    assert_close(got, ad.jacobian(ad.hessian(f))([0.0, 1, 1]))


def test_every_kind_of_number_and_batch(batch):
    gradient = batch(ad.grad(abs))
    gradient([1.0, 0.0])
    with ad.strict():
        assert list(gradient([1.0, -1.0])) == [1, -1]
        assert ad.Interval(-1, 1) in gradient(ad.Interval([-1], [1]))
        for call in (
            lambda: gradient([1.0, 0.0]),
            lambda: abs(ad.Dual(0.0, 1.0)),
            lambda: ad.Adjoint(np.nan) * 2,
            lambda: ad.grad(abs)(mpmath.mpf(0)),
        ):
            with pytest.raises(ad.NonSmoothError):
                call()


def test_it_ends_with_its_block_and_stays_in_its_thread():
    results = []
    with ad.strict():
        thread = threading.Thread(target=lambda: results.append(ad.grad(abs)(0.0)))
        thread.start(), thread.join()
    assert [*results, ad.grad(abs)(0.0)] == [0, 0]
