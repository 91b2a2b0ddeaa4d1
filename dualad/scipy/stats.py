"""Twins of `scipy.stats`' distributions: their densities, distribution functions and quantiles."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats as theirs

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._array.registry import untraced
from dualad._core.values import unwrap
from dualad._linalg.elimination import diagonal
from dualad._linalg.systems import SOLVE_LOWER
from dualad._numpy.composing import constant, has_numbers, together
from dualad._numpy.selection import select
from dualad._rules.chain import Maths
from dualad._special.declaring import stands_for_floats
from dualad._special.incomplete import (
    LOG_BETA_TAILS,
    LOG_GAMMA_TAILS,
    LOG_STUDENT_TAIL,
    beta_density,
    gamma_density,
    power_times_exp,
    student_log_density,
)
from dualad.errors import no_rule
from dualad.scipy._twins import TWINS, any_values, otherwise_from, stand_in

__all__ = [
    *("beta", "chi2", "dirichlet", "expon", "gamma", "lognorm", "multivariate_normal", "norm"),
    *("poisson", "t", "uniform"),
]
__getattr__, __dir__ = otherwise_from(theirs, __all__)


class _Distribution:
    """It has the methods that start with `_of_`; SciPy's do the rest, and all plain numbers."""

    def __init__(self, name: str) -> None:
        self._name, self._theirs = name, getattr(theirs, name)
        TWINS[id(self._theirs)] = self

    def _ours(self, method: str) -> Any:
        return getattr(type(self), f"_of_{method}", None) and getattr(self, f"_of_{method}")

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if not any_values(args, kwargs):
            return getattr(self._theirs, method)(*args, **kwargs)
        if (ours := self._ours(method)) is not None:
            with np.errstate(all="ignore"):
                return wrap_writable(as_array(ours(*args, **kwargs)))
        if (plain := untraced((args, kwargs))) is None:
            raise no_rule(f"scipy.stats.{self._name}.{method}")
        args, kwargs = plain
        return getattr(self._theirs, method)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._theirs, name)
        return functools.partial(self._call, name) if callable(found) else found

    def __call__(self, *args: Any, **kwargs: Any) -> _Frozen:
        return _Frozen(self, args, kwargs)

    def __reduce__(self) -> str:
        return self._name


class _Frozen:
    """A distribution with its parameters. SciPy's own frozen one is made only if it is needed."""

    def __init__(
        self, distribution: _Distribution, args: Any, kwargs: dict[str, Any], theirs: Any = None
    ) -> None:
        self._distribution, self._args, self._kwargs = distribution, args, kwargs
        self._theirs = theirs

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        distribution, args, kwargs = self._distribution, self._args, self._kwargs
        if distribution._ours(name) is not None:
            own = {key: value for key, value in kwargs.items() if key != "seed"}
            return lambda *x, **point: distribution._call(name, *x, *point.values(), *args, **own)
        if (plain := untraced((args, kwargs))) is None:
            raise no_rule(f"scipy.stats.{distribution._name}.{name}")
        if self._theirs is None:
            args, kwargs = plain
            self._theirs = distribution._theirs(*args, **kwargs)
        return getattr(self._theirs, name)


def _nan_unless(valid: Any, result: Any) -> Any:
    """A product, so that the slope is NaN too."""
    return result * np.where(valid, 1.0, np.nan).astype(result.dtype)


