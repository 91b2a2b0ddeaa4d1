"""Reading SciPy's forms of constraints into one function and the bounds on its results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dualad._core.values import Shape
from dualad._domains.interval.arithmetic import Ends
from dualad.verified._boxes import Domain, Floats, Mask
from dualad.verified._model import Flat, Model, is_defined
from dualad.verified._running import Limits

_KINDS = {"eq": (0.0, 0.0), "ineq": (0.0, math.inf)}
_FORMS = "{'type': 'ineq' or 'eq', 'fun': g}, a NonlinearConstraint or a LinearConstraint"


class Problem(NamedTuple):
    """Minimise the model's first result, where the others lie between `lower` and `upper`."""

    model: Model
    domain: Domain
    lower: Floats
    upper: Floats

    @property
    def has_constraints(self) -> bool:
        return bool(len(self.lower))

    def allowed(self, highest: float) -> tuple[Floats, Floats]:
        """The bounds on all results at a feasible point with a value of at most `highest`."""
        return np.append(-math.inf, self.lower), np.append(highest, self.upper)

    def satisfies(self, values: Ends, ignored: Any = False) -> Mask:
        """For each box, whether all its points are feasible, the `ignored` constraints aside."""
        holds = (self.lower <= values.lo[:, 1:]) & (values.hi[:, 1:] <= self.upper)
        return is_defined(values) & np.all(holds | ignored, axis=1)

    def violation(self, constraints: Floats) -> Floats:
        return abs(constraints - np.clip(constraints, self.lower, self.upper))


def _from_dict(constraint: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    kind, function, args = constraint.get("type"), constraint.get("fun"), constraint.get("args", ())
    if not isinstance(kind, str) or kind.lower() not in _KINDS:
        raise ValueError(f"a constraint's type must be 'ineq' or 'eq', not {kind!r}")
    if unknown := constraint.keys() - {"type", "fun", "jac", "args"}:
        raise ValueError(f"a constraint has the unknown key {unknown.pop()!r}")
    return (lambda x: function(x, *args)) if callable(function) else function, *_KINDS[kind.lower()]


def _from_matrix(matrix: Any, n: int) -> Callable[[Any], Any]:
    dense = np.atleast_2d(matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix))
    if dense.shape[1:] != (n,):
        raise ValueError(f"a LinearConstraint of shape {dense.shape} does not fit {n} unknowns")
    if not np.all(np.isfinite(dense)):
        raise ValueError("the matrix of a LinearConstraint must be finite")
    return lambda x: dense @ np.ravel(x)


def _numeric(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """As a number, a comparison would be at least 0 everywhere, and so constrain nothing."""

    def checked(x: Any) -> Any:
        y = function(x)
        parts = y if isinstance(y, list | tuple) else [y]
        if any(getattr(part, "dtype", type(part)) in (bool, np.bool_) for part in parts):
            raise TypeError("a constraint returned a truth value: for a >= b, return a - b")
        return y

    return checked


def _read(constraint: Any, domain: Domain) -> tuple[Flat, Floats, Floats]:
    if isinstance(constraint, Mapping):
        function, lower, upper = _from_dict(constraint)
    elif all(hasattr(constraint, name) for name in ("fun", "lb", "ub")):
        function, lower, upper = constraint.fun, constraint.lb, constraint.ub
    elif all(hasattr(constraint, name) for name in ("A", "lb", "ub")):
        function = _from_matrix(constraint.A, domain.outer.lo.size)
        lower, upper = constraint.lb, constraint.ub
    else:
        raise TypeError(f"a constraint must be {_FORMS}, not {constraint!r:.60}")
    if not callable(function):
        raise TypeError(f"a constraint's 'fun' must be a function, not {function!r:.60}")
    flat = Flat(_numeric(function), domain.is_scalar)
    return flat, np.array(lower, float), np.array(upper, float)


def _bounds(shape: Shape, *ends: Floats) -> Floats:
    """The lower and the upper bound on each element of a constraint."""
    try:
        lower, upper = (np.broadcast_to(x, shape or (1,)).ravel() for x in ends)
    except ValueError:
        raise ValueError(
            f"a constraint has a result of shape {shape}, which does not fit its bounds, of shapes "
            f"{ends[0].shape} and {ends[1].shape}"
        ) from None
    if not np.all((lower <= upper) & (lower < math.inf) & (upper > -math.inf)):
        raise ValueError(f"no number lies between a constraint's bounds, {lower} and {upper}")
    return np.array([lower, upper])


def read_problem(
    objective: Flat, constraints: Any, domain: Domain, device: Any, limits: Limits
) -> Problem:
    if isinstance(constraints, Mapping | str) or not isinstance(constraints, Iterable):
        constraints = () if constraints is None else [constraints]
    given = [_read(constraint, domain) for constraint in constraints]
    model = Model([objective, *(own[0] for own in given)], domain.outer, device, limits)
    first, *shapes = model.shapes
    if first:
        raise ValueError(f"minimize needs a function that returns a scalar, not shape {first}")
    bounds = (_bounds(shape, *own[1:]) for shape, own in zip(shapes, given, strict=True))
    lower, upper = np.hstack([np.zeros((2, 0)), *bounds])
    return Problem(model, domain, lower, upper)
