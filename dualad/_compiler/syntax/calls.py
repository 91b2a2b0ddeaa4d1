"""Converting whatever converted code calls, and the built-in functions that hide a branch."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import logging
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._adapt.adapt import Adapted
from dualad._adapt.rewriting import origin_of
from dualad._adapt.twins import Twin
from dualad._array.array import Array
from dualad._autodiff.transforms.checkpoint import checkpoint
from dualad._autodiff.transforms.custom import Custom
from dualad._compiler.purity.libraries import is_library
from dualad._compiler.syntax.flow import Flow, Place
from dualad._compiler.syntax.joins import Join, Mismatch
from dualad._compiler.syntax.rewriting import MakeSite, converted_code
from dualad._compiler.syntax.sources import source_of
from dualad._core.values import is_tracer, unwrap

_CHECKPOINT = type(checkpoint(abs))
#: Their result depends on more of their argument than its numbers.
_INSPECTING = type, hasattr, id, contextlib.suppress
#: What a traced number may be when the function runs by itself
_EXAMPLES = False, 0, 0.0, np.False_, np.int64(0), np.float64(0), np.empty(0)
_MOST_CODES = 4096


class Converter:
    """Gives the converted form of a callable, or the callable itself."""

    def __init__(self, site_maker: Callable[[str], MakeSite]) -> None:
        self._site_maker = site_maker
        self._codes: dict[tuple[types.CodeType, str, str], types.CodeType] = {}

    def code(self, function: types.FunctionType) -> types.CodeType:
        code = function.__code__
        if origin_of(code) is not None:  # `adapt` converts it when it is called
            return code
        key = code, code.co_filename, code.co_qualname  # equal code may come from two files
        if (found := self._codes.get(key)) is None:
            if len(self._codes) >= _MOST_CODES:
                self._codes.clear()
            found = self._codes.setdefault(key, self._converted(code, function.__globals__))
        return found

    def is_open_loop(self, frame: types.FrameType) -> bool:
        """Whether the frame runs a converted loop that a test can end."""
        name = frame.f_code.co_name
        if name not in ("on_while", "on_for") or not isinstance(frame.f_locals.get("self"), Place):
            return False
        return name == "on_while" or bool(frame.f_globals["_may_jump"](frame.f_locals["body"]))

    def _converted(self, code: types.CodeType, variables: dict[str, Any]) -> types.CodeType:
        is_done = any(isinstance(x, Place) for x in code.co_consts)
        if is_done or is_library(variables.get("__name__")):
            return code
        source = source_of(code, variables)
        with contextlib.suppress(SyntaxError, RecursionError):
            if source is not None:
                return converted_code(code, source, self._site_maker(code.co_filename))
        return code

    def __call__(self, callee: Any) -> Any:
        kind = type(callee)
        if kind is types.FunctionType:
            return self._function(callee)
        if kind is types.MethodType:
            function = self(callee.__func__)
            return callee if function is callee.__func__ else kind(function, callee.__self__)
        if kind is functools.partial:
            return functools.partial(self(callee.func), *callee.args, **callee.keywords)
        if kind.__module__.startswith("dualad."):
            return self._transform(callee)
        method = next((vars(x)["__call__"] for x in kind.__mro__ if "__call__" in vars(x)), None)
        if type(method) is types.FunctionType and not is_library(method.__module__):
            return types.MethodType(self._function(method), callee)
        return callee

    def _function(self, function: types.FunctionType) -> Any:
        if str(function.__module__).startswith("dualad._autodiff.transforms"):
            return functools.partial(self._with_first_converted, function)
        if (code := self.code(function)) is function.__code__:
            return function
        copy = types.FunctionType(
            code,
            function.__globals__,
            function.__name__,
            function.__defaults__,
            function.__closure__,
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _with_first_converted(self, transform: Any, /, *args: Any, **kwargs: Any) -> Any:
        """For `jvp(f, ...)` and its kin."""
        first = [self(x) if callable(x) else x for x in args[:1]]
        return transform(*first, *args[1:], **kwargs)

    def _transform(self, callee: Any) -> Any:
        """`grad(f)` and its kin are dataclasses around their function. `adapt` asks us itself."""
        if not dataclasses.is_dataclass(callee) or isinstance(callee, type | Custom | Adapted):
            return callee
        name = dataclasses.fields(callee)[0].name
        old = getattr(callee, name)
        new = self(old) if callable(old) else old
        return callee if new is old else dataclasses.replace(callee, **{name: new})


def special(flow: Flow, site: Place, callee: Any) -> Any:
    """What is called in place of a built-in function that needs care, or else None."""
    real = callee._original if isinstance(callee, Twin) else callee
    if real is min or real is max:
        return functools.partial(_extreme, flow, site, real)
    if real is isinstance:
        return functools.partial(_is_instance, flow, callee)
    if any(real is x for x in _INSPECTING):
        return functools.partial(_inspecting, flow, callee)
    if flow.assumed and _has_effect(real):
        flow.refuse(flow.assumed[-1].site, f"it calls {real.__name__}")
    if type(real) is _CHECKPOINT:
        flow.refuse_if_branching("a checkpoint in it would run again for all rows")
    return None


def _has_effect(callee: Any) -> bool:
    """The effects that a survey takes no note of, since they do not show in a result."""
    if type(callee) is types.FunctionType:
        return callee.__module__ == "logging" and callee.__name__ != "getLogger"
    if type(callee) not in (types.BuiltinFunctionType, types.MethodType):
        return False
    if callee is print or callee is warnings.warn or callee.__name__ in ("backward", "zero_grad"):
        return True
    return isinstance(callee.__self__, io.IOBase | logging.Logger)


def is_traced(x: Any) -> bool:
    return is_tracer(unwrap(x)) or (type(x) is Array and is_tracer(x._cell.value))


def _inspecting(flow: Flow, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    if callee is contextlib.suppress or any(map(is_traced, args[:1])):
        flow.refuse_inventions("the type or the identity of a value is asked for")
    return callee(*args, **kwargs)


def _is_instance(flow: Flow, callee: Any, x: Any, kinds: Any, /) -> Any:
    answer = callee(x, kinds)
    if is_traced(x):
        examples = _EXAMPLES[-1:] if isinstance(x, Array) else _EXAMPLES[:-1]
        if any(isinstance(example, kinds) != answer for example in examples):
            flow.refuse_inventions("the type of a value is asked for")
    return answer


def _extreme(flow: Flow, site: Place, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`min` or `max`, which keep the earlier item at a tie or a NaN."""
    items = args if len(args) != 1 else list(args[0])
    key = kwargs.get("key") or (lambda x: x)
    if not items or not kwargs.keys() <= ({"key", "default"} if len(args) == 1 else {"key"}):
        return callee(*(args if len(args) != 1 else [items]), **kwargs)
    best = items[0]
    best_key = key(best)
    for item in items[1:]:
        own = key(item)
        test = flow.condition(site, own > best_key if callee is max else own < best_key)
        if isinstance(test, bool):
            best, best_key = (item, own) if test else (best, best_key)
            continue
        join = Join(test, flow.copies, site)
        try:
            best, best_key = join(item, best), join(own, best_key)
        except Mismatch as mismatch:
            flow.refuse(site, str(mismatch))
        flow.note_join(site, join.has_invented)
    return best