class _Univariate(_Distribution):
    """`standard` holds the methods for loc = 0 and scale = 1, on the inside of `support`.

    far: the logarithms of the lower and upper tail, up to a constant, where those are tiny.
    """

    def __init__(
        self, name: str, support: tuple[float, float], far: Any = (None, None), **standard: Any
    ) -> None:
        super().__init__(name)
        self._support, self._discrete = support, "logpmf" in standard
        self._standard: dict[str, Any] = {
            "pdf": lambda *args: np.exp(standard["logpdf"](*args)),
            "logcdf": functools.partial(_log_of, standard["cdf"], standard["sf"], far[0]),
            "logsf": functools.partial(_log_of, standard["sf"], standard["cdf"], far[1]),
            **standard,
        }
        shapes = (self._theirs.shapes or "").replace(",", " ").split()
        defaults = {**dict.fromkeys(shapes, inspect.Parameter.empty), "loc": 0}
        defaults |= {} if self._discrete else {"scale": 1}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self._signature = inspect.Signature(
            [inspect.Parameter(key, kind, default=value) for key, value in defaults.items()]
        )

    def _ours(self, method: str) -> Any:
        known = method in self._standard and not (self._discrete and method == "pdf")
        return functools.partial(self._evaluate, method) if known else None

    def _evaluate(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        point = "q" if method in ("ppf", "isf") else "k" if self._discrete else "x"
        args = (kwargs.pop(point), *args) if point in kwargs else args
        bound = self._signature.bind(*args[1:], **kwargs)
        bound.apply_defaults()
        parameters = (*bound.args, 1) if self._discrete else bound.args  # always with a scale
        x, *shapes, loc, scale = together(args[0], *parameters)
        valid = constant(scale) > 0
        for shape in map(constant, shapes):
            valid = valid & (shape >= 0 if self._discrete else shape > 0)
        function = self._standard[method]
        if point == "q":
            valid = valid & (constant(x) >= 0) & (constant(x) <= 1)
            return _nan_unless(valid, loc + scale * function(x, *shapes))
        z, (low, high) = (x - loc) / scale, self._support
        if low == -np.inf:
            result = function(z, *shapes)
        else:
            probe = constant(z) if self._discrete else z
            # At an end a density takes its own value, but a distribution function is flat.
            before = probe <= low if method in _OUTSIDE and not self._discrete else probe < low
            after = probe >= high if method in _OUTSIDE else probe > high
            inside = function(np.where(before | after, 0.5, z), *shapes)
            nothing = -np.inf if method.startswith("log") else 0.0
            result = select([before, after], _OUTSIDE.get(method, (nothing, nothing)), inside)
        if method in ("pdf", "logpdf"):
            result = result / scale if method == "pdf" else result - np.log(scale)
        return _nan_unless(valid, result)


#: The distribution functions before and after the support
_OUTSIDE = {"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)}


def _log_of(tail: Callable[..., Any], other: Callable[..., Any], far: Any, *args: Any) -> Any:
    """Where the tail underflows, the value is SciPy's -inf, but the derivatives are true."""
    p = tail(*args)
    result = np.where(constant(p) < 0.5, np.log(p), np.log1p(-other(*args)))
    if far is None or not stands_for_floats(p):
        return result
    is_far = constant(p) < np.finfo(p.dtype).tiny ** (1 / 3)
    for x in args:
        is_far = is_far & np.isfinite(constant(x))
    if has_numbers(p) and not np.any(is_far):
        return result
    log = wrap_writable(unwrap(far(*(np.where(is_far, x, np.nan) for x in args))))
    return np.where(
        is_far & np.isfinite(constant(log)), constant(result) + (log - constant(log)), result
    )


def _log_of_root_two_pi(like: Any) -> Any:
    return np.log(2 * Maths(as_array(like)).pi) / 2


def _normal(z: Any) -> Any:
    return -(z**2) / 2 - _log_of_root_two_pi(z)


def _lognormal(z: Any, s: Any) -> Any:
    return np.where(constant(z) > 0, _normal(np.log(z) / s) - np.log(s * z), -np.inf)


def _poisson(log: bool, k: Any, mu: Any) -> Any:
    k = constant(k)
    rest = -mu - sp.gammaln(k + 1)
    mass = sp.xlogy(k, mu) + rest if log else wrap_writable(unwrap(power_times_exp(mu, k, rest)))
    return np.where(k == np.floor(k), mass, -np.inf if log else 0.0)


def _gamma(divisor: int) -> dict[str, Any]:
    """Chi-squared is the gamma distribution with shape and variable halved."""

    def of(function: Any) -> Any:
        return lambda z, a: wrap_writable(unwrap(function(a / divisor, z / divisor)))

    log_density = of(lambda a, z: sp.xlogy(a - 1, z) - z - sp.gammaln(a))
    return {
        "pdf": lambda z, a: of(gamma_density)(z, a) / divisor,
        "logpdf": lambda z, a: log_density(z, a) - np.log(together(divisor, z)[0]),
        "far": [of(tail) for tail in LOG_GAMMA_TAILS],
        "cdf": of(sp.gammainc),
        "sf": of(sp.gammaincc),
        "ppf": lambda q, a: divisor * sp.gammaincinv(a / divisor, q),
        "isf": lambda q, a: divisor * sp.gammainccinv(a / divisor, q),
    }


_LINE, _HALF_LINE, _UNIT = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)

norm = _Univariate(
    "norm",
    _LINE,
    logpdf=_normal,
    cdf=sp.ndtr,
    sf=lambda z: sp.ndtr(-z),
    logcdf=sp.log_ndtr,
    logsf=lambda z: sp.log_ndtr(-z),
    ppf=sp.ndtri,
    isf=lambda q: -sp.ndtri(q),
)
lognorm = _Univariate(
    "lognorm",
    _HALF_LINE,
    logpdf=_lognormal,
    cdf=lambda z, s: sp.ndtr(np.log(z) / s),
    sf=lambda z, s: sp.ndtr(-np.log(z) / s),
    logcdf=lambda z, s: sp.log_ndtr(np.log(z) / s),
    logsf=lambda z, s: sp.log_ndtr(-np.log(z) / s),
    ppf=lambda q, s: np.exp(s * sp.ndtri(q)),
    isf=lambda q, s: np.exp(-s * sp.ndtri(q)),
)
t = _Univariate(
    "t",
    _LINE,
    logpdf=lambda z, df: wrap_writable(unwrap(student_log_density(df, z))),
    far=[lambda z, df: LOG_STUDENT_TAIL(df, z)] * 2,
    cdf=lambda z, df: sp.stdtr(df, z),
    sf=lambda z, df: sp.stdtr(df, -z),
    ppf=lambda q, df: sp.stdtrit(df, q),
    isf=lambda q, df: -sp.stdtrit(df, q),
)
gamma = _Univariate("gamma", _HALF_LINE, **_gamma(1))
chi2 = _Univariate("chi2", _HALF_LINE, **_gamma(2))
expon = _Univariate(
    "expon",
    _HALF_LINE,
    logpdf=lambda z: -z,
    cdf=lambda z: -np.expm1(-z),
    sf=lambda z: np.exp(-z),
    logsf=lambda z: -z,
    ppf=lambda q: -np.log1p(-q),
    isf=lambda q: -np.log(q),
)
beta = _Univariate(
    "beta",
    _UNIT,
    pdf=lambda z, a, b: wrap_writable(unwrap(beta_density(a, b, z))),
    logpdf=lambda z, a, b: sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b),
    far=[lambda z, a, b, tail=tail: tail(a, b, z) for tail in LOG_BETA_TAILS],
    cdf=lambda z, a, b: sp.betainc(a, b, z),
    sf=lambda z, a, b: sp.betaincc(a, b, z),
    ppf=lambda q, a, b: sp.betaincinv(a, b, q),
    isf=lambda q, a, b: sp.betainccinv(a, b, q),
)
uniform = _Univariate(
    "uniform",
    _UNIT,
    logpdf=lambda z: 0 * z,
    cdf=lambda z: z,
    sf=lambda z: 1 - z,
    ppf=lambda q: q,
    isf=lambda q: 1 - q,
)
poisson = _Univariate(
    "poisson",
    _HALF_LINE,
    logpmf=functools.partial(_poisson, True),
    pmf=functools.partial(_poisson, False),
    far=[
        lambda k, mu, tail=tail: tail(np.floor(constant(k)) + 1, mu)
        for tail in LOG_GAMMA_TAILS[::-1]
    ],
    cdf=lambda k, mu: sp.pdtr(constant(k, may_jump=True), mu),
    sf=lambda k, mu: sp.pdtrc(constant(k, may_jump=True), mu),
)


