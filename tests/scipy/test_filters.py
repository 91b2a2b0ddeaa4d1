"""The twins of `scipy.fft`, `scipy.signal` and `scipy.ndimage` against SciPy's own values."""

import itertools

import numpy as np
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
import dualad.scipy as twins
from dualad.scipy import fft, ndimage, signal
from oracles import assert_close, complex_step
from twin_oracle import assert_same, assert_same_in_kernels

RNG = np.random.default_rng(0)
IMAGE, KERNEL = RNG.normal(size=(4, 5)), RNG.normal(size=(2, 3))
MODES = "reflect constant nearest mirror wrap grid-constant grid-mirror grid-wrap".split()


def check(module, call, **options):
    """`call` takes the module, an image and a kernel. They move along three directions."""
    steps = np.random.default_rng(1).normal(size=(26, 3))

    def of(library):
        def f(t):
            moved = steps @ t
            image, kernel = IMAGE + moved[:20].reshape(4, 5), KERNEL + moved[20:].reshape(2, 3)
            return call(getattr(library, module), image, kernel)

        return f

    assert_same(of(twins), of(scipy), np.zeros(3), **options)


@pytest.mark.parametrize("name", [name for name in fft.__all__ if "shift" not in name])
def test_transforms(name):
    def call(m, x, _):
        transform, is_one_axis = getattr(m, name), name[-1] not in "2n"
        x = x if name.startswith(("r", "ih")) else x + 1j * x[::-1] ** 2
        sizes = {"n": 6, "axis": 0} if is_one_axis else {"s": (3, 6), "axes": (1, 0)}
        return transform(x), transform(x, norm="ortho", workers=1, **sizes)

    check("fft", call)


@pytest.mark.parametrize("name", ["dct", "dst", "idct", "idst"])
@pytest.mark.parametrize("kind", [1, 2, 3, 4])
def test_real_transforms_in_every_scaling(name, kind):
    for norm, orthogonalize in itertools.product([None, "ortho", "forward"], [None, True, False]):
        options = {"type": kind, "norm": norm, "orthogonalize": orthogonalize}
        found = ad.jacobian(lambda x, options=options: getattr(fft, name)(x, **options))(IMAGE[0])
        assert_close(found, getattr(scipy.fft, name)(np.eye(5), axis=0, **options))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    "name", "convolve correlate fftconvolve oaconvolve convolve2d correlate2d".split()
)
def test_convolutions(name, mode):
    def call(m, x, k):
        f = getattr(m, name)
        return f(x, k + 1j * k**2, mode), f(k, x, mode), f(x[:1], k[:1, :2], mode)

    check("signal", call)


SIGNAL = {
    "boundaries": lambda m, x, k: (
        m.convolve2d(x, k, "same", "symm"),
        m.correlate2d(x, k, "same", "wrap"),
        m.convolve2d(x, k, fillvalue=k[0, 0]),
    ),
    "axes": lambda m, x, k: m.fftconvolve(x[:2], k, "same", axes=1),
    "lfilter": lambda m, x, k: (
        m.lfilter(k[0], k[1] + [3, 0, 0], x, axis=0),
        m.lfilter(k[0, 0], [1, k[1, 1] * 1j], x[0]),
        m.lfilter(k[0], 2.0, x),
    ),
    "lfilter with a state": lambda m, x, k: (
        *m.lfilter(k[0, :2], k[1] + [3, 0, 0], x[:2], zi=x[2:, :2]),
        *m.lfilter(k[0], [2.0, k[1, 0]], x[0, :1], zi=k[1, 1:]),
        *m.lfilter(k[0], [2.0], x[0], zi=k[1, 1:]),
    ),
    "lfilter_zi": lambda m, x, k: m.lfilter_zi(k[0], [1 + x[0, 0] - IMAGE[0, 0], k[1, 0]]),
    "sosfilt": lambda m, x, k: m.sosfilt(
        np.hstack([k, np.ones((2, 1)), x[:2, :2] / 2]), x, 0, np.stack([x[:2], x[2:]])
    ),
    "upfirdn": lambda m, x, k: (m.upfirdn(k.ravel(), x, 4, 3), m.upfirdn(k[0], x, 1, 2, axis=0)),
}


