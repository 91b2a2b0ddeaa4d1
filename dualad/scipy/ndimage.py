"""Twins of `scipy.ndimage`'s linear filters and its resampling.

Only the routines that call compiled code are written here. SciPy's own build the rest on them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.ndimage as theirs
from numpy.lib.array_utils import normalize_axis_tuple
from scipy.ndimage._ni_support import _get_output

from dualad._array.array import Array, wrap_writable
from dualad._array.convert import as_array
from dualad._array.registry import plain_write_error
from dualad._numpy.composing import constant
from dualad.errors import no_rule
from dualad.scipy._arguments import arrays, plain, with_axes
from dualad.scipy._classes import twin_routine
from dualad.scipy._filtering import correlation, correlation_1d
from dualad.scipy._following import followed_routines
from dualad.scipy._interpolation.bsplines import Basis, basis, combine
from dualad.scipy._interpolation.knots import wrapped
from dualad.scipy._twins import TWINS, followed, otherwise_from

_FOLLOWED = """center_of_mass convolve1d gaussian_filter gaussian_filter1d
    gaussian_gradient_magnitude gaussian_laplace laplace prewitt rotate sobel spline_filter
    uniform_filter""".split()
__all__ = """affine_transform convolve correlate correlate1d fourier_gaussian fourier_shift
    fourier_uniform map_coordinates shift spline_filter1d uniform_filter1d zoom""".split()
__all__ += _FOLLOWED
globals().update(followed_routines(theirs, _FOLLOWED, __name__))
__getattr__, __dir__ = otherwise_from(theirs, __all__)

#: NumPy's name for each way to extend an array
_PADDING = {
    **dict.fromkeys(["reflect", "grid-mirror"], "symmetric"),
    **dict.fromkeys(["constant", "grid-constant"], "constant"),
    **dict.fromkeys(["wrap", "grid-wrap"], "wrap"),
    "nearest": "edge",
    "mirror": "reflect",
}
#: Along a longer axis, the filter that gives a spline's coefficients is cut off at `_TAIL` taps
#: on either side, where it has fallen below the rounding error.
_LONG, _TAIL = 512, 48
#: SciPy adds this many elements at each end for the two modes that its splines cannot express.
_MARGIN = 12


def _padded(x: Any, widths: Any, mode: Any, cval: Any) -> Any:
    if not isinstance(mode, str) or mode not in _PADDING:
        raise RuntimeError(f"the boundary mode {mode!r} is not supported")
    padding: Any = _PADDING[mode]
    return np.pad(
        x, widths, padding, **({"constant_values": cval} if padding == "constant" else {})
    )


def _delivered(result: Any, given: Any, output: Any) -> Any:
    """`result` as `output` asks: in that array, of that type, or else of the type of the input."""
    if isinstance(output, np.ndarray):
        raise plain_write_error() if output.dtype.kind in "fc" else _whole_numbers()
    dtype = as_array(given).dtype if output is None else getattr(output, "dtype", output)
    dtype = np.dtype(output if isinstance(output, type) else dtype)
    if dtype.kind not in "fc":
        raise _whole_numbers()
    if not isinstance(output, Array):
        return result.astype(np.result_type(dtype, 1j) if result.dtype.kind == "c" else dtype)
    if output.shape != result.shape:
        raise RuntimeError("output shape not correct")
    output[...] = result
    return output


def _output_array(output: Any, *args: Any, **kwargs: Any) -> Any:
    """SciPy's routines make their results with this, so that those can take traced values."""
    made = followed(_get_output)(output, *args, **kwargs)
    return made if isinstance(output, np.ndarray) else wrap_writable(made)


TWINS[id(_get_output)] = _output_array


def _whole_numbers() -> Exception:
    return no_rule("a filter whose result SciPy rounds to whole numbers (give it floats)")


def _reach(length: int, origin: int) -> tuple[int, int]:
    """How far a filter reads before an element, and after it."""
    before = length // 2 + origin
    if not 0 <= before < length:
        raise ValueError(f"the origin {origin} lies outside a filter of length {length}")
    return before, length - 1 - before


