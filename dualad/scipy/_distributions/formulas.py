"""Our own formulas for standard distributions, under the names of SciPy's hooks.

A distribution is here if SciPy's formula is compiled, or takes a short cut at a special value of a
shape and so loses the derivative there. The commonest are here for intervals and far tails too.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sp

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._core.values import unwrap
from dualad._numpy.composing import constant, numbers_of, together
from dualad._rules.chain import Maths
from dualad._special.elementary import log1p_over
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
from dualad.scipy._distributions.quadrature import flattened, integrals, mass


def _handle(x: Any) -> Any:
    return wrap_writable(unwrap(x))


def log_of_root_two_pi(like: Any) -> Any:
    return np.log(2 * Maths(as_array(like)).pi) / 2


def log_normal(z: Any) -> Any:
    return -(z**2) / 2 - log_of_root_two_pi(z)


def _lognormal(z: Any, s: Any) -> Any:
    return np.where(constant(z) > 0, log_normal(np.log(z) / s) - np.log(s * z), -np.inf)


def _poisson(log: bool, k: Any, mu: Any) -> Any:
    rest = -mu - sp.gammaln(k + 1)
    return sp.xlogy(k, mu) + rest if log else _handle(power_times_exp(mu, k, rest))


def _gamma(divisor: int) -> dict[str, Any]:
    """Chi-squared is the gamma distribution with shape and variable halved."""

    def of(function: Any) -> Any:
        return lambda z, a: _handle(function(a / divisor, z / divisor))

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


def _kappa(parts: Callable[..., tuple[Any, Any]]) -> dict[str, Any]:
    """Hosking's four-parameter family, whose shapes h and k `parts` gives. It is smooth at 0."""

    def logarithms(z: Any, *shapes: Any) -> tuple[Any, Any]:
        """Of the density, and of the distribution function."""
        h, k = parts(*shapes)
        g = -z * _handle(log1p_over(-k * z))
        log_cdf = -np.exp(g) * (1 if h is None else _handle(log1p_over(-h * np.exp(g))))
        return (1 - k) * g + (1 if h is None else 1 - h) * log_cdf, log_cdf

    def quantile(log_q: Any, *shapes: Any) -> Any:
        h, k = parts(*shapes)
        return -sp.boxcox(-log_q * (1 if h is None else sp.exprel(h * log_q)), k)

    return {
        "logpdf": lambda *args: logarithms(*args)[0],
        "logcdf": lambda *args: logarithms(*args)[1],
        "cdf": lambda *args: np.exp(logarithms(*args)[1]),
        "sf": lambda *args: -np.expm1(logarithms(*args)[1]),
        "ppf": lambda q, *shapes: quantile(np.log(q), *shapes),
        "isf": lambda q, *shapes: quantile(np.log1p(-q), *shapes),
    }


def _kappa_support(h: Any, k: Any) -> tuple[Any, Any]:
    low = np.where(constant(h) > 0, -sp.boxcox(1 / h, k), np.where(constant(k) < 0, 1 / k, -np.inf))
    return low, np.where(constant(k) > 0, 1 / k, np.inf)


def _pareto_tail(z: Any, c: Any) -> Any:
    return -z * _handle(log1p_over(c * z))


def _normal_mass(a: Any, b: Any) -> Any:
    """The logarithm of the normal probability between `a` and `b`, taken in the lower tail."""
    is_high = constant(a) > -constant(b)
    low, high = sp.log_ndtr(np.where(is_high, -b, a)), sp.log_ndtr(np.where(is_high, -a, b))
    return high + np.log(-np.expm1(low - high))


def _truncated_quantile(below: Any, above: Any, a: Any, b: Any) -> Any:
    """From the shares of the probability on either side."""
    is_high = sp.ndtr(constant(a)) * constant(above) + sp.ndtr(constant(b)) * constant(below) > 0.5
    share, end = np.where(is_high, above, below), np.where(is_high, -b, a)
    found = sp.ndtri_exp(np.logaddexp(sp.log_ndtr(end), np.log(share) + _normal_mass(a, b)))
    return np.where(is_high, -found, found)


