"""What makes a transformed function a good Python function.

Each transform returns a `Wrapper`. It has the name, docstring and signature of the function that it
wraps, binds as a method if that is one, and pickles by name if it was written as a decorator.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
import sys
import threading
import types
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeAlias, TypeVar, cast, overload

from dualad._core.tracebacks import entry_point, hide_our_frames

Recipe: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]
Options = ParamSpec("Options")
Result_co = TypeVar("Result_co", covariant=True)

_ANY_CALL = inspect.signature(lambda *args, **kwargs: None)
#: Its `latest` is the wrapper that this thread is pickling, with its `_restorer`.
_pickling = threading.local()


class Transform(Protocol[Options, Result_co]):
    """The type of a function such as `grad`."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, f: Callable[..., Any], *args: Options.args, **options: Options.kwargs
    ) -> Result_co: ...
    @overload
    def __call__(
        self, *args: Options.args, **options: Options.kwargs
    ) -> Callable[[Callable[..., Any]], Result_co]: ...


def transform(
    make: Callable[Concatenate[Callable[..., Any], Options], Result_co],
) -> Transform[Options, Result_co]:
    """Let a transform take its options first, as in `@grad(argnums=1)`."""
    signature = inspect.signature(make)

    @functools.wraps(make)
    def public(*args: Any, **options: Any) -> Any:
        try:
            if args or "f" in options:
                return cast(Any, make)(*args, **options)
            signature.bind_partial(**options)
        except TypeError:
            _require_fit(make.__name__, signature, args, options)
            raise
        return functools.partial(finished, **options)

    finished = entry_point(public)
    return cast(Any, finished)


class Compiled(Protocol[Options, Result_co]):
    """The type of `jit(f)`, which takes and returns what `f` does."""

    __name__: str

    @property
    def __wrapped__(self) -> Callable[Options, Result_co]: ...
    def __call__(self, *args: Options.args, **kwargs: Options.kwargs) -> Result_co: ...
    def explain(self, *args: Options.args, **kwargs: Options.kwargs) -> Any: ...
    @overload
    def __get__(self, instance: None, owner: Any = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: Any = None) -> Compiled[..., Result_co]: ...


class Compiler(Protocol):
    """The type of `jit`."""

    @overload
    def __call__(self, f: Callable[Options, Result_co]) -> Compiled[Options, Result_co]: ...
    @overload
    def __call__(self) -> Compiler: ...


def compiler(make: Callable[[Callable[..., Any]], Wrapper]) -> Compiler:
    """As `transform`, for one whose result keeps the types of its function."""
    return cast(Compiler, transform(make))


def _require_fit(name: str, signature: inspect.Signature, args: Any, options: Any) -> None:
    try:
        signature.bind_partial(*args, **options)
    except TypeError as error:
        given = signature.parameters.values()
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in given])
        advice = " It returns a function, and the point goes in the call of that." * (len(args) > 1)
        raise TypeError(f"{name}{bare}: {error}.{advice}") from None


def name_of(function: Any) -> str:
    """How a function appears in a message, or in the repr of a transformed one."""
    name = None if isinstance(function, Wrapper) else getattr(function, "__name__", None)
    return str(name or repr(function))


def signature_of(function: Any) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # Compiled code need not tell.
        return _ANY_CALL


