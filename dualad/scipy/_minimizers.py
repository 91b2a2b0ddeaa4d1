"""Twins of SciPy's minimisers and fits. Each states its problem, and `_optima.py` does the rest."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize as theirs

from dualad._array.array import wrap_writable
from dualad._array.convert import as_inexact, holds_values
from dualad._autodiff.transforms.jacobians import grad, value_and_jacobian
from dualad._autodiff.transforms.sensitivity import floats_of
from dualad._linalg.systems import SOLVE_LOWER
from dualad.errors import no_rule
from dualad.scipy._implicit import unknown_change
from dualad.scipy._optima import Limited, attached, minimiser, result_with, vector
from dualad.scipy._solving import as_tuple, for_scipy, given, on_floats
from dualad.scipy._twins import twin, twin_class
from dualad.scipy.sparse._matrix import dense, has_traced, is_matrix, lifted

_LOSSES: dict[str, Callable[[Any], Any]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1.0, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}
_CONSTRAINTS = dict, theirs.LinearConstraint, theirs.NonlinearConstraint
#: These take a single extra argument for `args`, where the others unpack any sequence.
_WRAPPING_ARGS = theirs.minimize, theirs.leastsq

twin_class(theirs.NonlinearConstraint)(
    theirs.NonlinearConstraint
)  # so that it gets adapted functions


def _optimiser(routine: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register `ours(arguments)`, which gets the arguments that were given, by name."""
    signature = inspect.signature(routine)

    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            arguments = dict(signature.bind(*args, **kwargs).arguments)
            for name, parameter in signature.parameters.items():
                if parameter.kind is parameter.VAR_KEYWORD:
                    arguments |= arguments.pop(name, {})
            if "args" in arguments and "args" not in signature.parameters:
                raise ValueError("'args' is not a supported keyword argument.")
            extra = arguments.get("args", ())
            arguments["args"] = as_tuple(extra) if routine in _WRAPPING_ARGS else tuple(extra)
            return ours(arguments)

        call.__doc__, call.__module__ = ours.__doc__, "dualad.scipy.optimize"
        result = twin(routine, always=True)(call)
        result.__signature__ = signature  # type: ignore[attr-defined]
        return result

    return register


def _plain(x: Any, name: str) -> Any:
    """An argument for SciPy, which may be or hold bounds and constraints."""
    if isinstance(x, theirs.Bounds | theirs.LinearConstraint | theirs.NonlinearConstraint):
        x = copy.copy(x)
        vars(x).update({key: _plain(field, name) for key, field in vars(x).items()})
        return x
    if isinstance(x, dict) and "fun" in x:
        extra = x.get("args", ())
        return {key: on_floats(item, name, extra) for key, item in x.items() if key != "args"}
    if type(x) in (list, tuple) and any(isinstance(item, _CONSTRAINTS) for item in x):
        return [_plain(item, name) for item in x]
    return on_floats(x, name) if callable(x) and not hasattr(x, "matvec") else for_scipy(x, name)


def _solve(routine: Any, arguments: dict[str, Any], functions: str) -> Any:
    """Run SciPy on floats. The `functions` are the arguments that take `args` and `kwargs`."""
    name, settings = routine.__name__, {}
    for key, x in arguments.items():
        if key in functions.split():
            settings[key] = on_floats(_bound(x, arguments), name) if callable(x) else x
        elif key not in ("args", "kwargs"):
            settings[key] = x if key in ("callback", "method", "workers") else _plain(x, name)
    return routine(**settings)


def _bound(function: Any, arguments: dict[str, Any]) -> Callable[..., Any]:
    args, kwargs = arguments["args"], arguments.get("kwargs") or {}
    return lambda *point: function(*point, *args, **kwargs)


def _pairs(bounds: Any) -> tuple[Any, Any]:
    """From `Bounds`, or a pair for each variable in which None is no bound."""
    if bounds is None or isinstance(bounds, theirs.Bounds):
        return _ends(bounds)
    low, high = (
        np.concatenate([vector(none if pair[side] is None else pair[side]) for pair in bounds])
        for side, none in enumerate((-np.inf, np.inf))
    )
    return low, high


