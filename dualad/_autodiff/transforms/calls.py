"""A call of the user's function that can be made again, on its arguments as they were."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._array.array import Array, Scalar
from dualad._core.instances import is_dataclass
from dualad._core.pytrees import flatten_all
from dualad._core.values import defensive_copy, unwrap


def is_handle(x: Any) -> bool:
    return type(x) is Array or type(x) is Scalar


def _holds_arrays(argument: Any) -> bool:
    """A dataclass is passed as it is, since it may be the `self` of a method that changes it."""
    leaves = [] if is_dataclass(argument) else flatten_all(argument)[0]
    return any(is_handle(x) or isinstance(x, np.ndarray) for x in leaves)


def _copies(leaves: Sequence[Any], plain: Callable[[Any], Any]) -> list[Any]:
    """An array that is passed twice stays one array."""
    made = {id(x): type(x)(unwrap(x)) if is_handle(x) else plain(x) for x in leaves}
    return [made[id(x)] for x in leaves]


class Call:
    """Every run gets new handles for the traced arrays, so that each records the very same steps.

    A run's *leaves* are those of its result, and then its arguments as it left them.
    """

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self._function, self._names = function, list(kwargs)
        self._arguments = [*args, *kwargs.values()]
        self._places = [i for i, argument in enumerate(self._arguments) if _holds_arrays(argument)]
        self._given, self._tree = flatten_all([self._arguments[i] for i in self._places])
        self._saved = _copies(self._given, defensive_copy)
        for i in self._places:
            self._arguments[i] = None

    def _run(self, given: list[Any]) -> tuple[Any, list[Any]]:
        arguments, built = list(self._arguments), self._tree.unflatten(given)
        for i, argument in zip(self._places, built, strict=True):
            arguments[i] = argument
        count = len(arguments) - len(self._names)
        kwargs = dict(zip(self._names, arguments[count:], strict=True))
        result = self._function(*arguments[:count], **kwargs)
        after, tree = flatten_all(built)
        if tree != self._tree or not all(map(operator.is_, after, given)):
            raise ValueError(
                "a checkpointed function changed a list or dict of arrays that it was given: "
                "return a new one instead"
            )
        return result, [*flatten_all(result)[0], *given]

    def again(self) -> list[Any]:
        return self._run(_copies(self._saved, defensive_copy))[1]

    def first(self, replace: Callable[[list[Any]], list[Any]]) -> Any:
        """The result, with the effects on the user's arguments that the function itself has.

        `replace` maps the leaves to others of the same values.
        """
        originals, self._given = self._given, []
        given = _copies(originals, lambda x: x)
        result, leaves = self._run(given)
        new = replace(leaves)
        owners = {id(x): own for x, own in zip(given, originals, strict=True) if is_handle(x)}
        for x, value in zip(given, new[len(new) - len(given) :], strict=True):
            if is_handle(x) and x._cell.version:
                _write_back(owners[id(x)], value, originals)
        results, tree = flatten_all(result)
        final = [_as_alias(x, owners, y) for x, y in zip(results, new, strict=False)]
        return result if all(map(operator.is_, results, final)) else tree.unflatten(final)


def _write_back(array: Array, value: Any, arguments: Sequence[Any]) -> None:
    if any(is_handle(x) and x is not array and x._cell is array._cell for x in arguments):
        raise ValueError(
            "a checkpointed function wrote to one of two arguments that are views of one array: "
            "pass that array once"
        )
    array._store(value)


def _as_alias(x: Any, owners: dict[int, Array], otherwise: Any) -> Any:
    """If `x` is a handle of a run or a view of one, the same of the user's array that it copies."""
    calls = []
    while is_handle(x) and x._origin is not None:
        x, call = x._origin
        calls.append(call)
    if id(x) not in owners:
        return otherwise
    return functools.reduce(Array._view, reversed(calls), owners[id(x)])