@pytest.mark.parametrize("name", SIGNAL)
def test_signal(name):
    check("signal", SIGNAL[name])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.integers(1, 4), st.integers(1, 4), st.integers(1, 9), st.sampled_from(["forward", "reverse"])
)
def test_lfilter_against_the_complex_step(zeros, poles, length, mode):
    def call(m, v):
        return m.lfilter(v[:zeros], v[zeros : zeros + poles], v[zeros + poles :])

    v = np.random.default_rng(length).uniform(0.5, 1, zeros + poles + length)
    found = ad.jacobian(lambda v: call(signal, v), mode=mode)(v)
    assert_close(found, complex_step(lambda v: call(scipy.signal, v), v))


def test_long_signals(mode):
    x, taps = np.random.default_rng(0).normal(size=(2, 3000))
    for count, kind in (40, "full"), (2990, "valid"):
        expected = 2 * np.sum(scipy.signal.convolve(x, taps[:count], kind))

        def f(s, count=count, kind=kind):
            return np.sum(signal.convolve(s * x, s * taps[:count], kind, "direct"))

        assert_close(ad.grad(f, mode=mode)(1.0), expected, 1e-9)
    for boundary in MODES:
        found = ad.jvp(lambda x, b=boundary: ndimage.spline_filter1d(x, 5, mode=b), (x,), (taps,))
        assert_close(found[1], scipy.ndimage.spline_filter1d(taps, 5, mode=boundary))


@pytest.mark.parametrize("boundary", MODES)
def test_image_filters(boundary):
    def call(m, x, k):
        options = {"mode": boundary, "cval": k[0, 0]}
        return (
            m.correlate1d(x, k.ravel(), 0, origin=-1, **options),
            m.correlate1d(x, [1.0, 2.0, 4.0], **options),
            m.uniform_filter1d(x, 4, origin=1, **options),
            m.correlate(x, k, origin=(0, 1), **options),
            m.convolve(x, k, origin=(-1, 1), **options),
            m.convolve(x, k[0], axes=(0,), **options),
        )

    check("ndimage", call)


@pytest.mark.parametrize(
    ("order", "boundary"), [*zip([0, 1, 2] * 3, MODES, strict=False), *((3, m) for m in MODES)]
)
def test_resampling(order, boundary):
    def call(m, x, k):
        options = {"order": order, "mode": boundary, "cval": 0.7}
        points = np.hstack([k + 1.6, 20 * k])
        return m.map_coordinates(x, points, **options), m.shift(x, k[0, :2], **options)

    check("ndimage", call, h=1e-5, tolerance=1e-6)


def test_zoom_and_affine_maps():
    def call(m, x, k):
        return (
            m.zoom(x, (1.5, 0.7), order=5),
            m.zoom(x, 2, order=1, mode="nearest", grid_mode=True),
            m.affine_transform(x, k, order=4, mode="mirror"),
        )

    check("ndimage", call)


def test_output_arrays():
    def f(x):
        out = np.zeros_like(x)
        ndimage.correlate1d(x, [1.0, 2.0, 0.0], output=out, mode="constant")
        return out

    assert_close(ad.jacobian(f)(np.ones(2)), [[2, 0], [1, 2]])
    with pytest.raises(ad.LostDerivativeError, match="plain NumPy array"):
        ad.jacobian(lambda x: ndimage.correlate1d(x, [1.0], output=np.zeros(2)))(np.ones(2))
    with pytest.raises(ad.LostDerivativeError, match="whole numbers"):
        ad.jacobian(lambda w: ndimage.correlate1d([1, 2, 3], w))(np.ones(2))


@pytest.mark.parametrize(
    "f",
    [
        lambda v: np.sum(signal.lfilter(v[:2], [1.0, v[2]], IMAGE.ravel()) ** 2),
        lambda v: np.sum(signal.convolve(v, v[:2], "same") ** 2),
        lambda v: np.sum(fft.dct(v, norm="ortho") ** 3),
        lambda v: np.sum(ndimage.correlate1d(v, [1.0, 2.0, 4.0]) ** 2),
        lambda v: ndimage.map_coordinates(IMAGE, 3 * v[:2, None], mode="mirror")[0],
    ],
)
def test_in_kernels(f):
    assert_same_in_kernels(f, np.random.default_rng(0).uniform(-1, 1, (3, 4)))
