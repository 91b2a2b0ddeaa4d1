"""The routines of `scipy.special` that are no ufuncs. Its ufuncs take traced values as they are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special as theirs

from dualad._array.array import wrap, wrap_writable
from dualad._array.convert import as_array, as_inexact
from dualad._array.indices import constant_index
from dualad._autodiff.transforms.taylor import derivative as _derivative
from dualad._core.values import is_complex, lift
from dualad._numpy.composing import constant, has_numbers, together
from dualad._rules.chain import STRONG_MULTIPLY, Maths
from dualad._special.bessel import SPHERICAL
from dualad._special.declaring import s
from dualad.errors import no_rule
from dualad.scipy._twins import otherwise_from, twin

__all__ = [
    *("lambertw", "log_softmax", "logsumexp", "multigammaln", "polygamma", "softmax"),
    *("spherical_in", "spherical_jn", "spherical_kn", "spherical_yn"),
]
__getattr__, __dir__ = otherwise_from(theirs, __all__)


def _top(x: Any, axis: Any, counted: Any = True) -> Any:
    """What to subtract so that no exponential overflows. It cancels, so it is a constant."""
    if is_complex(as_array(x)):
        raise no_rule("logsumexp and softmax of complex numbers")
    top = np.max(np.where(counted, constant(x), -np.inf), axis, keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(top), top, 0.0)


def _log_of_total(shifted: Any, axis: Any) -> Any:
    if not has_numbers(shifted):
        return np.log(np.sum(np.exp(shifted), axis, keepdims=True))
    largest = constant(shifted) == 0  # their ones are kept apart, so that small terms survive
    rest = np.sum(np.where(largest, np.expm1(shifted), np.exp(shifted)), axis, keepdims=True)
    return np.log1p(rest + (np.sum(largest, axis, keepdims=True) - 1).astype(rest.dtype))


@twin(theirs.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a, b = (x if x is None else np.atleast_1d(x) for x in together(a, b))
    with np.errstate(all="ignore"):
        if b is None:
            top = _top(a, axis)
            result = top + _log_of_total(a - top, axis)
            sign = np.where(np.isneginf(result), 0.0, np.ones(result.shape))
        else:
            a, b = np.broadcast_arrays(a, b)
            top = _top(a, axis, constant(b) != 0)
            total = np.sum(wrap_writable(STRONG_MULTIPLY(b, np.exp(a - top))), axis, keepdims=True)
            sign = np.sign(constant(total))
            result = top + np.log(abs(total) if return_sign else total)
    if not keepdims:
        result, sign = (np.squeeze(x, axis)[()] for x in (result, sign))
    return (result, sign) if return_sign else result


@twin(theirs.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    (x,) = together(x)
    weights = np.exp(x - _top(x, axis))
    return weights / np.sum(weights, axis, keepdims=True)


@twin(theirs.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    (x,) = together(x)
    shifted = x - _top(x, axis)
    return shifted - _log_of_total(shifted, axis)


@twin(theirs.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    n, x = constant_index(n), as_inexact(x)
    # Beyond 22! a factorial is no double, so the domain of `x` must see its rounding.
    factorial = wrap(s.gamma(lift(n + 1.0, x) if np.any(n > 22) else n + 1.0))
    higher = (-1.0) ** (n + 1) * factorial * wrap_writable(s._zeta(np.maximum(n, 1) + 1.0, x))
    return np.where(n == 0, wrap_writable(s.psi(x)), higher)


@twin(theirs.multigammaln)
def multigammaln(a: Any, d: int) -> Any:
    (a,) = together(a)
    if d != math.floor(d) or (has_numbers(a) and np.any(constant(a) <= (d - 1) / 2)):
        raise ValueError("multigammaln needs a whole dimension d, and a > (d - 1) / 2")
    terms = sum(theirs.gammaln(a - j / 2) for j in range(int(d)))
    return terms + d * (d - 1) / 4 * np.log(wrap(Maths(as_array(a)).pi))


@twin(theirs.lambertw)
def lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    return s._lambertw(as_inexact(z), k, tol)


def _spherical(kind: str) -> Any:
    def spherical(n: Any, z: Any, derivative: bool = False) -> Any:
        orders = constant_index(n)[()]
        return _derivative(lambda z: SPHERICAL[kind](orders, z), int(derivative))(z)

    return twin(getattr(theirs, f"spherical_{kind}n"))(spherical)


spherical_jn, spherical_yn, spherical_in, spherical_kn = map(_spherical, "jyik")
