"""The distributions of several variables for which SciPy's own code cannot be followed."""

from __future__ import annotations

import functools
import types
from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats as theirs

from dualad._adapt.adapt import adapt
from dualad._adapt.reach import reached
from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._core.values import Value, unwrap
from dualad._linalg.elimination import diagonal
from dualad._linalg.systems import SOLVE_LOWER
from dualad._numpy.composing import constant, has_numbers, together
from dualad.scipy._arguments import nan_unless
from dualad.scipy._distributions.formulas import log_normal, log_of_root_two_pi
from dualad.scipy._twins import TWINS, any_values, followed, stand_in


def _is_traced(*objects: Any) -> bool:
    return any(isinstance(unwrap(x), Value) for x in reached(objects))


def _as_matrix(x: Any) -> Any:
    """The matrix of one of SciPy's `Covariance` objects. Anything else stays."""
    return adapt(lambda: x.covariance)() if isinstance(x, theirs.Covariance) else x


class _Distribution:
    """It has the methods that start with `_of_`; SciPy's own, followed, do the rest."""

    def __init__(self, name: str) -> None:
        self._name, self._theirs = name, getattr(theirs, name)
        self.__module__ = "dualad.scipy.stats"  # Pickles find it there.
        TWINS[id(self._theirs)] = self

    def _ours(self, method: str) -> Any:
        return getattr(type(self), f"_of_{method}", None) and getattr(self, f"_of_{method}")

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if (ours := self._ours(method)) is not None and _is_traced(args, kwargs):
            kwargs = {key: _as_matrix(x) for key, x in kwargs.items()}
            with np.errstate(all="ignore"):
                return wrap_writable(as_array(ours(*map(_as_matrix, args), **kwargs)))
        return followed(getattr(self._theirs, method))(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_of_", "_theirs")):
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
        if name.startswith(("__", "_distribution")):
            raise AttributeError(name)
        distribution, args, kwargs = self._distribution, self._args, self._kwargs
        if distribution._ours(name) is not None:
            own = {key: value for key, value in kwargs.items() if key != "seed"}
            return lambda *x, **point: distribution._call(name, *x, *point.values(), *args, **own)
        if self._theirs is None:
            self._theirs = followed(distribution._theirs.__call__)(*args, **kwargs)
        found = getattr(self._theirs, name)
        return followed(found) if isinstance(found, types.MethodType) else found

    def __reduce__(self) -> Any:
        return functools.partial(self._distribution, *self._args, **self._kwargs), ()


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
        white, low = self._whitened(x, mean, cov)
        return np.squeeze(np.sum(log_normal(white), -1) - np.sum(np.log(diagonal(low))))

    def _whitened(self, x: Any, mean: Any, cov: Any) -> tuple[Any, Any]:
        x, mean, cov = together(x, mean, cov)
        mean, low = self._factored(mean, cov)
        x = np.reshape(x, (-1, 1)) if len(low) == 1 and x.ndim < 2 else np.atleast_1d(x)
        return SOLVE_LOWER(low, (x - mean)[..., None])[..., 0], low

    def _of_pdf(self, *args: Any, **kwargs: Any) -> Any:
        return np.exp(self._of_logpdf(*args, **kwargs))

    def _of_entropy(self, mean: Any = None, cov: Any = 1) -> Any:
        low = self._factored(mean, cov)[1]
        return np.sum(np.log(diagonal(low)) + 0.5 + log_of_root_two_pi(low))


class _MultivariateT(_MultivariateNormal):
    _of_entropy = None  # type: ignore[assignment]

    def _of_logpdf(  # type: ignore[override]
        self, x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False
    ) -> Any:
        if not any_values(df) and df == np.inf:
            return super()._of_logpdf(x, loc, shape)
        white, low = self._whitened(x, loc, shape)
        half = len(low) / 2
        scale = sp.gammaln(half) - sp.betaln(df / 2, half) - half * np.log(np.pi * df)
        logs = scale - (df / 2 + half) * np.log1p(np.sum(white * white, -1) / df)
        return np.squeeze(logs - np.sum(np.log(diagonal(low))))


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


class _MatrixNormal(_Distribution):
    def _of_logpdf(self, X: Any, mean: Any = None, rowcov: Any = 1, colcov: Any = 1) -> Any:
        x, mean, *covariances = together(X, mean, rowcov, colcov)
        white, volume = x if mean is None else x - mean, 0
        for cov in covariances:
            rows, columns = white.shape[-2:]
            low = np.linalg.cholesky(cov if cov.ndim == 2 else np.eye(rows) * cov)
            white = np.swapaxes(wrap_writable(SOLVE_LOWER(low, white)), -1, -2)
            volume = volume + columns * np.sum(np.log(diagonal(low)))
        return np.squeeze(np.sum(log_normal(white), (-1, -2)) - volume)

    def _of_pdf(self, *args: Any, **kwargs: Any) -> Any:
        return np.exp(self._of_logpdf(*args, **kwargs))


class _Multinomial(_Distribution):
    """As in SciPy, the last probability is what the others leave."""

    def _of_logpmf(self, x: Any, n: Any, p: Any) -> Any:
        x, n, p = together(x, n, p)
        last = 1 - np.sum(p[..., :-1], -1, keepdims=True)
        if has_numbers(p):  # Within rounding, the given one has more digits.
            gap = constant(p[..., -1:]) - constant(last)
            last = np.where(abs(gap) < 1e-14, constant(p[..., -1:]) + (last - constant(last)), last)
        p = np.concatenate([p[..., :-1], last], -1)
        x, n = constant(x), constant(n)
        logs = sp.gammaln(n + 1) + np.sum(sp.xlogy(x, p) - sp.gammaln(x + 1), -1)
        is_possible = np.all((x >= 0) & (x == np.floor(x)), -1) & (np.sum(x, -1) == n)
        is_valid = np.all(constant(p) > -1e-15, -1) & (n >= 0)
        return nan_unless(is_valid, np.where(is_possible, logs, -np.inf))

    def _of_pmf(self, x: Any, n: Any, p: Any) -> Any:
        return np.exp(self._of_logpmf(x, n, p))


def _with_frozen(ours: _Distribution, *fields: str, example: tuple[Any, ...] = ()) -> _Distribution:
    """`ours`, which also stands in for SciPy's frozen objects. Their parameters are `fields`."""

    @stand_in(type(ours._theirs(*example)))
    def convert(frozen: Any) -> Any:
        if _is_traced(frozen) or not all(hasattr(frozen, field) for field in fields):
            return frozen  # `adapt` has made it, or is making it, for a method that we lack.
        return _Frozen(ours, tuple(getattr(frozen, field) for field in fields), {}, frozen)

    return ours


multivariate_normal = _with_frozen(_MultivariateNormal("multivariate_normal"), "mean", "cov")
multivariate_t = _with_frozen(_MultivariateT("multivariate_t"), "loc", "shape", "df")
matrix_normal = _with_frozen(_MatrixNormal("matrix_normal"), "mean", "rowcov", "colcov")
dirichlet = _with_frozen(_Dirichlet("dirichlet"), "alpha", example=([1, 1],))
multinomial = _with_frozen(_Multinomial("multinomial"), "n", "p", example=(1, [0.5, 0.5]))
