"""The estimates from data for which following SciPy's code would fail, or give a wrong slope."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats as theirs

from dualad._adapt.mirrors import resolved_in
from dualad._adapt.twins import original
from dualad._linalg.systems import SOLVE_LOWER
from dualad._numpy.composing import constant
from dualad.errors import no_rule
from dualad.scipy._arguments import arrays
from dualad.scipy._classes import twin_routine
from dualad.scipy._distributions.formulas import log_normal
from dualad.scipy._twins import TWINS, any_values
from dualad.scipy.special import logsumexp


# SciPy's own formulas for these three are cut short where the power is 0 or 2.
@twin_routine(theirs.yeojohnson)
def yeojohnson(x: Any, lmbda: Any = None) -> Any:
    if lmbda is None:
        raise no_rule("scipy.stats.yeojohnson without a given lmbda")
    x, power = arrays(x, lmbda)
    sign = np.where(constant(x) < 0, -1.0, 1.0)
    return sign * sp.boxcox1p(sign * x, 1 + sign * (power - 1))


def _profile(y: Any, log_slopes: Any, axis: Any, keepdims: bool) -> Any:
    """The greatest normal log-likelihood of the transformed data `y`, up to a constant."""
    spread = np.var(y, axis, keepdims=keepdims)
    return np.sum(log_slopes, axis, keepdims=keepdims) - y.size / spread.size / 2 * np.log(spread)


@twin_routine(theirs.yeojohnson_llf)
def yeojohnson_llf(lmb: Any, data: Any, *, axis: Any = 0, keepdims: bool = False) -> Any:
    power, x = arrays(lmb, data)
    sign = np.where(constant(x) < 0, -1.0, 1.0)
    return _profile(yeojohnson(x, power), (power - 1) * sign * np.log1p(sign * x), axis, keepdims)


@twin_routine(theirs.boxcox_llf)
def boxcox_llf(lmb: Any, data: Any, *, axis: Any = 0, keepdims: bool = False) -> Any:
    power, x = arrays(lmb, data)
    # Relative to their geometric mean the data neither overflow nor cancel.
    middle = np.mean(np.log(x), axis, keepdims=True)
    return _profile(sp.boxcox(x / np.exp(middle), power), -np.log(x), axis, keepdims)


def _log_density(kde: Any, points: Any) -> Any:
    data, weights, covariance, x = arrays(
        resolved_in(kde.dataset), kde.weights, kde.covariance, points
    )
    x = np.atleast_2d(x)
    x = x.T if x.shape == (1, kde.d) else x
    if len(x) != kde.d:
        raise ValueError(f"points have dimension {len(x)}, dataset has dimension {kde.d}")
    low = np.linalg.cholesky(covariance)
    x, data = (arrays(SOLVE_LOWER(low, v))[0] for v in (x, data))
    logs = np.sum(log_normal(x[:, :, None] - data[:, None, :]), 0)
    return logsumexp(logs, -1, weights) - np.sum(np.log(np.diag(low)))


def _of_kde(method: Any, convert: Any) -> None:
    def either(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        kde = original(self)
        if not any_values(args, kwargs, resolved_in(kde.dataset), kde.weights, kde.covariance):
            return method(kde, *args, **kwargs)
        return convert(_log_density(kde, *args, *kwargs.values()))

    TWINS[id(method)] = either


_of_kde(theirs.gaussian_kde.evaluate, np.exp)
_of_kde(theirs.gaussian_kde.logpdf, np.positive)