def _truncated_moment(n: int, a: Any, b: Any) -> Any:
    def at(end: Any) -> Any:
        is_finite = np.isfinite(constant(end))
        end = np.where(is_finite, end, 0.0)
        return np.where(is_finite, end ** (n - 1) * np.exp(log_normal(end) - _normal_mass(a, b)), 0)

    return at(a) - at(b) + ((n - 1) * _truncated_moment(n - 2, a, b) if n > 1 else 0) if n else 1


def _log_bessel_k(v: Any, x: Any) -> Any:
    return np.log(sp.kve(v, x)) - x


def _hyperbolic(z: Any, p: Any, a: Any, b: Any) -> Any:
    root, radius = np.sqrt((a - b) * (a + b)), np.hypot(1, z)
    scale = (
        p * np.log(root) - (p - 0.5) * np.log(a) - log_of_root_two_pi(z) - _log_bessel_k(p, root)
    )
    return scale + (p - 0.5) * np.log(radius) + _log_bessel_k(p - 0.5, a * radius) + b * z


def _skellam(k: Any, a: Any, b: Any) -> Any:
    mean = 2 * np.sqrt(a * b)
    return mean - a - b + k / 2 * np.log(a / b) + np.log(sp.ive(abs(k), mean))


def _noncentral_f(z: Any, m: Any, n: Any, nc: Any) -> Any:
    share = m * z / (m * z + n)
    central = sp.xlogy(m / 2, share) + sp.xlog1py(n / 2, -share) - sp.betaln(m / 2, n / 2)
    return central - np.log(z) - nc / 2 + np.log(sp.hyp1f1((m + n) / 2, m / 2, nc * share / 2))


