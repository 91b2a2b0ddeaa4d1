"""Complex arguments and results. Complex intermediates are among the array cases."""

import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import dualad as ad
from oracles import assert_close, differences

Z = np.array([0.3 + 0.4j, -1.2 + 0.7j])
ANALYTIC = """exp expm1 exp2 log log1p log2 log10 sqrt square reciprocal sin cos tan sinh cosh tanh
    arcsin arccos arctan arcsinh arccosh arctanh sinc""".split()
FUNCTIONS = [
    *(getattr(np, name) for name in ANALYTIC),
    scipy.special.erf,
    scipy.special.gamma,
    scipy.special.loggamma,
    lambda z: scipy.special.jv(1.5, z),
    lambda z: z**z,
    lambda z: (-2.0) ** z,
    lambda z: z**-3 + z**0.3,
    lambda z: np.fft.fft(np.cumprod(z)),
]


def along(f, z, turn):
    def parts(x):
        return np.real(y := f(z + turn * x)), np.imag(y)

    real, imaginary = differences(parts, np.zeros(z.shape))
    return real + 1j * imaginary


@pytest.mark.parametrize("f", FUNCTIONS)
def test_analytic_functions(f, mode):
    first = ad.jacobian(f, mode=mode)
    assert_close(first(Z), along(f, Z, 1), 1e-9)
    if f not in (scipy.special.gamma, scipy.special.loggamma):  # SciPy has no complex trigamma
        assert_close(ad.jacobian(first, mode=mode)(Z), along(first, Z, 1), 1e-8)


@pytest.mark.parametrize(
    "f",
    [
        lambda z: np.sum(abs(z) ** 3 + np.angle(z)),
        lambda z: np.real(z[0] * np.conj(z[1])) + np.imag(np.sum(np.sign(z))),
        lambda z: np.linalg.norm(np.fft.irfft(z)) + np.std(z) + np.vdot(z, z * 1j + 1).imag,
    ],
)
def test_a_real_function_has_jaxs_gradient(f, mode):
    assert_close(ad.grad(f, mode=mode)(Z), along(f, Z, 1) - 1j * along(f, Z, 1j), 1e-9)


def test_real_and_complex_leaves_together(mode):
    got = ad.jacobian(lambda p: {"z": p["x"] * 1j * p["z"], "x": p["x"] ** 2}, mode=mode)(
        {"x": 3.0, "z": 2j}
    )
    assert got == {"z": {"x": -2, "z": 3j}, "x": {"x": 6, "z": 0}}
    assert np.isrealobj(got["x"]["x"])


def test_writes_into_complex_arrays(mode):
    def f(x):
        z = np.zeros_like(x, dtype=complex)
        z[0], z[1:] = x[0], np.exp(1j * x[1:])
        z *= z[1]
        return z

    assert_close(ad.jacobian(f, mode=mode)([1.0, 2.0]), along(f, np.array([1.0, 2.0]), 1), 1e-9)
    with pytest.raises(TypeError, match="complex"):
        ad.jacobian(lambda x: x.__setitem__(0, 1j * x[1]), mode=mode)([1.0, 2.0])
    with pytest.raises(ValueError, match="read-only"):
        ad.jacobian(lambda x: f(x).imag.fill(0), mode=mode)([1.0, 2.0])


@given(
    st.integers(1, 24),
    st.integers(1, 24),
    st.sampled_from(["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]),
)
def test_fourier_transforms_of_any_length(size, n, name):
    def f(x):
        return getattr(np.fft, name)(x, n)

    x = np.cos(np.arange(size) ** 2.0)
    for mode in ("forward", "reverse"):
        assert_close(ad.jacobian(f, mode=mode)(x), f(np.eye(size)).T)
    boxes = f(ad.Interval(x))
    np.testing.assert_allclose(np.real(boxes).mid + 1j * np.imag(boxes).mid, f(x), atol=1e-12)


def test_complex_results_of_a_batch(batch):
    def f(x):
        return np.exp(1j * x[0]) / (x[1] + 2j)

    points = np.array([[0.3, 1.0], [2.0, -1.0]])
    values, slopes = batch(ad.value_and_jacobian(f))(points)
    assert_close(values, f(points.T))
    assert_close(slopes, [along(f, x, 1) for x in points], 1e-9)


def test_mpc():
    with mpmath.workdps(40):
        z = mpmath.mpc(0.3, 0.4)
        assert abs(ad.jacobian(lambda z: np.sin(z) / z)(z) - mpmath.diff(mpmath.sinc, z)) < 1e-38
