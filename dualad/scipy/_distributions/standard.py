"""The functions of a distribution with location 0 and scale 1, inside its support.

Each is the first of these that works: our own formula, SciPy's hook followed by `adapt`, and a
general identity. The names are those of the hooks, but "pdf" also stands for "pmf".
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.stats as theirs
from scipy.special import entr

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._autodiff.transforms.sensitivity import depth
from dualad._autodiff.transforms.taylor import derivative
from dualad._core.values import Traced, Value, primal, unwrap
from dualad._core.watching import Step, watching
from dualad._numpy.composing import constant, has_numbers, numbers_of
from dualad._rules.chain import ExtraElementwise
from dualad._rules.elementwise import m
from dualad._special.declaring import stands_for_floats
from dualad.errors import LostDerivativeError, needs_numbers, no_rule
from dualad.scipy._arguments import plain
from dualad.scipy._distributions.formulas import FORMULAS, SHORT_CUTS
from dualad.scipy._distributions.quadrature import flattened, integrals, mass, sums
from dualad.scipy._twins import followed

_NAMES = {type(getattr(theirs, name)): name for name in {*FORMULAS, *SHORT_CUTS}}


def _refuse_short_cuts(step: Step) -> None:
    """A formula that is taken only where `c == 0` need not have the derivative in `c`."""
    if step.primitive not in (m.equal, m.not_equal) or step.operands[0] is step.operands[1]:
        return
    a, b = map(primal, step.args)
    is_special = m.logical_and(m.equal(a, b), m.isfinite(a))
    if isinstance(is_special, Traced):
        is_special._require(m.logical_not(is_special))
    elif not isinstance(is_special, Value) and np.any(is_special):
        raise no_rule("a formula of SciPy's at a value that it treats as a special case")


class Standard:
    """The standard form of one of SciPy's distributions, or of a user's subclass of those."""

    def __init__(self, distribution: Any) -> None:
        self.theirs, self._name = distribution, _NAMES.get(type(distribution), "")
        self.is_discrete = isinstance(distribution, theirs.rv_discrete)
        self.formulas = FORMULAS.get(self._name, {})

    def _spelled(self, name: str) -> str:
        return name.replace("pdf", "pmf") if self.is_discrete else name

    def has_hook(self, name: str) -> bool:
        base, hook = (
            theirs.rv_discrete if self.is_discrete else theirs.rv_continuous,
            self._spelled(name),
        )
        return getattr(type(self.theirs), f"_{hook}") is not getattr(base, f"_{hook}")

    def by_scipy(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """SciPy's public method, at the numbers of the arguments."""
        return getattr(self.theirs, self._spelled(name))(*map(numbers_of, args), **kwargs)

    def _refusal(self, name: str, reason: str = "") -> LostDerivativeError:
        return no_rule(f"scipy.stats.{self.theirs.name}.{self._spelled(name)}", reason)

    def is_valid(self, *shapes: Any) -> Any:
        shapes = tuple(map(constant, shapes))
        if not self.has_hook("argcheck"):
            return functools.reduce(np.logical_and, [shape > 0 for shape in shapes], True)
        return np.not_equal(followed(self.theirs._argcheck)(*shapes), 0)

    def support(self, *shapes: Any) -> tuple[Any, Any]:
        if "support" in self.formulas:
            return self.formulas["support"](*shapes)
        if not self.has_hook("get_support"):
            return self.theirs.a, self.theirs.b
        if (given := plain(shapes)) is not None:
            return followed(self.theirs._get_support)(*given)
        shape, flat = flattened(shapes)
        low, high = followed(self.theirs._get_support)(*flat)
        return _shaped(low, shape), _shaped(high, shape)

    def __call__(self, name: str, *args: Any) -> Any:
        if name in self.formulas:
            return self.formulas[name](*args)
        if (name == "pdf" and "logpdf" in self.formulas) or not self.has_hook(name):
            return self.general(name, *args)
        if name in ("logcdf", "logsf") and name[3:] in self.formulas:
            return self.general(name, *args)
        try:
            return self._by_hook(name, *args)
        except LostDerivativeError as error:
            if name in ("pdf", "logpdf"):
                other, convert = ("logpdf", np.exp) if name == "pdf" else ("pdf", np.log)
                with contextlib.suppress(LostDerivativeError):
                    if self.has_hook(other):
                        return convert(self._by_hook(other, *args))
                raise self._refusal(name, error._message.problem.partition(". ")[2]) from error
        return self.general(name, *args)

    def _by_hook(self, name: str, *args: Any, **options: Any) -> Any:
        """SciPy gives its hooks flat arrays of one length, after the order of a moment."""
        order, args = (args[:1], args[1:]) if name == "munp" else ((), args)
        reach, names = SHORT_CUTS.get(self._name, (0, ()))
        if name in names and not np.all(abs(constant(args[-1])) >= reach):
            raise no_rule("this hook", f"SciPy's formula has no derivative within {reach} of 0.")
        hook = followed(getattr(self.theirs, f"_{self._spelled(name)}"))
        shape, flat = flattened(args)
        with watching(_refuse_short_cuts):
            if name == "entropy":
                found = np.stack([np.reshape(hook(*row), ()) for row in zip(*flat, strict=True)])
            else:
                found = hook(*order, *flat, **options)

        if name == "stats":
            return [x if x is None else _shaped(x, shape) for x in found]
        return _shaped(found, shape)

    def general(self, name: str, *args: Any) -> Any:
        """The function by an identity that holds for all distributions."""
        return getattr(self, f"_{name}")(*args)

    def _pdf(self, z: Any, *shapes: Any) -> Any:
        if "logpdf" in self.formulas or self.has_hook("logpdf"):
            return np.exp(self("logpdf", z, *shapes))
        if not self.has_hook("cdf"):
            raise self._refusal("pdf")
        if self.is_discrete:
            return self("cdf", z, *shapes) - self("cdf", z - 1, *shapes)
        return derivative(lambda z: self("cdf", z, *shapes))(np.broadcast_arrays(z, *shapes)[0])

    def _logpdf(self, *args: Any) -> Any:
        return np.log(self("pdf", *args))

    def _cdf(self, *args: Any) -> Any:
        return self._tail("cdf", *args)

    def _sf(self, *args: Any) -> Any:
        is_closed = "cdf" in self.formulas or self.has_hook("cdf")
        return (
            1 - self("cdf", *args)
            if is_closed and not self.has_hook("sf")
            else self._tail("sf", *args)
        )

    def _logcdf(self, *args: Any) -> Any:
        return self._log_of("cdf", "sf", self.formulas.get("far", [None])[0], *args)

    def _logsf(self, *args: Any) -> Any:
        return self._log_of("sf", "cdf", self.formulas.get("far", [None])[-1], *args)

    def _log_of(self, tail: str, other: str, far: Any, *args: Any) -> Any:
        """Where the tail underflows, the value is SciPy's -inf, but `far` has the derivatives."""
        p = self(tail, *args)
        is_small = constant(p) < 0.5
        if has_numbers(p) and np.all(is_small):
            result = np.log(p)
        else:
            result = np.where(is_small, np.log(p), np.log1p(-self(other, *args)))
        if far is None or not stands_for_floats(p):
            return result
        is_far = constant(p) < np.finfo(p.dtype).tiny ** (1 / 3)
        for x in args:
            is_far = is_far & np.isfinite(constant(x))
        if has_numbers(p) and not np.any(is_far):
            return result
        log = wrap_writable(unwrap(far(*(np.where(is_far, x, np.nan) for x in args))))
        return np.where(is_far & np.isfinite(constant(log)), _like(log, constant(result)), result)

    def _tail(self, name: str, z: Any, *shapes: Any) -> Any:
        """SciPy's value, with the derivatives of the density's integral over the nearer tail."""
        sign = 1 if name == "cdf" else -1
        if not self.is_discrete and (given := plain(shapes)) is not None:
            return wrap_writable(self._antiderivative(name, sign)(z, *given))
        shape, (z, *shapes) = self._with_numbers(name, z, *shapes)  # type: ignore[assignment]
        value = self.by_scipy(name, z, *shapes)
        is_low = (value < 0.5) == (name == "cdf")
        low, high = self.support(*shapes)
        if self.is_discrete:
            is_low = is_low | np.isfinite(numbers_of(low)) & (value > 1e-6)
        low, high = np.where(is_low, low, z + self.is_discrete), np.where(is_low, z, high)
        tail = self._total(name, mass, low, high, shapes)
        expected = np.where(is_low == (name == "cdf"), value, 1 - value)
        if not np.allclose(numbers_of(tail), expected, 1e-5, 1e-7):
            raise self._refusal(name, "The integral of the density misses a part of the mass.")
        return np.reshape(_like(np.where(is_low, sign, -sign) * tail, value), shape)

    def _antiderivative(self, name: str, sign: int) -> ExtraElementwise:
        def slope(_: Any, *args: Any) -> Any:
            with np.errstate(all="ignore"):
                return unwrap(sign * self("pdf", *map(wrap_writable, args[:-1])))

        return ExtraElementwise(
            f"scipy.stats.{self.theirs.name}.{name}",
            slope,
            *[None] * self.theirs.numargs,
            evaluate=getattr(self.theirs, name),
            analytic=False,
        )

    def _with_numbers(self, name: str, *args: Any) -> tuple[tuple[int, ...], list[Any]]:
        if not has_numbers(*args):
            if all(stands_for_floats(as_array(x)) for x in args):
                raise needs_numbers(f"scipy.stats.{self.theirs.name}.{name}")
            raise self._refusal(name, "It has one for floats.")
        return flattened(args)

    def _total(self, name: str, term: Any, low: Any, high: Any, shapes: Sequence[Any]) -> Any:
        """The sum or the integral, from `low` to `high`, of a function of the point and density."""
        quartiles = self.by_scipy("ppf", [[0.25], [0.75]], *shapes)
        width = np.broadcast_to(quartiles[1] - quartiles[0], np.shape(low))
        add = sums if self.is_discrete else integrals
        if (found := add(functools.partial(self, "pdf"), term, low, high, width, shapes)) is None:
            raise self._refusal(name, "The numerical integral in its shapes does not converge.")
        return found

    def expectation(self, name: str, term: Callable[[Any, Any], Any], *shapes: Any) -> Any:
        shape, flat = self._with_numbers(name, *shapes)
        middle = self.by_scipy("ppf", [0.5], *flat)
        low, high = (np.broadcast_to(end, middle.shape) for end in self.support(*flat))
        halves = (low, middle), (middle + self.is_discrete, high)
        return np.reshape(sum(self._total(name, term, a, b, flat) for a, b in halves), shape)

    def _munp(self, n: int, *shapes: Any) -> Any:
        return self.expectation("moment", lambda z, p: z**n * p, *shapes)

    def _entropy(self, *shapes: Any) -> Any:
        return self.expectation("entropy", lambda z, p: entr(p), *shapes)

    def _ppf(self, q: Any, *shapes: Any) -> Any:
        return self._quantile("ppf", "cdf", 1, q, *shapes)

    def _isf(self, q: Any, *shapes: Any) -> Any:
        if "ppf" in self.formulas or (self.has_hook("ppf") and not self.has_hook("isf")):
            return self("ppf", 1 - q, *shapes)
        return self._quantile("isf", "sf", -1, q, *shapes)

    def _quantile(self, name: str, tail: str, sign: int, *args: Any) -> Any:
        """A step of Newton's from SciPy's value moves only derivatives, and adds one order."""
        shape, (q, *shapes) = self._with_numbers(name, *args)
        z = self.by_scipy(name, q, *shapes)
        slope = sign * self.by_scipy("pdf", z, *shapes)
        for _ in range(depth(as_array(sum(shapes, q)))):
            z = z - _like(self(tail, z, *shapes) - q, 0.0) / slope
        return np.reshape(z, shape)

    def known_moments(self, letters: str, *shapes: Any) -> Sequence[Any]:
        """The mean, variance, skewness and kurtosis, with None for those without a formula."""
        if "stats" in self.formulas:
            return self.formulas["stats"](*shapes)
        options = {"moments": letters} if self.theirs._stats_has_moments else {}
        try:
            return self._by_hook("stats", *shapes, **options)
        except LostDerivativeError:
            return [None] * 4


def _shaped(x: Any, shape: tuple[int, ...]) -> Any:
    """A hook's result, which is flat or is one number for all."""
    x = np.ravel(wrap_writable(as_array(x)))
    return np.broadcast_to(x[0], shape) if x.size == 1 else np.reshape(x, shape)


def _like(x: Any, value: Any) -> Any:
    """`value` with the derivatives of `x`."""
    return value + (x - constant(x))
