"""Twins of the public methods of `rv_continuous` and `rv_discrete`, and so of every subclass."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats as theirs
from scipy._lib import _util
from scipy.stats._continuous_distns import xpx as array_api_extra  # Its own module has moved.
from scipy.stats._distn_infrastructure import rv_continuous_frozen, rv_discrete_frozen

from dualad._adapt.twins import original
from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._numpy.composing import constant, has_numbers, numbers_of, together
from dualad._numpy.selection import select
from dualad.errors import no_rule
from dualad.scipy._arguments import nan_unless, plain, require
from dualad.scipy._distributions.formulas import FORMULAS
from dualad.scipy._distributions.standard import Standard
from dualad.scipy._twins import TWINS, followed, twin

_BASES = theirs.rv_continuous, theirs.rv_discrete
#: The distributions that SciPy itself has made. Their hooks read nothing but their arguments.
DISTRIBUTIONS = {
    name: x for name in theirs.__all__ if isinstance(x := getattr(theirs, name), _BASES)
}
_CLASSES = frozenset(map(type, DISTRIBUTIONS.values()))
#: The distribution functions before and after the support
_OUTSIDE = {"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)}


def _enter(function: Any, ours: Callable[..., Any]) -> None:
    """Make `ours`, which takes a `Standard` first, the twin of a method."""

    def either(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        self = original(self)
        if (given := plain((args, kwargs))) is not None:
            call = function if type(self) in _CLASSES else followed(function)
            return call(self, *given[0], **given[1])
        with np.errstate(all="ignore"):
            return wrap_writable(ours(Standard(self), *args, **kwargs))

    TWINS[id(function)] = either


def _method(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a twin of these methods. With several, it takes the name before all else."""

    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        for name in names:
            given = functools.partial(ours, name.replace("pmf", "pdf")) if len(names) > 1 else ours
            for base in _BASES:
                if hasattr(base, name):
                    _enter(getattr(base, name), given)
        return ours

    return register


class _Parameters:
    """The shapes, location and scale of a call, in one domain with its `point`.

    Shapes that are not `valid` are replaced by others, since a hook need not cope with them.
    """

    def __init__(self, d: Standard, point: Any, args: Any, kwargs: dict[str, Any]) -> None:
        shapes, loc, scale = d.theirs._parse_args(*args, **kwargs)
        self.point, loc, self.scale, *shapes = together(point, loc, scale, *shapes)
        self.loc, valid = loc, d.is_valid(*shapes)
        self.shape = np.broadcast_shapes(*map(np.shape, (self.point, loc, self.scale, *shapes)))
        self.is_void = not math.prod(self.shape) or (has_numbers(valid) and not np.any(valid))
        if has_numbers(valid) and not self.is_void and not np.all(valid):
            *shapes, valid = np.broadcast_arrays(*shapes, valid)
            shapes = [np.where(valid, x, numbers_of(x)[valid][0]) for x in shapes]
        self.shapes, self.valid = shapes, valid & (constant(self.scale) > 0)

    def result(self, function: Callable[[], Any]) -> Any:
        if self.is_void:
            found = sum(
                self.shapes, self.loc + self.scale + (0 if self.point is None else self.point)
            )
        else:
            found = wrap_writable(as_array(function()))
        found = nan_unless(self.valid, found)
        return found if found.shape == self.shape else np.broadcast_to(found, self.shape).copy()


def _is_endless(end: Any) -> bool:
    return isinstance(end, float) and math.isinf(end)


def _inside(d: Standard, low: Any, high: Any) -> Any:
    """A point of the support."""
    low, high = constant(low), constant(high)
    step = 0.0 if d.is_discrete else np.minimum(1.0, high - low) / 2
    found = np.where(np.isfinite(low), low + step, np.where(np.isfinite(high), high - step, 0.0))
    return float(found) if type(found) is np.ndarray and not found.ndim else found


def _in_support(name: str, d: Standard, z: Any, shapes: list[Any]) -> Any:
    low, high = d.support(*shapes)
    if not d.is_discrete and _is_endless(low) and _is_endless(high) and name in d.formulas:
        return d(name, z, *shapes)
    is_tail, nothing = name in _OUTSIDE, -np.inf if name.startswith("log") else 0.0
    if d.is_discrete:
        given, z = z, np.floor(constant(z, may_jump=is_tail))
        before = (z < low) | np.isneginf(z) | (not is_tail and z != constant(given))
    else:  # At an end a density takes its own value, but a distribution function is flat.
        is_open = is_tail or type(d.theirs)._support_mask is theirs.rv_continuous._open_support_mask
        before, is_tail = z <= low if is_open else z < low, is_open
    after = z >= high if is_tail else z > high
    if has_numbers(before, after) and not np.any(before | after):
        return d(name, z, *shapes)
    inside = d(name, np.where(before | after, _inside(d, low, high), z), *shapes)
    return select([before, after], _OUTSIDE.get(name, (nothing, nothing)), inside)


