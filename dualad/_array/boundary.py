"""The boundary of a transform: calling the user's function, and handing results back."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType, FrameType, FunctionType
from typing import Any, Protocol

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import holds_values
from dualad._array.handlers import call_explained, call_watched
from dualad._array.wrappers import Wrapper
from dualad._core.levels import Level, inside_transform
from dualad._core.pytrees import TreeDef, flatten_all, flatten_numbers, is_numeric
from dualad._core.values import Number, Value
from dualad.errors import needs_numbers


class Transformed(Wrapper):
    """A transform that holds state of its own beside its function, as `batch` and `jit` do."""

    _function: Callable[..., Any]


def require_callable(function: Any, transform: str) -> None:
    if not callable(function):
        advice = ". Pass the function itself, not its result: f, not f(x)" * is_numeric(function)
        raise TypeError(f"{transform} takes a function, got {type(function).__name__}{advice}")


class Converter(Protocol):
    """Makes the control flow of the user's functions traceable."""

    def __call__(self, callee: Any) -> Any: ...
    def code(self, function: FunctionType) -> CodeType: ...
    def is_open_loop(self, frame: FrameType) -> bool: ...


#: It is set while `batch` or `jit` traces a function.
converter: ContextVar[Converter | None] = ContextVar("dualad_converter", default=None)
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
    if (convert := converter.get()) is not None:
        function = convert(function)
    if inside_transform() or any(map(holds_values, flatten_all((args, kwargs))[0])):
        return call_watched(function, args, kwargs)
    return call_explained(function, args, kwargs)


def result_leaves(
    result: Any, level: Level, convert: Callable[[Any], Number]
) -> tuple[list[Number], TreeDef]:
    """What a traced function returned, as numbers of `level` or below."""
    if result is None:
        raise TypeError("the function returned None, not numbers. Is its `return` missing?")
    leaves, tree = flatten_numbers(result)
    try:
        numbers = [convert(leaf) for leaf in leaves]
    except TypeError as error:
        raise TypeError(f"the function must return numbers or arrays: {error}") from None
    if tree.children and any(type(x) is str and "<traced " in x for x in tree.constants()):
        raise needs_numbers("Text that shows a traced value")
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
