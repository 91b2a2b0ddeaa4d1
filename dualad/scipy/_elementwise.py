"""Twins of `scipy.optimize.elementwise`, which is `dualad.scipy.optimize.elementwise`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize.elementwise as theirs

from dualad._array.array import wrap_writable
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.directional import jvp
from dualad._autodiff.transforms.sensitivity import floats_of
from dualad._core.watching import unwatched
from dualad.scipy._implicit import unknown_change
from dualad.scipy._optima import Result, attached
from dualad.scipy._probes import Probe
from dualad.scipy._solving import as_tuple, for_scipy, given, is_traced, on_floats, with_derivatives
from dualad.scipy._twins import otherwise_from, twin

__all__ = ["find_minimum", "find_root"]
__getattr__, __dir__ = otherwise_from(theirs, __all__)


def _search(routine: Any, f: Any, init: Any, args: Any, options: Any) -> tuple[Any, Any, Any]:
    """SciPy's result, where that has a point, and the function of those points alone."""
    name, args = routine.__name__, as_tuple(args)
    found = routine(
        on_floats(f, name), for_scipy(init, name), args=for_scipy(args, name), **options
    )
    is_found = np.isfinite(found.x)
    spread = (np.broadcast_to(wrap_writable(as_inexact(x)), found.x.shape) for x in args)
    kept = [np.ravel(x)[np.ravel(is_found)] for x in spread]
    return found, is_found, lambda x: wrap_writable(as_inexact(f(given(as_inexact(x)), *kept)))


def _reads_traced(function: Callable[[Any], Any], x: Any) -> bool:
    probe = unwatched(Probe, lambda z, _: function(z), x, None)
    return bool(x.size) and (is_traced(probe.result) or not probe.is_smooth)


def _result(found: Any, is_found: Any, **fields: Any) -> Any:
    """An element at which the search has failed keeps its value, and its derivative is NaN."""
    places = np.maximum(np.cumsum(is_found).reshape(np.shape(is_found)) - 1, 0)
    unknown = np.sum(unknown_change(fields["x"]))
    spread = {key: np.where(is_found, y[places], unknown) for key, y in fields.items()}
    return Result(found, **{key: attached(found[key], y) for key, y in spread.items()})


def _reach(found: Any, is_found: Any) -> Any:
    return abs(np.asarray(found.bracket[-1] - found.bracket[0]))[is_found]


@twin(theirs.find_root, always=True)
def find_root(f: Any, init: Any, /, *, args: Any = (), **options: Any) -> Any:
    found, is_found, function = _search(theirs.find_root, f, init, args, options)
    if not _reads_traced(function, x := np.asarray(found.x)[is_found]):
        return found
    reach = np.where(np.asarray(found.success)[is_found], _reach(found, is_found), 0)
    x = with_derivatives(function, x, "find_root", reach)
    return _result(found, is_found, x=x, f_x=0.0 * x)


@twin(theirs.find_minimum, always=True)
def find_minimum(f: Any, init: Any, /, *, args: Any = (), **options: Any) -> Any:
    found, is_found, function = _search(theirs.find_minimum, f, init, args, options)
    if not _reads_traced(function, x := np.asarray(found.x)[is_found]):
        return found

    def slope(z: Any) -> Any:
        return jvp(function, (z,), (np.ones(z.shape),))[1]

    bend = floats_of(unwatched(jvp, slope, (x,), (np.ones(x.shape),))[1], "find_minimum")
    with np.errstate(
        all="ignore"
    ):  # Comparisons cannot tell apart points whose values round alike.
        blur = np.sqrt(np.finfo(x.dtype).eps * abs(np.asarray(found.f_x)[is_found] / bend))
    reach = np.where(np.asarray(found.success)[is_found], _reach(found, is_found) + blur, 0)
    x = with_derivatives(slope, x, "find_minimum", reach, "smooth minimum")
    return _result(found, is_found, x=x, f_x=function(x))