@_method("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf")
def _at_point(name: str, d: Standard, /, *args: Any, **kwargs: Any) -> Any:
    key = "k" if d.is_discrete else "x"
    x, *args = (kwargs.pop(key), *args) if key in kwargs else args  # type: ignore[assignment]
    p = _Parameters(d, x, args, kwargs)

    def value() -> Any:
        found = _in_support(name, d, (p.point - p.loc) / p.scale, p.shapes)
        return (
            found / p.scale
            if name == "pdf"
            else found - np.log(p.scale)
            if name == "logpdf"
            else found
        )

    return p.result(value)


@_method("ppf", "isf")
def _quantile(name: str, d: Standard, /, *args: Any, **kwargs: Any) -> Any:
    q, *args = (kwargs.pop("q"), *args) if "q" in kwargs else args  # type: ignore[assignment]
    p = _Parameters(d, q, args, kwargs)
    q, at = p.point, constant(p.point)
    p.valid = p.valid & (at >= 0) & (at <= 1)

    def standard() -> Any:
        if d.is_discrete:
            return _step(name, d, q, *p.shapes)
        if name in d.formulas and not d.has_hook("get_support"):
            return d(name, q, *p.shapes)
        is_inside = (at > 0) & (at < 1)
        if has_numbers(q) and np.all(is_inside):
            return d(name, q, *p.shapes)
        # At an end, the slope in the probability is taken to be infinite.
        low, high = d.support(*p.shapes)
        end = np.where(
            (at == 0) == (name == "ppf"), low + np.sqrt(q * (1 - q)), high - np.sqrt(q * (1 - q))
        )
        return np.where(is_inside, d(name, np.where(is_inside, q, 0.5), *p.shapes), end)

    return p.result(lambda: p.loc + p.scale * standard())


@_method("median")
def _median(d: Standard, /, *args: Any, **kwargs: Any) -> Any:
    return _quantile("ppf", d, 0.5, *args, **kwargs)


@_method("interval")
def _interval(d: Standard, /, confidence: Any, *args: Any, **kwargs: Any) -> Any:
    (share,) = together(confidence)
    is_outside = (constant(share) < 0) | (constant(share) > 1)
    require(~is_outside, ValueError("alpha must be between 0 and 1 inclusive"))
    return tuple(_quantile("ppf", d, (1 + sign * share) / 2, *args, **kwargs) for sign in (-1, 1))


@_method("support")
def _support(d: Standard, /, *args: Any, **kwargs: Any) -> Any:
    p = _Parameters(d, None, args, kwargs)
    return tuple(p.result(lambda i=i: p.loc + p.scale * d.support(*p.shapes)[i]) for i in (0, 1))  # type: ignore[misc]


class _Moments:
    """Those of a standard distribution. Each comes from a formula if it has one."""

    def __init__(self, d: Standard, shapes: list[Any], letters: str) -> None:
        self._d, self._shapes, self._plain = d, shapes, plain(shapes)
        self._letters, self.raw = letters, functools.cache(self._raw)

    @functools.cached_property
    def _known(self) -> Any:
        return self._d.known_moments(self._letters, *self._shapes)

    def _raw(self, n: int) -> Any:
        if n == 0:
            return 1.0
        if self._plain is not None:
            return self._d.theirs.moment(n, *self._plain)
        if n > 4 or any(x is None for x in self._known[:n]):
            return self._d("munp", n, *self._shapes)
        mean, variance, skewness, kurtosis = self._known
        central = [1.0, 0.0, variance]
        central += [skewness * variance**1.5] if n > 2 else []
        central += [(kurtosis + 3) * variance**2] if n > 3 else []
        return _shifted(n, central.__getitem__, mean)

    def standardised(self, letter: str) -> Any:
        if self._plain is not None:
            return self._d.theirs.stats(*self._plain, moments=letter)
        n = "mvsk".index(letter) + 1
        if self._known[n - 1] is not None:
            return self._known[n - 1]
        if n == 1:
            return self.raw(1)
        mean = self.standardised("m")
        central = _shifted(n, self.raw, -mean)
        if n == 2:
            return np.where(np.isinf(constant(mean)), np.inf, central)
        return central / self.standardised("v") ** (n / 2) - 3 * (n == 4)


def _shifted(n: int, moment: Callable[[int], Any], shift: Any) -> Any:
    """The n-th moment of a variable plus `shift`."""
    total = sum((math.comb(n, k) * moment(k) * shift ** (n - k) for k in range(n)), moment(n))
    return np.where(np.isinf(constant(moment(n))), moment(n), total)


@_method("stats")
def _stats(d: Standard, /, *args: Any, **kwargs: Any) -> Any:
    count = d.theirs.numargs + 2 - d.is_discrete
    letters = args[count] if len(args) > count else kwargs.pop("moments", "mv")
    p = _Parameters(d, None, args[:count], kwargs)
    moments = _Moments(d, p.shapes, letters)

    def value(letter: str) -> Any:
        x = moments.standardised(letter)
        return p.loc + p.scale * x if letter == "m" else x * p.scale**2 if letter == "v" else x

    found = [p.result(functools.partial(value, letter)) for letter in "mvsk" if letter in letters]
    return found[0] if len(found) == 1 else tuple(found)


