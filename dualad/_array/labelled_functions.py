"""What NumPy's functions mean when an argument is a Series or a DataFrame.

Most of them convert it to an array. Some call its method of the same name, which may skip NaN or
keep the labels. Both kinds are listed here, and a function that is on no list is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.labelled import Labelled, as_labelled, bare, has_labels, labelled_like
from dualad._core.pytrees import map_leaves
from dualad.errors import no_rule


def _named(names: str, module: Any = np) -> frozenset[Any]:
    return frozenset(getattr(module, name) for name in names.split())


#: These ignore the labels, and treat NaN as they do in an array.
POSITIONAL = (
    _named(
        """allclose angle append apply_along_axis argpartition argwhere array array_equal asarray
        astype atleast_1d atleast_2d atleast_3d average bincount block broadcast_arrays broadcast_to
        choose column_stack compress concatenate convolve copy copyto corrcoef correlate cov cross
        count_nonzero cumulative_prod cumulative_sum delete diag diag_indices_from diagflat diagonal
        digitize dot dstack ediff1d einsum empty empty_like expand_dims extract fill_diagonal
        flatnonzero fliplr flipud full full_like geomspace gradient hstack i0 imag inner insert
        interp isclose iscomplex iscomplexobj isin isreal isrealobj kron linspace logspace
        matrix_transpose median meshgrid nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax
        nanmean nanmin nanprod nanstd nansum nanvar ndim nonzero ones ones_like outer pad partition
        percentile piecewise place polyadd polyder polyfit polyint polymul polysub polyval put
        put_along_axis putmask quantile ravel real real_if_close reshape resize result_type roll
        roots rot90 searchsorted select shape sinc size sort stack take_along_axis tensordot tile
        trace trapezoid tril tril_indices_from triu triu_indices_from unwrap vander vdot vstack
        where zeros zeros_like"""
    )
    | _named(
        """cholesky cond cross det diagonal eig eigh eigvals eigvalsh inv lstsq matrix_norm
        matrix_power matrix_rank matrix_transpose multi_dot norm outer pinv qr slogdet solve svd
        svdvals tensordot tensorinv tensorsolve trace vector_norm""",
        np.linalg,
    )
    | _named(
        """fft fft2 fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn rfft
        rfft2 rfftn""",
        np.fft,
    )
    | _named(
        """array_equiv histogram histogram_bin_edges may_share_memory nanmedian nanpercentile
        nanquantile shares_memory unique unique_all unique_counts unique_inverse unique_values"""
    )
    | _named("arccos arcsin arctanh log log10 log2 logn power sqrt", np.emath)
    | {np.lib.stride_tricks.sliding_window_view}
)
#: These compute the numbers that they do for an array, and may give them labels.
_RELABELLING = _named("around diff fix isneginf isposinf ptp round")
#: These only move the elements of their first argument about.
_REARRANGING = _named(
    """array_split dsplit flip hsplit moveaxis repeat rollaxis split squeeze swapaxes take
    transpose vsplit"""
)
#: These call a method of their first argument: its name, and NumPy's defaults where they differ.
_METHODS: dict[Any, tuple[str, dict[str, Any]]] = {
    **{f: (f.__name__, {}) for f in _named("argmax argmin argsort cumprod cumsum")},
    **{f: (f.__name__, {"axis": None}) for f in _named("all any max mean min prod sum")},
    **{f: (f.__name__, {"axis": None, "ddof": 0}) for f in (np.std, np.var)},
    np.amax: ("max", {"axis": None}),
    np.amin: ("min", {"axis": None}),
}
#: These are other names for a ufunc, which aligns its operands.
_UFUNCS = {np.linalg.matmul: np.matmul, np.linalg.vecdot: np.vecdot}


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    bounds = min if a_min is None else a_min, max if a_max is None else a_max
    if has_labels(a):
        return as_labelled(a).clip(*bounds)
    a = a if bounds[0] is None else np.maximum(a, bounds[0])
    return a if bounds[1] is None else np.minimum(a, bounds[1])


def call_with_labels(
    function: Any, ours: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """NumPy's `function`, with pandas among its arguments. `ours` is our version for arrays."""
    if function is np.clip:
        return _clip(*args, **kwargs)
    if function in _UFUNCS:
        return _UFUNCS[function](*args, **kwargs)
    if not any(function in known for known in (POSITIONAL, _RELABELLING, _REARRANGING, _METHODS)):
        raise no_rule(
            f"numpy's {function.__name__} of a Series or DataFrame (.to_numpy() gives an array)"
        )
    rest, options = map_leaves(bare, (args[1:], kwargs))
    if function in POSITIONAL or not args or not has_labels(args[0]):
        return ours(*map(bare, args[:1]), *rest, **options)
    x: Labelled = as_labelled(args[0])
    if function in _REARRANGING:
        return map_leaves(x._taken, function(x._map, *rest, **options))
    if function in _RELABELLING:
        result = ours(bare(x), *rest, **options)
        if function is np.diff:  # Its other arguments may be traced. Order 0 gives `x` itself.
            return x if (*rest, options.get("n"))[0] == 0 else result
        return labelled_like(function(x._map, *rest, **options), result)
    name, defaults = _METHODS[function]
    if not hasattr(type(x._map), name):  # NumPy then converts it to an array.
        return ours(bare(x), *rest, **options)
    if len(rest) > 1:
        raise no_rule(f"this form of numpy.{function.__name__} of a Series or DataFrame")
    options = {key: value for key, value in options.items() if value is not None or key == "axis"}
    return getattr(x, name)(**defaults | dict(zip(["axis"], rest, strict=False)) | options)
