"""Twins of `scipy.stats`: its distributions, and the statistics that describe data."""

from __future__ import annotations

import functools
import types
from typing import Any

import scipy.stats as theirs

from dualad.scipy._distributions.estimates import boxcox_llf, yeojohnson, yeojohnson_llf
from dualad.scipy._distributions.multivariate import (
    dirichlet,
    matrix_normal,
    multinomial,
    multivariate_normal,
    multivariate_t,
)
from dualad.scipy._distributions.univariate import DISTRIBUTIONS
from dualad.scipy._following import followed_routines
from dualad.scipy._twins import TWINS, followed, otherwise_from

#: `adapt` follows SciPy's own code for these.
_STATISTICS = """bartlett binned_statistic boxcox chisquare circmean circstd circvar describe
    differential_entropy energy_distance entropy expectile f_oneway gmean gstd gzscore hmean iqr
    jarque_bera kstat kstatvar kurtosis levene linregress lmoment median_abs_deviation moment
    normaltest pearsonr pmean quantile scoreatpercentile sem sigmaclip skew theilslopes tmax tmean
    tmin trim_mean trimboth tsem tstd ttest_1samp ttest_ind ttest_rel tvar variation
    wasserstein_distance zmap zscore""".split()
_OTHERS = {name: getattr(theirs, name) for name in "vonmises_fisher wishart".split()}

__all__ = [
    "boxcox_llf",
    "dirichlet",
    "gaussian_kde",
    "matrix_normal",
    "multinomial",
    "multivariate_normal",
    "multivariate_t",
    "yeojohnson",
    "yeojohnson_llf",
]
__all__ += [*DISTRIBUTIONS, *_OTHERS, *_STATISTICS]
__getattr__, __dir__ = otherwise_from(theirs, __all__)


class _Adapted:
    """One of SciPy's objects, whose methods run as they do under `adapt`."""

    def __init__(self, wrapped: Any, name: str | None = None) -> None:
        vars(self).update(_wrapped=wrapped, _name=name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _adapted(getattr(self._wrapped, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._wrapped, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _adapted(self._wrapped.__call__)(*args, **kwargs)

    def __dir__(self) -> list[str]:
        return dir(self._wrapped)

    def __reduce__(self) -> Any:
        return self._name or (_Adapted, (self._wrapped,))


class _Frozen:
    """The pickles of the first release name this class for a frozen distribution."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        made = state["_distribution"](*state["_args"], **state["_kwargs"])
        vars(self).update(vars(made))
        self.__class__ = type(made)


def _adapted(member: Any) -> Any:
    if not isinstance(member, types.MethodType):
        return member
    twin = TWINS.get(id(member.__func__))
    method = followed(member) if twin is None else functools.partial(twin, member.__self__)
    if member.__name__ in ("__call__", "freeze"):
        return lambda *args, **kwargs: _frozen(method(*args, **kwargs))
    return method


def _frozen(made: Any) -> Any:
    return _Adapted(made) if type(made).__module__.startswith("scipy.stats") else made


def gaussian_kde(dataset: Any, bw_method: Any = None, weights: Any = None) -> Any:
    """SciPy's `gaussian_kde`, differentiable in the data, the bandwidth and the points."""
    return _Adapted(followed(theirs.gaussian_kde)(dataset, bw_method, weights))


globals().update({name: _Adapted(x, name) for name, x in (DISTRIBUTIONS | _OTHERS).items()})
globals().update(followed_routines(theirs, _STATISTICS, __name__))