@_method("mean", "var", "std")
def _spread(name: str, d: Standard, /, *args: Any, **kwargs: Any) -> Any:
    found = _stats(d, *args, **kwargs, moments="m" if name == "mean" else "v")
    return np.sqrt(found) if name == "std" else found


@_method("moment")
def _moment(d: Standard, /, order: Any, *args: Any, **kwargs: Any) -> Any:
    if plain(order) is None or order != int(order) or order < 0:
        raise ValueError("the order of a moment must be a whole number, and not negative")
    p, n = _Parameters(d, None, args, kwargs), int(order)
    moments = _Moments(d, p.shapes, "mvsk"[:n])

    def scaled(k: int) -> Any:
        return moments.raw(k) * p.scale**k

    is_centred = plain(p.loc) is not None and not np.any(p.loc)
    return p.result(lambda: scaled(n) if is_centred else _shifted(n, scaled, p.loc))


@_method("entropy")
def _entropy(d: Standard, /, *args: Any, **kwargs: Any) -> Any:
    p = _Parameters(d, None, args, kwargs)
    shapes = plain(p.shapes)
    return p.result(
        lambda: (
            np.log(p.scale)
            + (d("entropy", *p.shapes) if shapes is None else d.theirs.entropy(*shapes))
        )
    )


def _draws(d: Standard, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy's draws. They move with a shape only if they are quantiles of uniform ones."""
    count, source = d.theirs.numargs + 2 - d.is_discrete, kwargs.pop("random_state", None)
    kwargs.pop("discrete", None)
    size = args[count] if len(args) > count else kwargs.pop("size", None)
    p = _Parameters(d, None, args[:count], kwargs)
    require(p.valid, ValueError("Domain error in arguments."))
    size = p.shape if size is None else size
    if (shapes := plain(p.shapes)) is not None and not d.is_discrete:
        standard = theirs.rv_continuous.rvs(d.theirs, *shapes, size=size, random_state=source)
    elif d.is_discrete or d.has_hook("rvs"):
        way_out = "For draws that move with a shape, take ppf of uniform draws."
        raise no_rule(f"scipy.stats.{d.theirs.name}.rvs in these parameters", way_out)
    else:
        source = d.theirs.random_state if source is None else source
        standard = d("ppf", theirs.uniform.rvs(size=size, random_state=source), *p.shapes)
    return p.loc + p.scale * standard


_method("rvs")(_draws)


@_method("freeze")
def _freeze(d: Standard, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy's own kind of object, but it shares its distribution, which is slow to make."""
    frozen = object.__new__(rv_discrete_frozen if d.is_discrete else rv_continuous_frozen)
    frozen.args, frozen.kwds, frozen.dist = args, kwargs, d.theirs
    frozen.a, frozen.b = d.support(*together(*d.theirs._parse_args(*args, **kwargs)[0]))
    return frozen


def _general(name: str, d: Standard, /, *args: Any) -> Any:
    return d.general(name, *args)


def _own(formula: Any, d: Standard, /, *args: Any) -> Any:
    return formula(*together(*args))


# One hook often calls another, which may be the default or be one of those that we have replaced.
for _name in "pdf logpdf cdf sf logcdf logsf ppf isf munp entropy".split():
    for _base, _hook in zip(_BASES, (f"_{_name}", f"_{_name.replace('pdf', 'pmf')}"), strict=True):
        if _name != "munp" or _base is theirs.rv_continuous:
            _enter(getattr(_base, _hook), functools.partial(_general, _name))
        for _key, _formulas in FORMULAS.items():
            _kind = type(DISTRIBUTIONS[_key])
            if (
                _name in _formulas
                and _name != "munp"
                and issubclass(_kind, _base)
                and _hook in vars(_kind)
            ):
                _enter(vars(_kind)[_hook], functools.partial(_own, _formulas[_name]))


def _step(name: str, d: Standard, /, *args: Any) -> Any:
    return d.by_scipy(name, *(constant(x, may_jump=True) for x in args))


for _kind in _CLASSES:
    for _name in ("ppf", "isf"):
        if issubclass(_kind, theirs.rv_discrete) and f"_{_name}" in vars(_kind):
            _enter(vars(_kind)[f"_{_name}"], functools.partial(_step, _name))


def _apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, **options: Any
) -> Any:
    """SciPy's hooks choose between formulas with this. A kernel computes both."""
    args = args if isinstance(args, tuple) else (args,)
    if has_numbers(cond, *args):
        routine = followed(array_api_extra.apply_where)
        return routine(cond, args, f1, f2, fill_value=fill_value, **options)
    return np.where(cond, f1(*args), fill_value if f2 is None else f2(*args))


def _select(conditions: Any, formulas: Any, args: Any, default: Any = 0) -> Any:
    for condition, formula in zip(conditions, formulas, strict=True):
        if not has_numbers(condition) or np.any(condition):
            default = np.where(condition, formula(*np.broadcast_arrays(*args)), default)
    return default


TWINS[id(array_api_extra.apply_where)] = _apply_where
if hasattr(_util, "_lazyselect"):
    twin(_util._lazyselect)(_select)
