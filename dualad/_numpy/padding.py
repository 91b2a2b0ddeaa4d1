"""`np.pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._array.registering import implements
from dualad._numpy.composing import together
from dualad._numpy.result_types import converted, with_own_types
from dualad._rules.structure import EMBED
from dualad.errors import no_rule

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
#: The one keyword that each mode takes
_KEYWORDS = {
    **dict.fromkeys(["edge", "wrap", "empty"]),
    **dict.fromkeys(["reflect", "symmetric"], "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    "constant": "constant_values",
    "linear_ramp": "end_values",
}


def _per_side(setting: Any, ndim: int) -> Any:
    return np.broadcast_to(wrap_writable(as_array(setting)), (ndim, 2))


def _margin(x: Any, width: int, mode: str, setting: Any) -> Any:
    """What goes before the first axis of `x`."""
    if mode == "linear_ramp":
        start, edge = together(setting, x[0])
        ramp = np.linspace(start, edge, width, endpoint=False)
        return converted(np.floor(ramp) if x.dtype.kind in "iu" else ramp, x.dtype, x)
    if mode in _STATISTICS:
        setting = _STATISTICS[mode](x[:setting], axis=0)
        setting = np.round(setting) if x.dtype.kind in "iu" else setting
    return np.broadcast_to(
        converted(with_own_types(setting, x)[0], x.dtype, x), (width, *x.shape[1:])
    )


def _mirrored_oddly(x: Any, widths: Any, mode: str) -> Any:
    """The odd reflection repeats, with each period higher than the last by twice the rise."""
    n = len(x)
    period = max(2 * n - 2 * (mode == "reflect"), 1)
    turns, place = np.divmod(np.arange(-widths[0], n + widths[1]), period)
    turns, flipped = (v.reshape(-1, *[1] * (x.ndim - 1)) for v in (turns, place >= n))
    turns = turns.astype(x.dtype)
    picked = x[np.pad(np.arange(n), widths, mode)]  # type: ignore[call-overload]
    return np.where(flipped, 2 * x[-1] - picked, picked) + turns * (2 * (x[-1] - x[0]))


def _among_zeros(x: Any, sides: list[list[int]]) -> Any:
    """This takes one step, since a stencil pads at every call."""
    pairs = list(zip(x.shape, sides, strict=True))
    shape = tuple(before + n + after for n, (before, after) in pairs)
    return EMBED(x, x.shape, shape, tuple(range(before, before + n) for n, (before, _) in pairs))


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    if callable(mode):
        raise no_rule("numpy.pad with a function as its mode")
    if mode not in _KEYWORDS or not set(kwargs) <= {_KEYWORDS[mode]}:
        raise ValueError(f"np.pad has no mode {mode!r} with the keywords {sorted(kwargs)}")
    x, setting = wrap_writable(as_array(array)), next(iter(kwargs.values()), None)
    np.pad(np.empty((0,) * x.ndim), pad_width, "empty")  # NumPy checks the widths.
    if isinstance(pad_width, dict):
        given = {axis % x.ndim: np.broadcast_to(width, 2) for axis, width in pad_width.items()}
        pad_width = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    sides = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    if mode == "constant" and setting is None and x.ndim and x.size and x.dtype.kind == "f":
        return _among_zeros(as_array(x), sides)
    for axis, widths in enumerate(sides):
        x = np.moveaxis(x, axis, 0)
        if _KEYWORDS[mode] == "reflect_type" and setting == "odd":
            x = _mirrored_oddly(x, widths, mode)
        elif mode in ("edge", "wrap", "reflect", "symmetric"):
            x = x[np.pad(np.arange(len(x)), widths, mode)]
        else:
            usual = len(x) if mode in _STATISTICS else 0.0
            first, last = _per_side(usual if setting is None else setting, x.ndim)[axis]
            after = _margin(x[::-1], widths[1], mode, last)[::-1]
            x = np.concatenate([_margin(x, widths[0], mode, first), x, after])
        x = np.moveaxis(x, 0, axis)
    return x.copy()
