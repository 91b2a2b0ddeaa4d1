"""The boundary of a transform: calling the user's function, and handing results back."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import holds_values
from dualad._core.levels import Level, inside_transform
from dualad._core.pytrees import TreeDef, flatten_all, flatten_numbers
from dualad._core.values import Number, Value
from dualad.errors import DualadError, Note, lost, notes, swallowed

# What NumPy and SciPy say when they meet our numbers inside an object array
_CAST_FAILURE = re.compile(
    r"dtype\('O'\)|not supported for the input types|loop of ufunc does not support"
    r"|object arrays are not supported|(data type|dtype)\b.{0,30}\bobject\b|object dtype"
    r"|ObjectDType|unsupported data types|cannot create mpf from"
    r"|is not a proper array of floats|Could not convert (Dual|Adjoint|<traced).* to numeric"
    r"|'(float|int|numpy\.float64)' object has no attribute '(arctan2|hypot|fmod|logical_xor)'"
)


class Transformed:
    """A transform that holds state of its own beside its function, as `batch` and `jit` do."""

    _function: Callable[..., Any]

    def _around(self, function: Callable[..., Any]) -> Transformed:
        """The same transform, with the same options, of another function."""
        raise NotImplementedError


def require_callable(function: Any, transform: str) -> None:
    if not callable(function):
        raise TypeError(f"{transform} takes a function, got {type(function).__name__}")


def name_of(function: Any) -> str:
    """For the repr of a transformed function."""
    return str(getattr(function, "__name__", None) or repr(function))


#: If set, the outermost `call_traced` calls it each time that the user's function has run.
after_each_run: ContextVar[Callable[[], None] | None] = ContextVar("dualad_run", default=None)


def call_traced(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call the user's function, and raise any error of ours that it has caught and hidden."""
    if (observer := after_each_run.get()) is not None:
        outermost = after_each_run.set(None)
        try:
            return call_traced(function, *args, **kwargs)
        finally:
            after_each_run.reset(outermost)
            observer()
    if not (inside_transform() or any(map(holds_values, flatten_all((args, kwargs))[0]))):
        return _call_explained(function, args, kwargs)
    own: list[Note] = []
    token = notes.set(own)
    try:
        result = _call_explained(function, args, kwargs)
    except BaseException as error:
        notes.reset(token)
        _pass_on(own, error)
        raise
    notes.reset(token)
    for note in own:
        if note.was_swallowed:
            raise swallowed(note)
    return result


def _pass_on(own: list[Note], error: BaseException) -> None:
    """An error that is still on its way concerns the caller. One that was hidden is the cause."""
    hidden = [note for note in own if note.error() is None and note.was_swallowed]
    if hidden and isinstance(error, Exception) and not isinstance(error, DualadError):
        raise swallowed(hidden[0]) from error
    if (outer := notes.get()) is not None:
        causes = [x for x in (error, error.__cause__, error.__context__) if x is not None]
        outer += [note for note in own if note.error() in causes]


def _call_explained(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Call the user's function, and say what it means if NumPy chokes on our numbers."""
    try:
        return function(*args, **kwargs)
    except DualadError:
        raise
    except Exception as error:
        hidden = error.__cause__ or error.__context__
        masked = isinstance(error, SystemError) or "with a sequence" in str(error)
        if isinstance(hidden, DualadError) and masked:
            raise type(hidden)(*hidden.args) from error
        if not _CAST_FAILURE.search(str(error)):
            raise
        raise lost(
            f"NumPy or SciPy needed plain numbers here, which drops derivatives: {error}",
            "build arrays with np.stack([...]) instead of np.array([...]), and import SciPy's "
            "routines from dualad.scipy. docs/functions.md lists what has a rule.",
            error.__traceback__,
        ) from error


def result_leaves(
    result: Any, level: Level, convert: Callable[[Any], Number]
) -> tuple[list[Number], TreeDef]:
    """What a traced function returned, as numbers of `level` or below."""
    if result is None:
        raise TypeError("the function returned None; it must return numbers or arrays")
    leaves, tree = flatten_numbers(result)
    try:
        numbers = [convert(leaf) for leaf in leaves]
    except TypeError as error:
        raise TypeError(f"the function must return numbers or arrays: {error}") from None
    for number in numbers:
        if isinstance(number, Value):
            number._level.require_alive()
            if number._level.rank > level.rank:
                raise TypeError(
                    f"the function returned a {type(number).__name__} that it made itself; "
                    "return its parts instead"
                )
    return numbers, tree


def to_output(number: Number) -> Any:
    """A result for the user to keep: a NumPy scalar, a fresh array, or a traced value."""
    if isinstance(number, Value):
        return wrap(number if inside_transform() else number._outside())
    array = np.array(number, order="C")
    return array if array.ndim else array[()]