@twin_routine(theirs.correlate1d)
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    x, weights = arrays(input, weights)
    if weights.ndim != 1 or not weights.size:
        raise RuntimeError("no filter weights given")
    widths = [(0, 0)] * (x.ndim - 1) + [_reach(len(weights), origin)]
    result = correlation_1d(_padded(np.moveaxis(x, axis, -1), widths, mode, cval), np.conj(weights))
    return _delivered(np.moveaxis(result, -1, axis), input, output)


@twin_routine(theirs.uniform_filter1d)
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    return correlate1d(input, np.full(size, 1 / size), axis, output, mode, cval, origin)


def _sliding(routine: Any, is_flipped: bool) -> Any:
    def slide(
        input: Any,
        weights: Any,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Any:
        x, weights = arrays(input, weights)
        axes = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)
        if weights.ndim != len(axes):
            raise RuntimeError(f"weights.ndim ({weights.ndim}) must match len(axes) ({len(axes)})")
        origins = np.broadcast_to(origin, len(axes))[np.argsort(axes)]
        widths = [
            _reach(*pair)[:: -1 if is_flipped else 1]
            for pair in zip(weights.shape, origins, strict=True)
        ]
        axes, last = sorted(axes), range(-len(axes), 0)
        x = _padded(
            np.moveaxis(x, axes, last), [(0, 0)] * (x.ndim - len(axes)) + widths, mode, cval
        )
        result = correlation(x, np.flip(weights) if is_flipped else np.conj(weights))
        return _delivered(np.moveaxis(result, last, axes), input, output)

    return twin_routine(routine)(slide)


correlate = _sliding(theirs.correlate, is_flipped=False)
convolve = _sliding(theirs.convolve, is_flipped=True)