def _ends(bounds: Any) -> tuple[Any, Any]:
    """From `Bounds`, or the lower bounds and the upper."""
    if isinstance(bounds, theirs.Bounds):
        return bounds.lb, bounds.ub
    return (-np.inf, np.inf) if bounds is None else (bounds[0], bounds[1])


def _times(matrix: Any) -> Callable[[Any], Any]:
    matrix = lifted(matrix) if is_matrix(matrix) else np.atleast_2d(dense(matrix))
    return lambda x: matrix @ x


def _limited(constraint: Any) -> Limited:
    if isinstance(constraint, dict):
        high = 0.0 if constraint["type"].lower() == "eq" else np.inf
        return Limited(lambda x: constraint["fun"](x, *constraint.get("args", ())), 0.0, high)
    is_linear = isinstance(constraint, theirs.LinearConstraint)
    function = _times(constraint.A) if is_linear else constraint.fun
    return Limited(function, constraint.lb, constraint.ub)


def _linked(y: Any, x: Any) -> Any:
    """`y`, traced wherever `x` is, so that a result does not take it for a field without a rule."""
    return y + 0.0 * x[0]


@_optimiser(theirs.minimize)
def minimize(arguments: dict[str, Any]) -> Any:
    """`x`, `fun` and the gradient have the derivatives of the minimum, with its active set."""
    found = _solve(theirs.minimize, arguments, "fun jac hess hessp")
    function, constraints = _bound(arguments["fun"], arguments), arguments.get("constraints") or ()
    constraints = [constraints] if isinstance(constraints, _CONSTRAINTS) else constraints
    bounds, method = arguments.get("bounds"), arguments.get("method")
    if isinstance(method, str):  # SciPy warns that it ignores these.
        general = "cobyla", "cobyqa", "slsqp", "trust-constr"
        constraints = constraints if method.lower() in general else ()
        bounded = *general, "nelder-mead", "powell", "l-bfgs-b", "tnc"
        bounds = bounds if method.lower() in bounded else None

    def objective(x: Any) -> Any:
        y = function(x)
        return np.sum(vector(y[0] if arguments.get("jac") is True else y))

    limits = list(map(_limited, constraints))
    x = minimiser("minimize", objective, found.x, found.success, _pairs(bounds), limits)
    if x is None:
        return found
    fields, key = (
        {"fun": objective(given(as_inexact(x)).copy())},
        "grad" if "grad" in found else "jac",
    )
    if np.shape(found.get(key)) == found.x.shape:
        fields[key] = grad(objective)(x)
    return result_with(found, x=x, **{key: _linked(y, x) for key, y in fields.items()})


def _unconstrained(routine: Any, first: str) -> Any:
    """The older forms of `minimize`, which return the minimiser or a tuple."""

    def search(arguments: dict[str, Any]) -> Any:
        found = _solve(routine, arguments, f"{first} fprime fhess fhess_p")
        plain, *rest = found if isinstance(found, tuple) else [found]
        objective = _bound(arguments[first], arguments)
        if (x := minimiser(routine.__name__, objective, plain, True)) is None:
            return found
        if not rest:
            return attached(plain, x)
        # The rest are the minimum, counts, and arrays that depend on the path of the search.
        unknown = np.sum(unknown_change(x))
        rest = [y if isinstance(y, int | np.integer) else dense(y) + unknown for y in rest]
        if arguments.get("full_output"):
            rest[0] = attached(found[1], objective(given(as_inexact(x)).copy()))
        return attached(plain, x), *rest

    return _optimiser(routine)(search)


fmin, fmin_powell = (_unconstrained(x, "func") for x in (theirs.fmin, theirs.fmin_powell))
fmin_bfgs, fmin_cg = (_unconstrained(x, "f") for x in (theirs.fmin_bfgs, theirs.fmin_cg))