class Wrapper:
    """A transformed function. A subclass is a dataclass whose first field is `function`, or else it
    calls `_take_name` itself and defines `_around`. Its `__reduce__` gives the call that made it.
    """

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]
    #: For a `_method`, the wrapper that was written in the class
    _origin: Wrapper | None = None
    #: Whether it binds in a class even if its function does not look like a method
    _always_binds = False

    def __init_subclass__(cls) -> None:
        """Python's own messages name the class of an operand, so it says what it is."""
        cls.__name__ = "transformed function"

    def _take_name(self, function: Callable[..., Any]) -> None:
        named = function
        while isinstance(named, functools.partial):
            named = named.func
        self.__name__ = getattr(named, "__name__", None) or type(named).__name__
        self.__qualname__ = getattr(named, "__qualname__", self.__name__)
        self.__module__ = getattr(named, "__module__", None) or type(named).__module__
        self.__doc__, self.__wrapped__ = named.__doc__, function
        try:
            self.__annotations__ = getattr(named, "__annotations__", {})
        except NameError:  # Since Python 3.14, they may name what is defined later.
            self.__annotations__ = {}

    def __post_init__(self) -> None:
        self._take_name(cast(Any, self).function)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """Released pickles hold the fields."""
        cast(Any, self).__init__(*fields.values())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _around(self, function: Callable[..., Any]) -> Wrapper:
        """The same transform, with the same options, of another function."""
        return dataclasses.replace(cast(Any, self), function=function)

    @property
    def __signature__(self) -> inspect.Signature:
        return signature_of(self.__wrapped__)

    def _by_position(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The same call, with as many of its keyword arguments as possible given by position."""
        try:
            bound = self.__signature__.bind_partial(*args, **kwargs)
        except TypeError:
            return args, kwargs
        return bound.args, bound.kwargs

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        method = self._method
        if method is None and (self._always_binds or _is_defined_in(owner or type(instance), self)):
            method = self
        if method is None or instance is None:
            return method or self
        return BoundMethod(method, instance)

    @functools.cached_property
    def _method(self) -> Wrapper | None:
        """What a class offers for this function, if its first parameter is `self` or `cls`."""
        if next(iter(self.__signature__.parameters), None) not in ("self", "cls"):
            return None
        if (method := self._as_method()) is not self:
            vars(method).update(_origin=self, _method=method)
        return method

    def _as_method(self) -> Wrapper:
        """The same, except that the first argument is `self`, which is no operand by default."""
        inner = _as_method(self.__wrapped__)
        return self if inner is self.__wrapped__ else self._around(inner)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A decorator has taken its function's name, and so pickles by that name."""
        try:
            module = sys.modules[self.__module__]
            is_decorator = operator.attrgetter(self.__qualname__)(module) is self
        except (KeyError, AttributeError):
            is_decorator = False
        if not is_decorator:
            return self._recipe()
        if self.__module__ != "__main__":
            return self.__qualname__
        _pickling.latest = self, _make_restorer(self)
        return self._restorer, ()

    def _recipe(self) -> Any:
        if self._origin is None:
            return self.__reduce__()
        return getattr, (self._origin, "_method")

    @property
    def _restorer(self) -> Callable[[], Any]:
        """A plain function that returns this one, for a decorator in a script or a notebook.

        `pickle` stores it by name. But the workers of Dask and joblib lack the script's names, so
        `cloudpickle` stores it by value, and with it the recipe. It is new for each pickling, since
        a function that refers to itself is met again before its first restorer is complete.
        """
        wrapper, restorer = getattr(_pickling, "latest", (None, None))
        return restorer if wrapper is self and restorer else _make_restorer(self)


@dataclasses.dataclass
class _ByValue:
    wrapper: Wrapper

    def __reduce__(self) -> Any:
        return self.wrapper._recipe()


def _make_restorer(wrapper: Wrapper) -> Callable[[], Any]:
    held = _ByValue(wrapper)

    def restore() -> Any:
        return held if callable(held) else held.wrapper  # Once unpickled, `held` is the function.

    # `dill` would store this module's globals with it.
    bare = types.FunctionType(restore.__code__, {}, closure=restore.__closure__)
    bare.__module__, bare.__qualname__ = "__main__", f"{wrapper.__qualname__}._restorer"
    return bare


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    return function._as_method() if isinstance(function, Wrapper) else function


def _is_defined_in(owner: type, wrapper: Wrapper) -> bool:
    """Whether it wraps a `def` in the body of the class. Any other function stays unbound there."""
    function: Any = wrapper
    while isinstance(function, Wrapper):
        function = function.__wrapped__
    home, _, name = wrapper.__qualname__.rpartition(".")
    is_def = isinstance(function, types.FunctionType) and name != "<lambda>"
    return is_def and any(base.__qualname__ == home for base in owner.__mro__)


@dataclasses.dataclass(unsafe_hash=True, repr=False)
class AfterSelf(Wrapper):
    """A transform of a method, which acts on the arguments after `self` if it has any."""

    #: The method, which is bound and transformed anew at each call
    function: Callable[..., Any]
    transformed: Wrapper

    def __repr__(self) -> str:
        return repr(self.transformed)

    @property
    def __signature__(self) -> inspect.Signature:
        return self.transformed.__signature__

    def __reduce__(self) -> Recipe:
        return getattr, (self.transformed, "_method")

    def _as_method(self) -> Wrapper:
        return self

    def __call__(self, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if not args and len(self.__signature__.parameters) == 1:
                return self.transformed(instance, **kwargs)
            bound = types.MethodType(_as_method(self.function), instance)
            return self.transformed._around(bound)(*args, **kwargs)
        except Exception as error:
            hide_our_frames(error)
            raise


@dataclasses.dataclass(repr=False, eq=False)
class BoundMethod:
    """A transformed method of one object. Unlike Python's own, it binds `explain` too."""

    function: Wrapper
    instance: Any

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.function(self.instance, *args, **kwargs)
        except Exception as error:
            hide_our_frames(error)
            raise

    def __repr__(self) -> str:
        return f"<bound method {self.function!r} of {self.instance!r}>"

    def __reduce__(self) -> Recipe:
        return self.function.__get__, (self.instance,)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BoundMethod):
            return NotImplemented
        return self.function is other.function and self.instance is other.instance

    def __hash__(self) -> int:
        return hash((id(self.function), id(self.instance)))

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.function.__doc__

    @property
    def __self__(self) -> Any:
        return self.instance

    @property
    def __wrapped__(self) -> Any:
        return types.MethodType(self.function.__wrapped__, self.instance)

    @property
    def __signature__(self) -> inspect.Signature:
        return signature_of(types.MethodType(self.function, self.instance))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name not in ("__name__", "__qualname__"):
            raise AttributeError(f"a method has no attribute {name!r}")
        found = getattr(self.function, name)
        if name == "stream":  # It only calls its owner, with each chunk as the first argument.
            return types.MethodType(found.__func__, self)
        return functools.partial(found, self.instance) if inspect.ismethod(found) else found
