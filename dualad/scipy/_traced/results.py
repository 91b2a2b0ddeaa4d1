"""Stand-ins for the parts of SciPy's results that a graph knows only in part."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dualad.errors import NeedsNumbersError, explain


class _Partial(NDArrayOperatorsMixin):
    """Whatever a subclass does not answer is refused, so that the function runs row by row."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError

    def _refused(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse()

    __array__ = __array_ufunc__ = __array_function__ = __bool__ = __contains__ = _refused
    __setitem__ = __str__ = _refused

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


class Report(_Partial):
    """A result object or dictionary of `solver`, with the `known` entries."""

    def __init__(self, solver: str, **known: Any) -> None:
        vars(self).update(known, _solver=solver)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        known = ", ".join(name for name in vars(self) if name[0] != "_") or "nothing"
        problem = f"A kernel does not have this part of what {self._solver} reports."
        raise NeedsNumbersError(explain(problem, f"It has {known}."))

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name) if isinstance(name, str) else self._refuse()

    __iter__ = __len__ = _refuse


class Interpolant(Report):
    """Like `OdeSolution`, but each call solves again for its times."""

    def __init__(self, at: Callable[[Any], Any]) -> None:
        super().__init__("the dense output of solve_ivp")
        self._at = at

    def __call__(self, t: Any) -> Any:
        return self._at(t)


class AtSteps(_Partial):
    """An array with an `axis` of a solver's steps. `ends` has only the first and the last."""

    def __init__(self, ends: Any, axis: int) -> None:
        self._ends, self._axis, self.ndim = ends, axis, ends.ndim

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        problem = "The number of steps that solve_ivp takes differs from point to point."
        raise NeedsNumbersError(explain(problem, "Pass `t_eval`, or read only the last step."))

    @property
    def T(self) -> AtSteps:
        return AtSteps(self._ends.T, self.ndim - 1 - self._axis)

    def __len__(self) -> int:
        return len(self._ends) if self._axis else self._refuse()

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        parts = list(key) if type(key) is tuple else [key]
        place = next((k for k, part in enumerate(parts) if part is ...), len(parts))
        del parts[place : place + 1]
        parts[place:place] = [slice(None)] * (self.ndim - len(parts))
        if len(parts) != self.ndim or any(part is None or np.ndim(part) > 1 for part in parts):
            self._refuse()
        steps = parts[self._axis]
        if type(steps) is slice:
            if steps == slice(None):
                found = self._ends[tuple(parts)]
                return AtSteps(found, min(self._axis, found.ndim - 1))
            is_known = steps in (slice(-1, None), slice(1))
        else:
            is_known = isinstance(steps, int | np.integer | list) and {*np.ravel(steps)} <= {0, -1}
        return self._ends[tuple(parts)] if is_known else self._refuse()