def cost_of(residual: Callable[[Any], Any], options: dict[str, Any]) -> Callable[[Any], Any]:
    """What `least_squares` minimises, given those of its `options`."""
    loss, scale = options.get("loss", "linear"), options.get("f_scale", 1.0)
    rho: Any = (lambda z: loss(z)[0]) if callable(loss) else _LOSSES[loss]
    return lambda x: np.sum(rho((vector(residual(x)) / scale) ** 2)) * scale**2 / 2


def _linearised(residual: Callable[[Any], Any], x: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    """The residuals, and their Jacobian with the weights that SciPy gives it for a robust loss."""
    r, slopes = value_and_jacobian(lambda z: vector(residual(z)), mode="forward")(x)
    if options.get("loss", "linear") == "linear":
        return r, slopes
    rise = grad(cost_of(lambda y: y, options))
    bend = grad(lambda y: np.sum(rise(y)))(r)
    return r, slopes * np.sqrt(np.maximum(bend, np.finfo(float).eps))[:, None]


@_optimiser(theirs.least_squares)
def least_squares(arguments: dict[str, Any]) -> Any:
    """`x`, `cost`, `fun`, `grad` and a dense `jac` have the derivatives of the minimum."""
    found = _solve(theirs.least_squares, arguments, "fun jac")
    residual = _bound(arguments["fun"], arguments)
    cost, bounds = cost_of(residual, arguments), _ends(arguments.get("bounds"))
    if (x := minimiser("least_squares", cost, found.x, found.success, bounds)) is None:
        return found
    r, slopes = _linearised(residual, x, arguments)
    misfit = cost_of(lambda y: y, arguments)
    fields = {"cost": misfit(r), "fun": r, "grad": grad(cost)(x)}
    fields |= {"jac": slopes} if isinstance(found.jac, np.ndarray) else {}
    return result_with(found, x=x, **{key: _linked(y, x) for key, y in fields.items()})


def _covariance(plain: Any, slopes: Any, variance: Any, x: Any) -> Any:
    if plain is None or not np.all(np.isfinite(plain)):
        return plain
    if np.linalg.matrix_rank(floats_of(slopes, "a fit") * np.sqrt(np.diag(plain) + 1e-300)) < len(
        x
    ):
        return plain + np.sum(unknown_change(x)) if np.any(plain) else plain
    root = np.linalg.inv(np.linalg.qr(slopes, "r"))
    return attached(plain, root @ root.T * variance)


@_optimiser(theirs.leastsq)
def leastsq(arguments: dict[str, Any]) -> Any:
    plain, *rest = found = _solve(theirs.leastsq, arguments, "func Dfun")
    residual = _bound(arguments["func"], arguments)
    x = minimiser("leastsq", cost_of(residual, {}), plain, rest[-1] in (1, 2, 3, 4))
    if x is None:
        return found
    if arguments.get("full_output"):
        r, slopes = _linearised(residual, x, {})
        rest[:2] = _covariance(rest[0], slopes, 1.0, x), result_with(rest[1], fvec=_linked(r, x))
    return attached(plain, x), *rest


def _whitening(sigma: Any, kept: Any) -> Callable[[Any], Any]:
    if sigma is None:
        return lambda r: r
    sigma = dense(sigma)
    if sigma.ndim < 2 or sigma.size == 1:
        return lambda r: r / (np.ravel(sigma) if sigma.size == 1 else sigma[kept])
    low = np.linalg.cholesky(sigma[kept][:, kept])
    return lambda r: SOLVE_LOWER(low, r[:, None])[:, 0]


@_optimiser(theirs.curve_fit)
def curve_fit(arguments: dict[str, Any]) -> Any:
    """The parameters and their covariance have derivatives, in the data and in all else."""
    name, model, xdata = "curve_fit", arguments["f"], arguments["xdata"]
    settings = {key: for_scipy(x, name) for key, x in arguments.items() if key != "args"}

    def on_data(function: Any) -> Any:
        def call(data: Any, *parameters: Any) -> Any:
            return on_floats(lambda *p: function(data, *p), name)(*parameters)

        return call

    settings |= {
        key: on_data(x) for key, x in settings.items() if key in ("f", "jac") and callable(x)
    }
    settings |= {"bounds": _plain(arguments["bounds"], name)} if "bounds" in settings else {}
    if settings.get("p0") is None:  # SciPy then counts the model's parameters.
        settings["f"].__signature__ = inspect.signature(model)
    plain, covariance, *rest = found = theirs.curve_fit(**settings)
    if isinstance(xdata, list | tuple | np.ndarray) or holds_values(xdata):
        xdata = given(as_inexact(xdata))
    ydata, kept = wrap_writable(as_inexact(arguments["ydata"])), slice(None)
    if arguments.get("nan_policy") == "omit":
        is_missing = np.isnan(floats_of(xdata, name)).reshape(-1, len(ydata)).any(0)
        (kept,) = np.nonzero(~is_missing & ~np.isnan(floats_of(ydata, name)))  # type: ignore[assignment]
        xdata, ydata = xdata[..., kept], ydata[kept]
    whiten = _whitening(arguments.get("sigma"), kept)

    def residual(p: Any) -> Any:
        return whiten(vector(wrap_writable(as_inexact(model(xdata, *p))) - ydata))

    cost = cost_of(residual, arguments)
    if (x := minimiser(name, cost, plain, True, _ends(arguments.get("bounds")))) is None:
        return found
    r, slopes = _linearised(residual, x, arguments)
    variance = 2 * cost_of(lambda y: y, arguments)(r) / max(len(r) - len(x), 1)
    covariance = _covariance(
        covariance, slopes, 1.0 if arguments.get("absolute_sigma") else variance, x
    )
    if rest:
        rest[0] = result_with(rest[0], fvec=_linked(r, x))
    return attached(plain, x), covariance, *rest


@_optimiser(theirs.nnls)
def nnls(arguments: dict[str, Any]) -> Any:
    plain, norm = found = _solve(theirs.nnls, arguments, "")
    if not has_traced(arguments):
        return found
    times, b = _times(arguments["A"]), vector(arguments["b"])
    x = minimiser("nnls", cost_of(lambda z: times(z) - b, {}), plain, True, (0.0, np.inf))
    return attached(plain, x), attached(norm, np.linalg.norm(times(x) - b))


@_optimiser(theirs.lsq_linear)
def lsq_linear(arguments: dict[str, Any]) -> Any:
    found, a = _solve(theirs.lsq_linear, arguments, ""), arguments["A"]
    times, b = a.matvec if hasattr(a, "matvec") else _times(a), vector(arguments["b"])
    cost, bounds = cost_of(lambda z: times(z) - b, {}), _ends(arguments.get("bounds"))
    if (x := minimiser("lsq_linear", cost, found.x, found.success, bounds)) is None:
        return found
    return result_with(found, x=_linked(x, vector(cost(x))), cost=cost(x), fun=times(x) - b)


@_optimiser(theirs.linprog)
def linprog(arguments: dict[str, Any]) -> Any:
    """`x`, `fun` and `slack` have derivatives, if the minimum is a single vertex."""
    found = _solve(theirs.linprog, arguments, "")
    if not has_traced(arguments) or found.x is None:
        return found
    if np.any(arguments.get("integrality", 0)):
        raise no_rule("linprog with integrality")
    c, bounds, limits = vector(arguments["c"]), arguments.get("bounds"), {}
    bounds = (0, None) if bounds is None else bounds
    is_one_pair = len(bounds) == 2 and all(x is None or not np.ndim(x) for x in bounds)
    for kind in ("ub", "eq"):
        if (a := arguments.get(f"A_{kind}")) is not None:
            b = vector(arguments[f"b_{kind}"])
            limits[kind] = Limited(_times(a), b if kind == "eq" else -np.inf, b)
    ends = _pairs([bounds] if is_one_pair else bounds)
    x = minimiser("linprog", lambda z: c @ z, found.x, found.success, ends, list(limits.values()))
    fields = {"x": x, "fun": c @ x}
    fields |= {"slack": limits["ub"].high - limits["ub"].function(x)} if "ub" in limits else {}
    return result_with(
        found, **{key: wrap_writable(y + 0.0 * fields["fun"]) for key, y in fields.items()}
    )
