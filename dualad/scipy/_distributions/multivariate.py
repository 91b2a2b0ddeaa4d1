"""The distributions of several variables for which SciPy's own code cannot be followed."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats as theirs

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._array.registry import untraced
from dualad._linalg.elimination import diagonal
from dualad._linalg.systems import SOLVE_LOWER
from dualad._numpy.composing import constant, has_numbers, together
from dualad.errors import no_rule
from dualad.scipy._distributions.formulas import log_normal, log_of_root_two_pi
from dualad.scipy._twins import TWINS, any_values, stand_in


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
        return np.squeeze(np.sum(log_normal(white), -1) - np.sum(np.log(diagonal(low))))

    def _of_pdf(self, *args: Any, **kwargs: Any) -> Any:
        return np.exp(self._of_logpdf(*args, **kwargs))

    def _of_entropy(self, mean: Any = None, cov: Any = 1) -> Any:
        low = self._factored(mean, cov)[1]
        return np.sum(np.log(diagonal(low)) + 0.5 + log_of_root_two_pi(low))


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


@stand_in(type(theirs.multivariate_normal()))
def _frozen_normal(frozen: Any) -> Any:
    return _Frozen(multivariate_normal, (frozen.mean, frozen.cov), {}, frozen)


@stand_in(type(theirs.dirichlet([1, 1])))
def _frozen_dirichlet(frozen: Any) -> Any:
    return _Frozen(dirichlet, (frozen.alpha,), {}, frozen)