class _MultivariateNormal(_Distribution):
    """It reads the lower triangle of `cov`, as SciPy does. A singular one has no derivative."""

    def _factored(self, mean: Any, cov: Any) -> tuple[Any, Any]:
        mean, cov = together(mean, 1.0 if cov is None else cov)
        dimension = mean.size if mean is not None else len(cov) if cov.ndim == 2 else 1
        if cov.ndim < 2:
            cov = np.eye(dimension, dtype=cov.dtype) * cov
        if cov.shape != (dimension, dimension) or (dimension > 1 and np.ndim(mean) > 1):
            raise ValueError(f"a mean of length {dimension} does not fit a cov of {cov.shape}")
        return 0.0 if mean is None else np.ravel(mean), np.linalg.cholesky(cov)

    def _of_logpdf(
        self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False
    ) -> Any:
        x, mean, cov = together(x, mean, cov)
        mean, low = self._factored(mean, cov)
        x = np.reshape(x, (-1, 1)) if len(low) == 1 and x.ndim < 2 else np.atleast_1d(x)
        white = SOLVE_LOWER(low, (x - mean)[..., None])[..., 0]
        return np.squeeze(np.sum(_normal(white), -1) - np.sum(np.log(diagonal(low))))

    def _of_pdf(self, *args: Any, **kwargs: Any) -> Any:
        return np.exp(self._of_logpdf(*args, **kwargs))

    def _of_entropy(self, mean: Any = None, cov: Any = 1) -> Any:
        low = self._factored(mean, cov)[1]
        return np.sum(np.log(diagonal(low)) + 0.5 + _log_of_root_two_pi(low))


class _Dirichlet(_Distribution):
    def _of_logpdf(self, x: Any, alpha: Any) -> Any:
        x, alpha = together(x, alpha)
        if has_numbers(x, alpha):
            self._theirs.logpdf(constant(x), constant(alpha))  # it checks the arguments
        if len(x) < len(alpha):
            x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
        log_beta = np.sum(sp.gammaln(alpha)) - sp.gammaln(np.sum(alpha))
        return np.squeeze(np.sum(sp.xlogy(alpha - 1, x.T).T, 0) - log_beta)

    def _of_pdf(self, x: Any, alpha: Any) -> Any:
        return np.exp(self._of_logpdf(x, alpha))


multivariate_normal = _MultivariateNormal("multivariate_normal")
dirichlet = _Dirichlet("dirichlet")


@stand_in(
    theirs.distributions.rv_frozen,
    type(theirs.multivariate_normal()),
    type(theirs.dirichlet([1, 1])),
)
def _frozen_twin(frozen: Any) -> Any:
    """The twin of a distribution that SciPy has frozen, or that distribution if it has none."""
    if type(frozen).__name__ == "multivariate_normal_frozen":
        return _Frozen(multivariate_normal, (frozen.mean, frozen.cov), {}, frozen)
    if type(frozen).__name__ == "dirichlet_frozen":
        return _Frozen(dirichlet, (frozen.alpha,), {}, frozen)
    ours = globals().get(getattr(getattr(frozen, "dist", None), "name", ""))
    if isinstance(ours, _Univariate) and type(frozen.dist) is type(ours._theirs):
        return _Frozen(ours, frozen.args, frozen.kwds, frozen)
    return frozen
