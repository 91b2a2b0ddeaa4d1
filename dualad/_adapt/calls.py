"""What adapted code calls in place of each callee.

The user's functions always run rewritten. A library's run rewritten only if traced values are in
their reach, and compiled code is given plain arrays. NumPy, `math` and SciPy have twins.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._adapt import masked, mirrors, refusals
from dualad._adapt.checking import trusted
from dualad._adapt.draws import DRAWS
from dualad._adapt.frames import labelled
from dualad._adapt.mirrors import MIRRORS, is_plain_handle
from dualad._adapt.packages import FOLLOWED, Author, author_of, module_of
from dualad._adapt.reach import ATOMS, exposed, number_of, reached
from dualad._adapt.rewriting import Hooks, origin_of, rewritten
from dualad._adapt.settling import touch
from dualad._adapt.twins import GUARDED, STAND_INS, TWINS, Twin, fresh, load_twins, original
from dualad._array.array import Array
from dualad._array.boundary import converter
from dualad._array.wrappers import BoundMethod, Wrapper
from dualad._autodiff.transforms.custom import Custom
from dualad._core.levels import inside_transform
from dualad._core.values import Value, primal, unwrap

#: By the id of one of Python's or NumPy's callables: a function of the `Caller` and the arguments
SPECIAL: dict[int, Callable[..., Any]] = {}
#: By a callable's type: a function of the `Caller` and the callable, which gives what to call
BY_TYPE: dict[type, Callable[[Caller, Any], Any]] = {}

#: These look at the frame that calls them, or at no element of an array.
_DIRECT = frozenset(
    map(id, (super, locals, globals, vars, dir, eval, exec, sys._getframe, range, len, id))
)
_TAKING_FUNCTIONS = frozenset(map(id, (map, filter, sorted, min, max, functools.reduce)))
_PACKAGES_TAKING_FUNCTIONS = frozenset(
    {"concurrent", "dualad", "itertools", "multiprocessing", "pandas", "threading"}
)
_CACHED = type(functools.cache(abs))
_COMPILER = "dualad._compiler.syntax"


@dataclasses.dataclass(eq=False, repr=False)
class Caller:
    """A kind of adapted code. There are three: see `USER`."""

    name: str
    is_users: bool
    #: Whether each new array is made a handle at once, and not when a traced value is written
    is_eager: bool
    hooks: Hooks = dataclasses.field(init=False)

    def __reduce__(self) -> str:
        return self.name

    def __getitem__(self, callee: Any) -> Any:
        """What to call in place of `callee`."""
        kind = type(callee)
        if id(callee) in _DIRECT or not callable(callee):
            return callee
        if (special := SPECIAL.get(id(callee))) is not None:
            return functools.partial(special, self)
        if (find := BY_TYPE.get(kind)) is not None:
            return find(self, callee)
        return self._class(callee) if issubclass(kind, type) else self._object(callee)

    def _function(self, function: types.FunctionType) -> Any:
        author = author_of(function.__globals__.get("__name__") or "")
        load_twins(str(function.__module__))  # Its code may be a decorator's, from elsewhere.
        if id(function) in TWINS or id(function) in GUARDED:
            return self._twin(function)
        if (origin := origin_of(function.__code__)) is not None:
            return function if converter.get() is None else _copy(function, origin.hooks)
        if author is Author.USER:
            return _copy(function, USER.hooks)
        if author is Author.LIBRARY:
            return functools.partial(self.follow, function, function)
        return self._as_it_is(function, author)

    def _method(self, method: types.MethodType) -> Any:
        function, owner = method.__func__, method.__self__
        if (stand_in := stand_in_for(owner)) is not owner:
            found = getattr(stand_in, getattr(function, "__name__", ""), None)
            return self._given_functions(found or method)
        if isinstance(owner, np.random.Generator | np.random.RandomState):
            return self._as_it_is(method, Author.OPAQUE)
        if type(function) is types.FunctionType:
            author = author_of(module_of(function))
            if author is Author.PYTHON:
                return self._as_it_is(method, author)
            touch(owner)
        callee = self[function]
        if type(callee) is functools.partial and callee.func == self.follow:
            return functools.partial(self.follow, method, callee.args[1], owner)
        return types.MethodType(callee, owner)

    def _class(self, kind: Any) -> Any:
        if (twin := self._twin(kind)) is not None:
            return twin
        if kind.__name__ in ("Series", "DataFrame") and module_of(kind).startswith("pandas"):
            return self._given_functions(functools.partial(labelled, kind, self.is_users))
        parts = type(kind).__call__, kind.__new__, kind.__init__
        authors = [author_of(module_of(x)) for x in parts if type(x) is types.FunctionType]
        if Author.USER not in authors and Author.LIBRARY not in authors:
            return self._as_it_is(kind, author_of(module_of(kind)))
        if Author.USER in authors:
            return functools.partial(self._instantiate, kind)
        return functools.partial(self.follow, kind, kind)

    def _instantiate(self, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(call := type(kind).__call__) is types.FunctionType:
            return self[call](kind, *args, **kwargs)
        return self.construct(kind, *args, **kwargs)

    def construct(self, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        """As `type.__call__`."""
        if kind.__new__ is object.__new__:
            if kind.__init__ is object.__init__:
                return type.__call__(kind, *args, **kwargs)
            new = object.__new__(kind)
        else:
            new = self[kind.__new__](kind, *args, **kwargs)
        if kind in type(new).__mro__ and type(new).__init__ is not object.__init__:
            self[new.__init__](*args, **kwargs)
        return new

    def _object(self, callee: Any) -> Any:
        kind = type(callee)
        if (twin := self._twin(callee)) is not None:
            return twin
        if (stand_in := stand_in_for(callee)) is not callee:
            return self._given_functions(stand_in)
        author = author_of(module_of(callee))
        if kind.__module__.startswith("numba.") and hasattr(callee, "py_func"):
            return functools.partial(self.follow, callee, callee.py_func)
        method = member(kind, "__call__")
        if type(method) is types.FunctionType and author in FOLLOWED:
            return self[types.MethodType(method, callee)]
        if issubclass(kind, functools.partial):
            return self._partial(callee)
        return self._as_it_is(_with_adapted_function(callee), author)

    def _built_in(self, callee: Any) -> Any:
        owner = callee.__self__
        if isinstance(owner, type) and callee.__name__ == "__call__":
            return functools.partial(self.construct, owner)
        if callee.__name__ == "__setattr__" and getattr(callee, "__objclass__", None) is object:
            return functools.partial(self[object.__setattr__], owner)
        if type(owner) in (list, dict, str):
            return callee
        author_of(module_of(callee))  # This loads the twins.
        if type(owner) in STAND_INS:
            return getattr(stand_in_for(owner), callee.__name__)
        return self._twin(callee) or self._as_it_is(callee, author_of(module_of(callee)))

    def _partial(self, callee: functools.partial[Any]) -> Any:
        args, is_ours = callee.args, module_of(callee.func).startswith(_COMPILER)
        if is_ours:  # It calls a built-in function for converted code.
            args = tuple(self.wrapped(x) if id(x) in SPECIAL else x for x in args)
        return functools.partial(self[callee.func], *args, **callee.keywords)

    def _cached(self, callee: Any) -> Any:
        return functools.partial(self.follow, callee, callee.__wrapped__)

    def _twin(self, callee: Any) -> Any:
        author_of(module_of(callee))  # This loads the twins.
        if type(callee).__module__ == "uarray":
            load_twins(str(callee.__module__))
        if (twin := TWINS.get(id(callee))) is not None:
            return self._given_functions(functools.partial(_call_twin, twin))
        if (guarded := GUARDED.get(id(callee))) is not None:
            return self._given_functions(functools.partial(self.compiled, callee, guarded))
        return None

    def _as_it_is(self, callee: Any, author: Author) -> Any:
        if author is not Author.PYTHON and not _is_exception(callee):
            if module_of(callee).startswith(("numpy.random", "numpy.ma")):
                return functools.partial(self._with_rule, callee)
            return self._given_functions(functools.partial(self.compiled, callee, callee))
        module = module_of(callee)
        if id(callee) in _TAKING_FUNCTIONS:
            return self._given_functions(callee, classes=True)
        if module.partition(".")[0] in _PACKAGES_TAKING_FUNCTIONS:
            if not module.startswith(_COMPILER):
                return self._given_functions(callee)
        elif module == "logging":
            return functools.partial(refusals.logging, callee)
        return functools.partial(_resolving, callee) if MIRRORS else callee

    def _with_rule(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        """One of NumPy's draws, or of its functions for masked arrays."""
        args, kwargs = self.arguments(args, kwargs)
        if any(isinstance(number_of(x), Value) for x in reached([args, kwargs])):
            if module_of(callee).startswith("numpy.ma"):
                return masked.by_numpy(callee, *args, **kwargs)
            if (draw := DRAWS.get(callee.__name__)) is not None:
                return draw(callee, *args, **kwargs)
        return self.compiled(callee, callee, *args, **kwargs)

    def _given_functions(self, callee: Any, classes: bool = False) -> Any:
        """`callee` is not adapted, so the functions that it is given must be adapted for it."""

        def call(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = self.arguments(args, kwargs, classes)
            return callee(*args, **kwargs)

        return call

    def arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], classes: bool = False
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments for code that is not adapted."""
        args, kwargs = exposed((args, kwargs))
        args = tuple([self._argument(x, classes) for x in args])
        return args, {name: self._argument(x, classes) for name, x in kwargs.items()}

    def _argument(self, x: Any, classes: bool, depth: int = 2) -> Any:
        kind = type(x)
        if callable(x):
            return x if isinstance(x, type) and not classes else self.wrapped(x)
        if depth and kind in (list, tuple, dict) and not classes and len(x) < 100:
            old = list(x.values() if kind is dict else x)
            new = [self._argument(item, False, depth - 1) for item in old]
            if any(a is not b for a, b in zip(old, new, strict=True)):
                return dict(zip(x, new, strict=True)) if kind is dict else kind(new)
        return x

    def wrapped(self, function: Any) -> Any:
        """An argument that can be called, made to run adapted if it has code to adapt."""
        if not (isinstance(function, _FUNCTIONS) or _is_followed_object(function)):
            return _with_adapted_function(function)
        return function if module_of(function).startswith("dualad.") else self.adapting(function)

    def adapting(self, function: Any) -> Twin:
        """A callable that runs `function` adapted, whoever calls it."""

        def call(*args: Any, **kwargs: Any) -> Any:
            return self[function](*args, **kwargs)

        return Twin(function, call)

    def follow(self, routine: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a library's `function`, which is known as `routine`."""
        if ATOMS.issuperset(map(type, (*args, *kwargs.values()))) and _is_bare(routine):
            box = [routine(*args, **kwargs)]
            return _owned(box) if self.is_eager and type(box[0]) not in ATOMS else box[0]
        given = (x for x in (*args, *kwargs.values()) if not is_plain_handle(x))
        found = next(reached([*given, function]), None)
        if found is None:
            is_whole = type(routine) is not types.MethodType
            return self.plainly(routine if is_whole else routine.__func__, args, kwargs)
        inner = EAGER_LIBRARY if self is EAGER_LIBRARY or _needs_handles(found) else LIBRARY
        callee = inner.adapted(function)
        if not self.is_users:
            return callee(*args, **kwargs)
        return refusals.call_library(routine, function, callee, args, kwargs)

    def adapted(self, function: Any) -> Any:
        """`function` itself, and not its twin, to be run as this kind of code."""
        if type(function) is types.FunctionType:
            is_users = author_of(module_of(function)) is Author.USER
            return _copy(function, (USER if is_users else self).hooks)
        if isinstance(function, type):
            return functools.partial(self._instantiate, function)
        return self[function]

    def compiled(self, routine: Any, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call what has neither a rule nor code to follow."""
        try:
            return self.plainly(callee, args, kwargs)
        except Exception as error:
            refusals.explain_compiled(routine, error, args, kwargs)
            raise

    def plainly(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call with copies for the handles that hold nothing traced, and pass on writes to them."""
        lent: dict[int, tuple[Array, Any]] = {}
        box = [callee(*_plain(args, lent), **_plain(kwargs, lent))]
        while lent:
            handle, copy = lent.popitem()[1]
            if copy.tobytes() != unwrap(handle).tobytes():  # type: ignore[union-attr]
                handle[...] = copy
            if box[0] is copy:
                box[0] = handle
            kept, copy = weakref.ref(copy), None
            if kept() is not None and not module_of(callee).startswith(("scipy.", "dualad.")):
                mirrors.share(handle, kept())  # type: ignore[arg-type]
        return _owned(box) if self.is_eager else box[0]


#: The user's code
USER = Caller("USER", is_users=True, is_eager=True)
#: A library's code. Its arrays stay plain for as long as they can, since compiled code needs that.
LIBRARY = Caller("LIBRARY", is_users=False, is_eager=False)
#: A library's code over numbers that no mirror can take: tracers, intervals and those made by hand
EAGER_LIBRARY = Caller("EAGER_LIBRARY", is_users=False, is_eager=True)

_FUNCTIONS = (
    *(types.FunctionType, types.MethodType, types.BuiltinFunctionType, type, _CACHED),
    *(functools.partial, np.ufunc, type(np.sum)),
)
BY_TYPE |= {
    types.FunctionType: Caller._function,
    types.MethodType: Caller._method,
    types.BuiltinFunctionType: Caller._built_in,
    types.MethodWrapperType: Caller._built_in,
    functools.partial: Caller._partial,
    _CACHED: Caller._cached,
    Twin: lambda _, twin: twin,
}


def _with_adapted_function(x: Any) -> Any:
    """A transformed function, around the adapted function. A `primitive` stays a black box."""
    adapt = sys.modules["dualad"].adapt  # The module that defines it imports this one.
    if isinstance(x, BoundMethod):
        return BoundMethod(_with_adapted_function(x.function), x.instance)
    if isinstance(x, Wrapper) and not isinstance(x, Custom) and adapt(x) is not x:
        return x._around(adapt(original(x.__wrapped__)))
    return x


def _is_followed_object(x: Any) -> bool:
    is_python = type(member(type(x), "__call__")) is types.FunctionType
    return is_python and author_of(module_of(x)) in FOLLOWED


def _is_bare(routine: Any) -> bool:
    """Whether it is a library's function that was made at import, and so holds nothing traced."""
    return type(routine) is types.FunctionType and "<" not in routine.__code__.co_qualname


def _is_exception(x: Any) -> bool:
    return isinstance(x, type) and issubclass(x, BaseException)


def member(kind: type, name: str) -> Any:
    """What a class or one of its bases defines under `name`, or None."""
    for base in kind.__mro__:
        if name in (members := base.__dict__):
            return members[name]
    return None


def stand_in_for(x: Any) -> Any:
    """What adapted code uses for the attributes, operators and calls of a library's object."""
    if (twin := TWINS.get(id(x))) is not None and type(twin) is not types.FunctionType:
        return twin
    for base in type(x).__mro__:
        if base in STAND_INS:
            return STAND_INS[base](x)
    return x


def _copy(function: types.FunctionType, hooks: Hooks) -> types.FunctionType:
    code = function.__code__ if (origin := origin_of(function.__code__)) is None else origin.code
    if (convert := converter.get()) is not None:
        code = convert.code(
            types.FunctionType(code, function.__globals__, closure=function.__closure__)
        )
    copy = types.FunctionType(
        rewritten(code, hooks),
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _needs_handles(found: Any) -> bool:
    under = primal(found._cell.value if type(found) is Array else found)
    return isinstance(under, Value) or converter.get() is not None or not inside_transform()


def _call_twin(twin: Any, /, *args: Any, **kwargs: Any) -> Any:
    with trusted(is_solver=any(map(callable, (*args, *kwargs.values())))):
        return twin(*args, **kwargs)


def _resolving(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    exposed(args)
    args = tuple(mirrors.resolved(x) if type(x) is np.ndarray else x for x in args)
    return callee(*args, **kwargs)


def _plain(x: Any, lent: dict[int, tuple[Array, Any]], depth: int = 3) -> Any:
    kind = type(x)
    if kind is Array and is_plain_handle(x):
        if id(x) not in lent:
            lent[id(x)] = x, np.array(x._read(), order="C")
        return lent[id(x)][1]
    if depth and kind in (list, tuple, dict):
        old = list(x.values()) if kind is dict else x
        if not ATOMS.issuperset(map(type, old)):
            new = [_plain(item, lent, depth - 1) for item in old]
            if any(a is not b for a, b in zip(old, new, strict=True)):
                return dict(zip(x, new, strict=True)) if kind is dict else kind(new)
    return x


def _references(items: Any, i: int) -> int:
    return sys.getrefcount(items[i])


_ALONE = _references([object()], 0)


def _owned(box: list[Any]) -> Any:
    """The result in `box`, with handles for the arrays that nothing else refers to."""

    def item(items: Any, i: int) -> Any:
        if type(items[i]) is not np.ndarray or _references(items, i) > _ALONE:
            return items[i]
        bases = [items[i].base]
        is_alone = bases[0] is None or (
            type(bases[0]) is np.ndarray
            and bases[0].base is None
            and _references(bases, 0) <= _ALONE + 1
        )
        return fresh(items[i]) if is_alone and items[i].flags.writeable else items[i]

    if type(box[0]) is tuple and _references(box, 0) <= _ALONE:
        return tuple([item(box[0], i) for i in range(len(box[0]))])
    return item(box, 0)
