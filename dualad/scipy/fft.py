"""Twins of `scipy.fft`, composed from `np.fft`. Its `fftshift` and the like are NumPy's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft as theirs

from dualad._array.array import wrap
from dualad._array.convert import as_array
from dualad._core.values import lift
from dualad._rules.chain import Maths
from dualad.scipy._arguments import arrays
from dualad.scipy._classes import twin_routine
from dualad.scipy._twins import otherwise_from

__all__ = """dct dctn dst dstn fft fft2 fftn fftshift hfft hfft2 hfftn idct idctn idst idstn ifft
    ifft2 ifftn ifftshift ihfft ihfft2 ihfftn irfft irfft2 irfftn rfft rfft2 rfftn""".split()
__getattr__, __dir__ = otherwise_from(theirs, __all__)

_SWAPPED = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _swapped(norm: str | None) -> str:
    """The scaling with which the opposite transform has the same factor."""
    if norm not in _SWAPPED:
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return _SWAPPED[norm]


def _lengths_and_axes(x: Any, s: Any, axes: Any) -> tuple[Any, list[int]]:
    s = None if s is None else np.atleast_1d(s).tolist()
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else np.atleast_1d(axes)
    if len({axis % x.ndim for axis in axes}) != len(axes):
        raise ValueError("all axes must be unique")
    return s, list(map(int, axes))


def _one_axis(name: str) -> Any:
    def transform(
        x: Any,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: None = None,
    ) -> Any:
        return getattr(np.fft, name)(*arrays(x), n, axis, norm)

    return twin_routine(getattr(theirs, name))(transform)


def _many_axes(name: str, function: Callable[..., Any], usual: Any) -> Any:
    def transform(
        x: Any,
        s: Any = None,
        axes: Any = usual,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: None = None,
    ) -> Any:
        (x,) = arrays(x)
        return function(x, *_lengths_and_axes(x, s, axes), norm)

    return twin_routine(getattr(theirs, name))(transform)


_OVER_AXES: dict[str, Callable[..., Any]] = {
    **{name: getattr(np.fft, f"{name}n") for name in ("fft", "ifft", "rfft", "irfft")},
    "hfft": lambda x, s, axes, norm: np.fft.irfftn(np.conj(x), s, axes, _swapped(norm)),  # type: ignore[arg-type]
    "ihfft": lambda x, s, axes, norm: np.conj(np.fft.rfftn(x, s, axes, _swapped(norm))),  # type: ignore[arg-type]
}
for _name, _function in _OVER_AXES.items():
    globals()[_name] = _one_axis(_name)
    globals()[f"{_name}2"] = _many_axes(f"{_name}2", _function, (-2, -1))
    globals()[f"{_name}n"] = _many_axes(f"{_name}n", _function, None)
fftshift = twin_routine(theirs.fftshift)(lambda x, axes=None: np.fft.fftshift(arrays(x)[0], axes))
ifftshift = twin_routine(theirs.ifftshift)(
    lambda x, axes=None: np.fft.ifftshift(arrays(x)[0], axes)
)

#: Each transform sums x[j] times the cosine or sine of pi (j + a) (k + b) / (n + c). The table
#: has a, b and c, and the ends of the input and of the output that lie on an axis of symmetry.
_KERNELS: dict[tuple[str, int], tuple[float, float, int, list[int], list[int]]] = {
    ("dct", 1): (0, 0, -1, [0, -1], [0, -1]),
    ("dct", 2): (0.5, 0, 0, [], [0]),
    ("dct", 3): (0, 0.5, 0, [0], []),
    ("dct", 4): (0.5, 0.5, 0, [], []),
    ("dst", 1): (1, 1, 1, [], []),
    ("dst", 2): (0.5, 1, 0, [], [-1]),
    ("dst", 3): (1, 0.5, 0, [-1], []),
    ("dst", 4): (0.5, 0.5, 0, [], []),
}


def _real_transform(x: Any, name: str, kind: int, norm: Any, is_orthogonal: bool) -> Any:
    """Along the last axis, as a Fourier transform of twice the length between two twists."""
    if x.dtype.kind == "c":
        real, imag = (_real_transform(v, name, kind, norm, is_orthogonal) for v in (x.real, x.imag))
        return real + 1j * imag
    a, b, c, first, last = _KERNELS[name, kind]
    n, like = x.shape[-1], as_array(x)
    place, period = np.arange(n), 2 * (n + c)

    def exact(constants: Any) -> Any:
        return wrap(lift(constants, like))

    def twist(turns: Any) -> Any:
        return np.exp(-1j * (2 * Maths(like).pi * exact(turns) / period))

    before, after = np.full(n, 2.0), np.ones(n)
    before[first], after[last] = 1, 0.5
    if is_orthogonal:
        before, after = np.sqrt(exact(2 * before)), np.sqrt(exact(after))
    else:
        before, after = exact(before), exact(1)
    y = np.fft.fft(x * before * twist(place * b), period)[..., :n] * twist((place + b) * a)
    y = (y.real if name == "dct" else -y.imag) * after
    return y / np.sqrt(exact(period)) if norm == "ortho" else y / period if norm == "forward" else y


def _real_transforms(name: str, is_inverse: bool) -> None:
    def along(x: Any, kind: int, n: Any, axis: int, norm: Any, orthogonalize: Any) -> Any:
        x = np.moveaxis(x, axis, -1)
        n = x.shape[-1] if n is None else n
        getattr(theirs, name)(np.zeros(2), kind, min(n, 2), norm=norm)  # It checks the options.
        x = np.pad(x[..., :n], [(0, 0)] * (x.ndim - 1) + [(0, max(n - x.shape[-1], 0))])
        if is_inverse:
            kind, norm = {2: 3, 3: 2}.get(kind, kind), _swapped(norm)
        is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
        return np.moveaxis(_real_transform(x, name, kind, norm, is_orthogonal), -1, axis)

    def one_axis(
        x: Any,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Any:
        return along(arrays(x)[0], type, n, axis, norm, orthogonalize)

    def many_axes(
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Any:
        (x,) = arrays(x)
        s, axes = _lengths_and_axes(x, s, axes)
        for n, axis in zip(s or [-1] * len(axes), axes, strict=True):
            x = along(x, type, None if n == -1 else n, axis, norm, orthogonalize)
        return x

    public = "i" * is_inverse + name
    globals()[public] = twin_routine(getattr(theirs, public))(one_axis)
    globals()[f"{public}n"] = twin_routine(getattr(theirs, f"{public}n"))(many_axes)


for _name in ("dct", "dst"):
    _real_transforms(_name, is_inverse=False)
    _real_transforms(_name, is_inverse=True)
