"""Twins of `scipy.spatial.distance`. Each metric is stated once, along the last axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.spatial
import scipy.spatial.distance as theirs
import scipy.special

from dualad._numpy.composing import constant
from dualad.errors import no_rule
from dualad.scipy._arguments import arrays, require
from dualad.scipy._classes import twin_routine
from dualad.scipy._twins import any_values, otherwise_from

__all__ = """braycurtis canberra cdist chebyshev cityblock correlation cosine euclidean
    jensenshannon mahalanobis minkowski pdist seuclidean sqeuclidean squareform""".split()
__getattr__, __dir__ = otherwise_from(theirs, __all__)


def _total(terms: Any, w: Any) -> Any:
    return np.sum(terms if w is None else terms * w, -1)


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    if any_values(p):
        return _total(abs(u - v) ** p, w) ** (1 / p)
    if p <= 0:
        raise ValueError("p must be greater than 0")
    if p == np.inf:
        return _chebyshev(u, v, w)
    return np.linalg.norm(u - v, p, -1) if w is None else _total(abs(u - v) ** p, w) ** (1 / p)


def _euclidean(u: Any, v: Any, w: Any = None) -> Any:
    return np.linalg.norm(u - v, 2, -1) if w is None else np.sqrt(_sqeuclidean(u, v, w))


def _sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    return _total(np.square(u - v), w)


def _chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    return np.max(abs(u - v) if w is None else np.where(constant(w) > 0, abs(u - v), 0.0), -1)


def _cosine(u: Any, v: Any, w: Any = None) -> Any:
    return 1 - _total(u * v, w) / np.sqrt(_total(u * u, w) * _total(v * v, w))


def _correlation(u: Any, v: Any, w: Any = None, centered: bool = True) -> Any:
    if centered:
        u, v = (x - np.average(x, -1, w, keepdims=True) for x in (u, v))
    return _cosine(u, v, w)


def _cityblock(u: Any, v: Any, w: Any = None) -> Any:
    return _total(abs(u - v), w)


def _braycurtis(u: Any, v: Any, w: Any = None) -> Any:
    return _cityblock(u, v, w) / _cityblock(u, -v, w)


def _canberra(u: Any, v: Any, w: Any = None) -> Any:
    sizes = abs(u) + abs(v)
    return _total(abs(u - v) / np.where(constant(sizes) == 0, 1.0, sizes), w)


def _mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    return np.sqrt(np.sum((u - v) @ np.atleast_2d(VI) * (u - v), -1))


def _jensenshannon(u: Any, v: Any) -> Any:
    u, v = (x / np.sum(x, -1, keepdims=True) for x in (u, v))
    return np.sqrt(np.sum(sum(scipy.special.rel_entr(x, (u + v) / 2) for x in (u, v)), -1) / 2)


_METRICS: dict[str, Callable[..., Any]] = {
    "braycurtis": _braycurtis,
    "canberra": _canberra,
    "chebyshev": _chebyshev,
    "cityblock": _cityblock,
    "correlation": _correlation,
    "cosine": _cosine,
    "euclidean": _euclidean,
    "mahalanobis": _mahalanobis,
    "minkowski": _minkowski,
    "seuclidean": lambda u, v, V: _euclidean(u, v, 1 / V),
    "sqeuclidean": _sqeuclidean,
}
#: SciPy's other names for them
_ALIASES = {
    alias: name
    for name, aliases in {
        "chebyshev": "chebychev cheby cheb ch",
        "cityblock": "cblock cb c",
        "correlation": "co",
        "cosine": "cos",
        "euclidean": "euclid eu e",
        "jensenshannon": "js",
        "mahalanobis": "mahal mah",
        "minkowski": "mi m pnorm",
        "seuclidean": "se s",
        "sqeuclidean": "sqe sqeuclid",
    }.items()
    for alias in aliases.split()
}


def _option(x: Any) -> Any:
    return arrays(x)[0] if isinstance(x, list | tuple) else x


def _of_vectors(name: str) -> Any:
    def distance(u: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        u, v = arrays(u, v)
        if u.ndim != 1 or v.ndim != 1:
            raise ValueError("Input vector should be 1-D.")
        options = {key: _option(x) for key, x in kwargs.items()}
        return _METRICS[name](u, v, *map(_option, args), **options)

    return twin_routine(getattr(theirs, name))(distance)


globals().update({name: _of_vectors(name) for name in _METRICS})
_METRICS["jensenshannon"] = _jensenshannon


@twin_routine(theirs.jensenshannon)
def jensenshannon(
    p: Any, q: Any, base: Any = None, *, axis: int = 0, keepdims: bool = False
) -> Any:
    found = _jensenshannon(*(np.moveaxis(x, axis, -1) for x in np.broadcast_arrays(*arrays(p, q))))
    found = found if base is None else found / np.sqrt(np.log(base))
    return np.expand_dims(found, axis) if keepdims else found


def _between(
    u: Any, v: Any, data: list[Any], metric: Any, out: Any, options: dict[str, Any]
) -> Any:
    """The distances between the rows of `u` and `v`, which broadcast and are drawn from `data`."""
    if callable(metric):
        u, v = np.broadcast_arrays(u, v)
        each = [metric(u[i], v[i], **options) for i in np.ndindex(u.shape[:-1])]
        found = np.reshape(arrays(each)[0], u.shape[:-1])
    else:
        name = _ALIASES.get(metric.lower(), metric.lower())
        if name not in _METRICS:
            raise no_rule(f"the metric {metric!r} of scipy.spatial.distance")
        options = {key: _option(x) for key, x in options.items() if x is not None}
        if name == "seuclidean" and "V" not in options:
            options["V"] = np.var(np.concatenate(data), 0, ddof=1)
        if name == "mahalanobis" and "VI" not in options:
            options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.concatenate(data).T)))
        found = _METRICS[name](u, v, **options)
    if out is None:
        return found
    np.copyto(out, found)
    return out


def _rows(*matrices: Any) -> list[Any]:
    found = arrays(*matrices)
    if any(x.ndim != 2 or x.shape[1] != found[0].shape[1] for x in found):
        raise ValueError("the points must be the rows of 2-dimensional arrays of one width")
    return found


@twin_routine(theirs.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Any:
    a, b = _rows(XA, XB)
    return _between(a[:, None], b, [a, b], metric, out, kwargs)


@twin_routine(theirs.pdist)
def pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Any:
    (x,) = _rows(X)
    first, second = np.triu_indices(len(x), 1)
    return _between(x[first], x[second], [x], metric, out, kwargs)


@twin_routine(theirs.squareform)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    (x,) = arrays(X)
    if x.ndim not in {"tomatrix": [1], "tovector": [2]}.get(force.lower(), [1, 2]):
        raise ValueError(f"squareform cannot take {x.ndim} dimensions with force={force!r}")
    n = len(x) if x.ndim == 2 else math.isqrt(2 * len(x)) + 1
    if x.shape not in ((n, n), (n * (n - 1) // 2,)):
        raise ValueError(f"the shape {x.shape} is not that of a matrix of distances, or its half")
    upper = np.triu_indices(n, 1)
    if x.ndim == 1:
        places = np.zeros((n, n), int)
        places[upper] = np.arange(1, len(x) + 1)
        return np.pad(x, (1, 0))[places + places.T]
    if checks:
        is_valid = np.all(constant(x) == constant(x).T) & np.all(np.diag(constant(x)) == 0)
        require(is_valid, ValueError("a matrix of distances is symmetric, with a zero diagonal"))
    return x[upper]


@twin_routine(scipy.spatial.minkowski_distance)
def minkowski_distance(x: Any, y: Any, p: Any = 2) -> Any:
    x, y = arrays(x, y)
    return _minkowski(x, y, p)


@twin_routine(scipy.spatial.distance_matrix)
def distance_matrix(x: Any, y: Any, p: Any = 2, threshold: int = 1000000) -> Any:
    return cdist(x, y, "minkowski", p=p)
