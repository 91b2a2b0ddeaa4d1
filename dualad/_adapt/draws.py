"""Random draws with traced parameters: the standard draw, moved and scaled.

The generator advances as it does in the plain call, and the value is that call's to rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_number, holds_values
from dualad._array.registry import untraced
from dualad._numpy.composing import constant
from dualad.errors import no_rule

Draw = Callable[..., Any]


def _operands(size: Any, *given: Any) -> list[Any]:
    """The size of the draw, and then the parameters as numbers."""
    numbers = [wrap_writable(as_number(x)) for x in given]
    shape = np.broadcast_shapes(*map(np.shape, numbers))
    if size is not None:
        np.broadcast_to(np.empty(shape, bool), size)  # NumPy checks the shapes.
    return [size if size is not None else shape or None, *numbers]


def _located(draw: Draw, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    size, loc, scale = _operands(size, loc, scale)
    return loc + _positive(scale) * draw(size=size)


def _scaled(draw: Draw, scale: Any = 1.0, size: Any = None) -> Any:
    return _located(draw, 0.0, scale, size)


def _positive(scale: Any) -> Any:
    if np.any(constant(scale) < 0):
        raise ValueError("scale < 0")
    return scale


def _uniform(draw: Draw, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    size, low, high = _operands(size, low, high)
    return low + (high - low) * draw(size=size)


def _lognormal(draw: Draw, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_located(lambda size: np.log(draw(size=size)), mean, sigma, size))


def _gamma(draw: Draw, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    if holds_values(shape):
        raise no_rule("a draw from the gamma distribution with respect to its shape")
    size, shape, scale = _operands(size, shape, scale)
    return _positive(scale) * draw(shape, size=size)


def _multivariate(
    draw: Draw, mean: Any, cov: Any, size: Any = None, *args: Any, **options: Any
) -> Any:
    mean, cov = (wrap_writable(as_number(x)) for x in (mean, cov))
    zeros = np.zeros(np.shape(mean))
    if not holds_values(cov) or (plain := untraced(cov)) is not None:
        return mean + draw(zeros, cov if not holds_values(cov) else plain, size, *args, **options)
    if options.get("method") != "cholesky":
        raise no_rule("multivariate_normal with respect to cov, but with method='cholesky'")
    return (
        mean + draw(zeros, np.eye(len(zeros)), size, *args, **options) @ np.linalg.cholesky(cov).T
    )


#: By the name of a generator's method: a function of that bound method and its arguments
DRAWS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), _located),
    **dict.fromkeys(("exponential", "rayleigh"), _scaled),
    "uniform": _uniform,
    "lognormal": _lognormal,
    "gamma": _gamma,
    "multivariate_normal": _multivariate,
}