def _noncentral_t(kernel: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """The mean of `kernel(z s - nc, s)`, where s is the root of a chi-squared variable over df."""

    def term(s: Any, z: Any, df: Any, nc: Any) -> Any:
        return kernel(z * s - nc, s) * df * s * _handle(gamma_density(df / 2, df * s * s / 2))

    def mean(*args: Any) -> Any:
        shape, flat = flattened(args)
        one, width = np.ones(len(flat[0])), 1 / np.sqrt(numbers_of(flat[1]))
        halves = [
            integrals(term, mass, *ends, width, flat)
            for ends in [(0 * one, one), (one, np.inf * one)]
        ]
        if any(half is None for half in halves):
            raise no_rule("scipy.stats.nct", "Its integral does not converge at these parameters.")
        return np.reshape(sum(halves), shape)

    return mean


def _noncentral_t_moment(n: int, df: Any, nc: Any) -> Any:
    normal = sum(
        math.comb(n, k) * math.prod(range(1, k, 2)) * nc ** (n - k) for k in range(0, n + 1, 2)
    )
    return np.where(
        constant(df) > n, normal * (df / 2) ** (n / 2) * sp.poch(df / 2, -n / 2), np.nan
    )


def _von_mises(z: Any, kappa: Any) -> Any:
    """The distribution function by its Fourier series."""
    j = np.arange(1, 30 + 10 * math.sqrt(np.max(numbers_of(kappa))))
    terms = sp.ive(j, np.expand_dims(kappa, -1)) * np.sin(j * np.expand_dims(z, -1)) / j
    return 0.5 + (z / 2 + np.sum(terms, -1) / sp.i0e(kappa)) / np.pi


def _normalised(weight: Callable[..., Any], ends: Callable[..., Any]) -> Callable[..., Any]:
    """The logarithm of a mass, from that of its `weight` and the `ends` of a finite support."""

    def log_mass(k: Any, *shapes: Any) -> Any:
        columns = [np.expand_dims(x, -1) for x in shapes]
        low, high = ends(*map(numbers_of, columns))
        every = low + np.arange(np.max(high - low) + 1)
        logs = np.where(every <= high, weight(np.minimum(every, high), *columns), -np.inf)
        top = np.max(constant(logs), -1, keepdims=True)
        return weight(k, *shapes) - top[..., 0] - np.log(np.sum(np.exp(logs - top), -1))

    return log_mass


def _fisher_weight(k: Any, total: Any, marked: Any, drawn: Any, odds: Any) -> Any:
    counts = k, marked - k, drawn - k, total - marked - drawn + k
    return k * np.log(odds) - sum(sp.gammaln(count + 1) for count in counts)


def _binomial_stats(n: Any, p: Any) -> tuple[Any, ...]:
    variance = n * p * (1 - p)
    return n * p, variance, (1 - 2 * p) / np.sqrt(variance), 1 / variance - 6 / n


def _negative_binomial_stats(n: Any, p: Any) -> tuple[Any, ...]:
    failures = n * (1 - p)
    return failures / p, failures / p**2, (2 - p) / np.sqrt(failures), 6 / n + p * p / failures


def _cauchy_quantile(q: Any) -> Any:
    nearer = np.where(constant(q) < 0.5, q, q - 1)
    is_central = abs(constant(q) - 0.5) < 0.25
    return np.where(is_central, np.tan(np.pi * (q - 0.5)), -1 / np.tan(np.pi * nearer))


#: By SciPy's name. "far" has the logarithms of the lower and the upper tail, up to a constant, for
#: where those are tiny. A discrete distribution's point is whole, and "pdf" is its mass.
FORMULAS: dict[str, dict[str, Any]] = {
    "norm": {
        "logpdf": log_normal,
        "cdf": sp.ndtr,
        "sf": lambda z: sp.ndtr(-z),
        "logcdf": sp.log_ndtr,
        "logsf": lambda z: sp.log_ndtr(-z),
        "ppf": sp.ndtri,
        "isf": lambda q: -sp.ndtri(q),
    },
    "lognorm": {
        "logpdf": _lognormal,
        "cdf": lambda z, s: sp.ndtr(np.log(z) / s),
        "sf": lambda z, s: sp.ndtr(-np.log(z) / s),
        "logcdf": lambda z, s: sp.log_ndtr(np.log(z) / s),
        "logsf": lambda z, s: sp.log_ndtr(-np.log(z) / s),
        "ppf": lambda q, s: np.exp(s * sp.ndtri(q)),
        "isf": lambda q, s: np.exp(-s * sp.ndtri(q)),
    },
    "t": {
        "logpdf": lambda z, df: _handle(student_log_density(df, z)),
        "far": [lambda z, df: LOG_STUDENT_TAIL(df, z)] * 2,
        "cdf": lambda z, df: sp.stdtr(df, z),
        "sf": lambda z, df: sp.stdtr(df, -z),
        "ppf": lambda q, df: sp.stdtrit(df, q),
        "isf": lambda q, df: -sp.stdtrit(df, q),
    },
    "gamma": _gamma(1),
    "chi2": _gamma(2),
    "expon": {
        "logpdf": lambda z: -z,
        "cdf": lambda z: -np.expm1(-z),
        "sf": lambda z: np.exp(-z),
        "logsf": lambda z: -z,
        "ppf": lambda q: -np.log1p(-q),
        "isf": lambda q: -np.log(q),
    },
    "beta": {
        "pdf": lambda z, a, b: _handle(beta_density(a, b, z)),
        "logpdf": lambda z, a, b: sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b),
        "far": [lambda z, a, b, tail=tail: tail(a, b, z) for tail in LOG_BETA_TAILS],
        "cdf": lambda z, a, b: sp.betainc(a, b, z),
        "sf": lambda z, a, b: sp.betaincc(a, b, z),
        "ppf": lambda q, a, b: sp.betaincinv(a, b, q),
        "isf": lambda q, a, b: sp.betainccinv(a, b, q),
    },
    "uniform": {
        "logpdf": lambda z: 0 * z,
        "cdf": lambda z: z,
        "sf": lambda z: 1 - z,
        "ppf": lambda q: q,
        "isf": lambda q: 1 - q,
    },
    "poisson": {
        "logpdf": functools.partial(_poisson, True),
        "pdf": functools.partial(_poisson, False),
        "far": [lambda k, mu, tail=tail: tail(k + 1, mu) for tail in LOG_GAMMA_TAILS[::-1]],
        "cdf": sp.pdtr,
        "sf": sp.pdtrc,
    },
    "binom": {
        "pdf": lambda k, n, p: _handle(beta_density(k + 1, n - k + 1, p)) / (n + 1),
        "logpdf": lambda k, n, p: (
            sp.xlogy(k, p) + sp.xlog1py(n - k, -p) - sp.betaln(k + 1, n - k + 1) - np.log1p(n)
        ),
        "cdf": lambda k, n, p: sp.betaincc(k + 1, n - k, p),
        "sf": lambda k, n, p: sp.betainc(k + 1, n - k, p),
        "stats": _binomial_stats,
    },
    "nbinom": {
        "pdf": lambda k, n, p: _handle(beta_density(n + 1, k + 1, p)) * n / (n + k) / (n + k + 1),
        "logpdf": lambda k, n, p: (
            n * np.log(p) + sp.xlog1py(k, -p) - sp.betaln(n, k + 1) - np.log(n + k)
        ),
        "cdf": lambda k, n, p: sp.betainc(n, k + 1, p),
        "sf": lambda k, n, p: sp.betaincc(n, k + 1, p),
        "stats": _negative_binomial_stats,
    },
    "skellam": {"logpdf": _skellam},
    "zipfian": {"logpdf": _normalised(lambda k, a, n: -a * np.log(k), lambda a, n: (1, n))},
    "nchypergeom_fisher": {
        "logpdf": _normalised(
            _fisher_weight, lambda M, n, N, _: (np.maximum(0, N + n - M), np.minimum(n, N))
        ),
    },
    "vonmises": {"cdf": _von_mises},
    "nct": {
        "pdf": _noncentral_t(lambda u, s: s * np.exp(log_normal(u))),
        "cdf": _noncentral_t(lambda u, s: sp.ndtr(u)),
        "sf": _noncentral_t(lambda u, s: sp.ndtr(-u)),
        "munp": _noncentral_t_moment,
    },
    "cauchy": {"ppf": _cauchy_quantile, "isf": lambda q: -_cauchy_quantile(q)},
    "genextreme": _kappa(lambda c: (None, c)),
    "kappa4": {**_kappa(lambda h, k: (h, k)), "support": _kappa_support},
    "genpareto": {
        "logpdf": lambda z, c: (1 + c) * _pareto_tail(z, c),
        "logsf": _pareto_tail,
        "sf": lambda z, c: np.exp(_pareto_tail(z, c)),
        "cdf": lambda z, c: -np.expm1(_pareto_tail(z, c)),
    },
    "skewnorm": {"logpdf": lambda z, a: log_normal(z) + sp.log_ndtr(a * z) + np.log(2)},
    "truncnorm": {
        "logpdf": lambda z, a, b: log_normal(z) - _normal_mass(a, b),
        "logcdf": lambda z, a, b: _normal_mass(a, z) - _normal_mass(a, b),
        "logsf": lambda z, a, b: _normal_mass(z, b) - _normal_mass(a, b),
        "cdf": lambda z, a, b: np.exp(_normal_mass(a, z) - _normal_mass(a, b)),
        "sf": lambda z, a, b: np.exp(_normal_mass(z, b) - _normal_mass(a, b)),
        "ppf": lambda q, a, b: _truncated_quantile(q, 1 - q, a, b),
        "isf": lambda q, a, b: _truncated_quantile(1 - q, q, a, b),
        "stats": lambda a, b: (None,) * 4,
        "munp": _truncated_moment,
        "entropy": lambda a, b: (
            _normal_mass(a, b) + log_of_root_two_pi(a) + _truncated_moment(2, a, b) / 2
        ),
    },
    "geninvgauss": {
        "logpdf": lambda z, p, b: (
            sp.xlogy(p - 1, z) - b * (z + 1 / z) / 2 - _log_bessel_k(p, b) - np.log(2)
        ),
    },
    "genhyperbolic": {"logpdf": _hyperbolic},
    "ncf": {"logpdf": _noncentral_f},
}

#: SciPy's hooks of these names give a constant, or lose their digits, where the one shape is
#: within this distance of 0. They are not followed there.
SHORT_CUTS: dict[str, tuple[float, list[str]]] = {
    "genextreme": (0.02, ["stats", "munp"]),
    "genpareto": (0.02, ["munp"]),
    "pearson3": (1e-3, "pdf logpdf cdf sf ppf".split()),
}