def _in_frequency(routine: Any, response: Callable[[Any], Any]) -> Any:
    """A filter that scales a spectrum by the `response` to its size times the frequency."""

    def multiply(input: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(routine).bind(input, *args, **kwargs)
        call.apply_defaults()
        _, size, n, axis, output = call.args
        x, size = arrays(input, size)
        for i, (length, width) in enumerate(
            zip(x.shape, np.broadcast_to(size, x.ndim), strict=True)
        ):
            is_halved = n >= 0 and i == axis % x.ndim
            frequencies = np.arange(length) / n if is_halved else np.fft.fftfreq(length)
            x = x * with_axes(response(width * frequencies), x.ndim - 1 - i)
        return x if output is None else _delivered(x, input, output)

    return twin_routine(routine)(multiply)


fourier_gaussian = _in_frequency(theirs.fourier_gaussian, lambda f: np.exp(-2 * (np.pi * f) ** 2))
fourier_shift = _in_frequency(theirs.fourier_shift, lambda f: np.exp(-2j * np.pi * f))
fourier_uniform = _in_frequency(theirs.fourier_uniform, np.sinc)

#: How a spline's coefficients go on beyond the array, if not as the mode itself says
_OF_COEFFICIENTS = {"constant": "mirror", "wrap": "mirror"}


def _coefficients(x: Any, order: int, axis: int, mode: str) -> Any:
    """The filter is linear, so SciPy's response to each unit vector tells all of it."""
    n = x.shape[axis]
    if n > _LONG:
        taps = theirs.spline_filter1d(np.eye(4 * _TAIL + 1)[2 * _TAIL], order)[_TAIL:-_TAIL]
        mode = {**_OF_COEFFICIENTS, "grid-constant": "mirror", "nearest": "reflect"}.get(mode, mode)
        return correlate1d(x, taps, axis, None, mode)
    responses = theirs.spline_filter1d(np.eye(n), order, mode=mode)
    return np.moveaxis(np.moveaxis(x, axis, -1) @ responses, -1, axis)


@twin_routine(theirs.spline_filter1d)
def spline_filter1d(
    input: Any, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    return _delivered(_coefficients(arrays(input)[0], order, axis, mode), input, output)


def _inside(places: Any, n: int, mode: str) -> Any:
    """The element that stands at each place of an axis that is extended without end."""
    padding = _PADDING[_OF_COEFFICIENTS.get(mode, mode)]
    if padding in ("edge", "constant"):
        return np.clip(places, 0, n - 1)
    if padding == "wrap":
        return places % n
    period = max(2 * n - 2, 1) if padding == "reflect" else 2 * n
    places = places % period
    return np.where(places < n, places, period - places - (padding == "symmetric"))


def _resampled(
    x: Any, points: Sequence[Any], order: int, mode: str, cval: Any, prefilter: bool
) -> Any:
    """The spline through `x` at `points`, which hold a coordinate for each axis."""
    if not 0 <= order <= 5 or mode not in _PADDING:
        raise RuntimeError(f"the order {order} or the mode {mode!r} is not supported")
    margin = 0
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            x, margin = _padded(x, _MARGIN, mode, cval), _MARGIN
        for axis in range(x.ndim):
            x = _coefficients(x, order, axis, mode)
    if mode == "grid-constant":
        x, margin = _padded(x, 1, mode, cval), margin + 1
    bases, is_outside = [], False
    for n, at in zip(x.shape, np.broadcast_arrays(*points), strict=True):
        if mode == "constant":
            is_outside = is_outside | (at < 0) | (at > n - 1)
        elif mode == "wrap":
            at = np.where((at < 0) | (at > n - 1), wrapped(at, 0, max(n - 1, 1))[1], at)
        at = at + (margin + (order + 1) % 2 / 2)
        cell = np.floor(constant(at, may_jump=order < 2))
        if order == 1 and mode in ("constant", "wrap"):  # The last point has one side only.
            cell = np.minimum(cell, n - 2)
        knots = np.arange(-order, order + 2.0)
        weights = basis(knots, order, at - cell, pieces=np.zeros(np.shape(at), int)[()]).weights
        places = np.expand_dims(cell.astype(int), -1) + (np.arange(order + 1) - order // 2)
        bases.append(Basis(_inside(places, n, mode), weights))
    found = combine(x, bases)
    return np.where(is_outside, cval, found) if mode == "constant" else found


@twin_routine(theirs.map_coordinates)
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    x, points = arrays(input, coordinates)
    if points.ndim < 2 or len(points) != x.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    return _delivered(_resampled(x, points, order, mode, cval, prefilter), input, output)


@twin_routine(theirs.affine_transform)
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    x, matrix, offset = arrays(input, matrix, offset)
    n, matrix = x.ndim, np.diag(matrix) if matrix.ndim == 1 else matrix
    if matrix.shape in ((n, n + 1), (n + 1, n + 1)):
        matrix, offset = matrix[:n, :n], matrix[:n, n]
    if output_shape is None:
        output_shape = output.shape if isinstance(output, Array) else x.shape
    grid = np.moveaxis(np.indices(output_shape, float), 0, -1)
    points = np.moveaxis(grid @ matrix.T + offset, -1, 0)
    return _delivered(_resampled(x, points, order, mode, cval, prefilter), input, output)


@twin_routine(theirs.shift)
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    x, steps = arrays(input, shift)
    grid = np.indices(x.shape, float, sparse=True)
    points = [at - step for at, step in zip(grid, np.broadcast_to(steps, x.ndim), strict=True)]
    return _delivered(_resampled(x, points, order, mode, cval, prefilter), input, output)


@twin_routine(theirs.zoom)
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Any:
    if (factors := plain(zoom)) is None:
        raise no_rule("scipy.ndimage.zoom in its factor, which only sets the shape")
    (x,) = arrays(input)
    shape = np.rint(np.multiply(x.shape, factors)).astype(int)
    points = [
        (at + 0.5) * (n / new) - 0.5 if grid_mode else at * ((n - 1) / max(new - 1, 1))
        for at, n, new in zip(np.indices(shape, float, sparse=True), x.shape, shape, strict=True)
    ]
    return _delivered(_resampled(x, points, order, mode, cval, prefilter), input, output)
