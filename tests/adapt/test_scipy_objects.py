"""SciPy's own interpolators, filters and rotations in code that `adapt` runs."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.fftpack
from scipy import fft, interpolate, ndimage, signal
from scipy.spatial.transform import Rotation

import dualad as ad
from twin_oracle import assert_same, assert_same_in_kernels

X, Y = np.linspace(0, 3, 12), np.random.default_rng(0).uniform(0.3, 1.5, 12)
SPLINE, TABLE = interpolate.CubicSpline(X, Y), interpolate.interp1d(X, Y)
MESH = interpolate.LinearNDInterpolator(np.stack([X, Y], 1), X * Y, fill_value=0.0)
TURN, SECTIONS = Rotation.from_rotvec([0.3, -1.0, 0.4]), signal.butter(2, 0.3, output="sos")


class Logarithmic(interpolate.PchipInterpolator):
    def __init__(self, x, y):
        super().__init__(x, np.log(y))

    def __call__(self, x):
        return np.exp(super().__call__(x))


def with_new_coefficients(x):
    written, assigned = (interpolate.make_interp_spline(X, Y) for _ in range(2))
    written.c[:] = x
    assigned.c = x**2
    return written(Y), assigned.derivative()(Y), interpolate.splev(Y, written)


CASES = {
    "new coefficients": with_new_coefficients,
    "no rule is needed for plain arrays": lambda x: (
        x * interpolate.splev(X, interpolate.splrep(X * 1, Y * 1, s=0.1)),
        x * ndimage.correlate1d(np.arange(12), np.ones(3)),
    ),
    "made outside": lambda x: (SPLINE.derivative()(x), SPLINE.integrate(0, x[0]), TABLE(x)),
    "compiled class": lambda x: MESH(x[:3] + 0.5, 1.0),
    "subclass": lambda x: Logarithmic(X, x)(x),
    "objects as arguments": lambda x: (
        interpolate.splev(Y, interpolate.make_interp_spline(X, x)),
        interpolate.PPoly.from_spline(interpolate.make_interp_spline(X, x))(Y),
    ),
    "shared method": lambda x: interpolate.KroghInterpolator(X[:4], x[:4])(x[5]),
    "radial": lambda x: interpolate.RBFInterpolator(x.reshape(6, 2), x[:6])(Y.reshape(6, 2) / 2),
    "rotation": lambda x: (TURN.apply(x[:3]), (TURN * Rotation.from_mrp(x[:3])).as_euler("xyz")),
    "transforms": lambda x: (
        fft.rfft(x),
        scipy.fftpack.idct(x),
        scipy.fftpack.fft2(x.reshape(3, 4)),
    ),
    "zero phase": lambda x: (
        signal.filtfilt(x[:2], [1, x[2] / 2], x),
        signal.sosfiltfilt(SECTIONS, x),
    ),
    "spectra": lambda x: (signal.welch(x, nperseg=8)[1], signal.hilbert(x), signal.resample(x, 7)),
    "smoothing": lambda x: (signal.savgol_filter(x, 5, 2), signal.detrend(x)),
    "design": lambda x: signal.butter(3, x[0] / 2),
    "gaussian": lambda x: ndimage.gaussian_filter(x.reshape(3, 4), x[0], order=(0, 1)),
    "edges": lambda x: (ndimage.laplace(x), ndimage.sobel(x.reshape(3, 4))),
    "rotate": lambda x: ndimage.rotate(x.reshape(3, 4), 20 * x[0], reshape=False, mode="mirror"),
    "in frequency": lambda x: (
        ndimage.fourier_gaussian(fft.rfft(x), x[0], 12),
        ndimage.fourier_shift(fft.fft2(x.reshape(3, 4)), x[:2]),
        ndimage.fourier_uniform(fft.fft(x), x[0]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_against_differences(name):
    steps = np.random.default_rng(1).normal(size=(12, 2))

    def f(t):
        return CASES[name](Y + steps @ t)

    assert_same(ad.adapt(f), f, np.zeros(2), 1e-6, 1e-5)


@pytest.mark.parametrize(
    "f",
    [
        lambda v: SPLINE(v[0]) * TABLE(v[1]) + TURN.apply(v)[0],
        lambda v: np.sum(ndimage.gaussian_filter(v, 1.0) ** 2),
    ],
)
def test_in_kernels(f):
    assert_same_in_kernels(ad.adapt(f), Y.reshape(4, 3))


def test_a_spline_that_is_kept_is_plain_afterwards():
    kept = []

    def f(y):
        kept.append(interpolate.CubicSpline(X, y))
        return kept[0](1.0)

    ad.grad(ad.adapt(f))(Y)
    assert kept[0](2.0) == pytest.approx(SPLINE(2.0))


def test_a_rotation_is_changed_in_place():
    stack = Rotation.identity(2)

    def f(x):
        stack[0] = TURN
        return stack.apply(x)[0, 0]

    assert ad.grad(ad.adapt(f))(Y[:3]) == pytest.approx(TURN.as_matrix()[0])


def test_importing_the_package_imports_none_of_scipys_modules():
    code = """import sys, dualad.scipy
print([name for name in dualad.scipy.__all__ if f"scipy.{name}" in sys.modules])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
