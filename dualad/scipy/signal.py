"""Twins of `scipy.signal`: convolutions and recursive filters, and what SciPy builds on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.signal as theirs
from numpy.lib.array_utils import normalize_axis_tuple
from scipy.fft import next_fast_len

from dualad._array.array import wrap_writable
from dualad._numpy.composing import constant, has_numbers
from dualad.errors import no_rule
from dualad.scipy._arguments import arrays, require, sample
from dualad.scipy._classes import twin_routine
from dualad.scipy._filtering import RECURSION, convolution, correlation, zero_padded
from dualad.scipy._following import followed_routines
from dualad.scipy._twins import any_values, otherwise_from

__all__ = """convolve convolve2d correlate correlate2d fftconvolve lfilter lfilter_zi oaconvolve
    sosfilt upfirdn""".split()
#: SciPy builds these on the ones above and on NumPy, so `adapt` follows its code.
_FOLLOWED = """bessel bilinear bode butter cheby1 chirp coherence csd czt decimate deconvolve
    detrend dlsim envelope filtfilt firwin freqs freqz freqz_sos gausspulse group_delay hilbert
    iirnotch impulse istft lfiltic lombscargle lsim periodogram resample resample_poly
    savgol_filter sosfilt_zi sosfiltfilt spectrogram step stft welch wiener""".split()
__all__ += _FOLLOWED
globals().update(followed_routines(theirs, _FOLLOWED, __name__))
__getattr__, __dir__ = otherwise_from(theirs, __all__)


def _cut(full: Any, first: Any, second: Any, mode: str, axes: Sequence[int]) -> Any:
    """The part of a `full` convolution that `mode` asks for, from the shapes of its operands."""
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"the mode must be 'full', 'same' or 'valid', not {mode!r}")
    gaps = [first[i] - second[i] for i in axes]
    if mode == "valid" and min(gaps, default=0) < 0 < max(gaps):
        raise ValueError("For 'valid' mode, one must be at least as large as the other")
    shape = list(first if mode == "same" else full.shape)
    if mode == "valid":
        for axis, gap in zip(axes, gaps, strict=True):
            shape[axis] = abs(gap) + 1
    starts = [(whole - n) // 2 for whole, n in zip(full.shape, shape, strict=True)]
    return full[tuple(slice(i, i + n) for i, n in zip(starts, shape, strict=True))]


def _operands(in1: Any, in2: Any) -> list[Any]:
    a, b = arrays(in1, in2)
    if a.ndim != b.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if not a.size or not b.size:
        raise ValueError("a convolution needs arrays that are not empty")
    return [a, b]


@twin_routine(theirs.fftconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = _operands(in1, in2)
    axes = range(a.ndim) if axes is None else normalize_axis_tuple(axes, a.ndim)
    axes = [i for i in axes if a.shape[i] > 1 and b.shape[i] > 1]  # The others broadcast.
    if not axes:
        return _cut(a * b, a.shape, b.shape, mode, axes) if a.ndim else a * b
    lengths = {i: a.shape[i] + b.shape[i] - 1 for i in axes}
    fast = [next_fast_len(n, real=True) for n in lengths.values()]
    is_real = a.dtype.kind == b.dtype.kind == "f"
    there, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    full = back(there(a, fast, axes) * there(b, fast, axes), fast, axes)
    full = full[tuple(slice(lengths.get(i)) for i in range(a.ndim))]
    return _cut(full, a.shape, b.shape, mode, axes)


oaconvolve = twin_routine(theirs.oaconvolve)(
    lambda in1, in2, mode="full", axes=None: fftconvolve(in1, in2, mode, axes)
)


@twin_routine(theirs.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    a, b = _operands(in1, in2)
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"the method must be 'auto', 'direct' or 'fft', not {method!r}")
    if method == "auto" and has_numbers(a, b):
        method = theirs.choose_conv_method(sample(a), sample(b), mode)
    if method == "fft" or not a.ndim:
        return fftconvolve(a, b, mode)
    full = convolution(a, b) if b.size <= a.size else convolution(b, a)
    return _cut(full, a.shape, b.shape, mode, range(a.ndim))


@twin_routine(theirs.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, np.conj(np.flip(*arrays(in2))), mode, method)


_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}


def _in_plane(a: Any, b: Any, mode: str, boundary: str, fill: Any, is_flipped: bool) -> Any:
    if a.ndim != 2 or boundary not in _BOUNDARIES:
        raise ValueError("this needs 2-D arrays, and the boundary 'fill', 'wrap' or 'symm'")
    if mode not in ("full", "same"):
        return convolve(a, b if is_flipped else np.flip(b), mode, "direct")
    widths = [(k - 1, k - 1) if mode == "full" else (k // 2, (k - 1) // 2) for k in b.shape]
    padding: Any = _BOUNDARIES[boundary]
    options = {"constant_values": fill} if padding == "constant" else {}
    padded = np.pad(a, widths if is_flipped else [w[::-1] for w in widths], padding, **options)
    return correlation(padded, np.flip(b) if is_flipped else b)


@twin_routine(theirs.convolve2d)
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    a, b = _operands(in1, in2)
    return _in_plane(a, b, mode, boundary, fillvalue, is_flipped=True)


@twin_routine(theirs.correlate2d)
def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    a, b = _operands(in1, in2)
    return _in_plane(a, np.conj(b), mode, boundary, fillvalue, is_flipped=False)


@twin_routine(theirs.upfirdn)
def upfirdn(
    h: Any,
    x: Any,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
) -> Any:
    if mode != "constant" or any_values(cval) or cval:
        raise no_rule("upfirdn with other padding than zeros")
    h, x = arrays(h, x)
    if h.ndim != 1 or not h.size or up < 1 or down < 1:
        raise ValueError("upfirdn needs a flat filter h, and up and down of at least 1")
    x = np.moveaxis(x, axis, -1)
    # Each of the `up` phases of the result is a convolution with every `up`-th tap.
    taps = zero_padded(h, [(0, -len(h) % up)])
    phases = np.stack([convolution(x, taps[i::up]) for i in range(up)], -1)
    y = np.reshape(phases, (*x.shape[:-1], -1))[..., : (x.shape[-1] - 1) * up + len(h) : down]
    return np.moveaxis(y, -1, axis)


def _normalised(b: Any, a: Any) -> tuple[Any, Any]:
    b, a = map(np.atleast_1d, (b, a))
    if b.ndim != 1 or a.ndim != 1 or not b.size or not a.size:
        raise ValueError("the coefficients b and a must be flat, and not empty")
    require(constant(a[0]) != 0, ValueError("the first coefficient of a must not be 0"))
    return b / a[0], a / a[0]


def _of_length(x: Any, n: int) -> Any:
    return x if x.shape[-1] == n else zero_padded(x, [(0, n - x.shape[-1])])


def _filtered(b: Any, a: Any, x: Any, state: Any) -> tuple[Any, Any]:
    """Along the last axis. The state is what is still to be added to the coming samples."""
    b, a = _normalised(b, a)
    n, order = x.shape[-1], max(len(a), len(b)) - 1
    driven = _of_length(convolution(x, b), n + order)
    if state is not None:
        if state.ndim != x.ndim or state.shape[-1] != order:
            raise ValueError(
                f"zi needs {x.ndim} axes, and {order} entries along that of the filter"
            )
        driven = driven + _of_length(state, n + order)
    y = driven[..., :n] if len(a) == 1 else wrap_writable(RECURSION(driven[..., :n], a[1:]))
    if state is None:
        return y, None
    recent = y[..., max(n - order, 0) :]
    fed_back = _of_length(convolution(recent, a)[..., recent.shape[-1] :], order) if order else 0
    return y, driven[..., n:] - fed_back


@twin_routine(theirs.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a, x, zi = arrays(b, a, x, zi)
    y, state = _filtered(b, a, *(v if v is None else np.moveaxis(v, axis, -1) for v in (x, zi)))
    y = np.moveaxis(y, -1, axis)
    return y if zi is None else (y, np.moveaxis(state, -1, axis))


@twin_routine(theirs.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Any:
    """The state that a constant input of 1 leaves as it is."""
    b, a = _normalised(*arrays(b, a))
    n = max(len(a), len(b))
    terms = _of_length(b, n) - np.sum(b) / np.sum(a) * _of_length(a, n)
    return np.cumsum(terms[:0:-1])[::-1]


@twin_routine(theirs.sosfilt)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sos, x, zi = arrays(sos, x, zi)
    sos, x, states = np.atleast_2d(sos), np.moveaxis(x, axis, -1), []
    if sos.ndim != 2 or sos.shape[1] != 6 or (zi is not None and len(zi) != len(sos)):
        raise ValueError("sos must have the shape (n_sections, 6), and zi a state for each section")
    require(constant(sos[:, 3]) == 1, ValueError("sos[:, 3] should be all ones"))
    for i, section in enumerate(sos):
        state = None if zi is None else np.moveaxis(zi[i], axis, -1)
        x, state = _filtered(section[:3], section[3:], x, state)
        states.append(state)
    y = np.moveaxis(x, -1, axis)
    return y if zi is None else (y, np.stack([np.moveaxis(v, -1, axis) for v in states]))
