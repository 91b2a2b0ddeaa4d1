"""The hooks for operators, indices and attributes in adapted code: see `rewriting.py`.

Most operands pass as they are. A plain array becomes a handle if it has or needs a mirror. An
object whose class has the operator or the attribute in Python is put into a proxy, for the length
of one instruction, which runs that code adapted.
"""

from __future__ import annotations

import copy
import functools
import math
import operator
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from dualad._adapt import refusals
from dualad._adapt.calls import EAGER_LIBRARY, LIBRARY, SPECIAL, USER, Caller, member, stand_in_for
from dualad._adapt.checking import breaks_ties, note_caught
from dualad._adapt.libraries import type_of
from dualad._adapt.masked import Masked, as_masked, is_masked
from dualad._adapt.mirrors import MIRRORS, resolved, resolved_in, writable
from dualad._adapt.packages import Author, author_of, is_followed
from dualad._adapt.reach import ATOMS, reached
from dualad._adapt.rewriting import OF_NUMPY, Hooks
from dualad._adapt.settling import touch
from dualad._adapt.twins import STAND_INS, TWINS, Constant
from dualad._array.array import Array, Scalar
from dualad._array.cell import Borrowed
from dualad._array.convert import holds_values
from dualad._array.lookups import is_traced_part
from dualad._array.protocol import ARITHMETIC, COMPARISONS
from dualad._autodiff.modes.adjoint import Adjoint
from dualad._autodiff.modes.dual import Dual
from dualad._core.values import Handle, Value, primal

_SCALARS = frozenset({float, int, bool, complex, np.float64, np.int64, Dual, Adjoint})
_NUMBERS = frozenset({float, int, bool, complex, np.float64, np.int64, np.ndarray})
_OPERATORS = frozenset(
    f"__{prefix}{name}__"
    for name in (*ARITHMETIC, *COMPARISONS, "neg", "abs", "getitem", "setitem", "iter")
    for prefix in ("", "r", "i")
)
_SWAPPED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_MISSING, _ABSENT = object(), object()


_Answer = TypeVar("_Answer")


def _for_each_class(question: Callable[[type], _Answer]) -> Callable[[type], _Answer]:
    return functools.lru_cache(maxsize=4096)(question)


def _members(kind: type) -> list[tuple[str, Any]]:
    author_of(str(kind.__module__))  # This loads the twins.
    return [pair for base in kind.__mro__ for pair in vars(base).items()]


def _has_stand_in(kind: type) -> bool:
    is_twinned = any(base in STAND_INS for base in kind.__mro__)
    return is_twinned or str(kind.__module__).startswith("scipy.")


@_for_each_class
def _has_operators(kind: type) -> bool:
    has_code = any(name in _OPERATORS and is_followed(x) for name, x in _members(kind))
    return has_code or any(base in STAND_INS for base in kind.__mro__)


def _getter(descriptor: Any) -> Any:
    """The function by which a member of a class computes an attribute, if it is to be adapted."""
    kind = type(descriptor)
    if kind is functools.cached_property:
        found = descriptor.func
    elif issubclass(kind, property) and member(kind, "__get__") is property.__get__:
        return descriptor.fget if descriptor.fget and not _is_ours(descriptor.fget) else None
    else:
        found = member(kind, "__get__")
    return found if is_followed(found) else None


def _is_ours(function: Any) -> bool:
    return type(function) is types.FunctionType and not is_followed(function)


@_for_each_class
def _computed(kind: type) -> frozenset[str]:
    """The names of the attributes that code computes or stores, with the hooks that do so."""
    hooks = "__getattr__", "__getattribute__", "__setattr__"
    return frozenset(
        name
        for name, x in _members(kind)
        if (is_followed(x) if name in hooks else _getter(x) is not None)
    )


@_for_each_class
def _is_simple_owner(kind: type) -> bool:
    is_special = kind is np.ndarray or kind is super or issubclass(kind, type)
    return not (is_special or _computed(kind) or _has_stand_in(kind))


def attribute(caller: Caller, x: Any, name: str) -> Any:
    """As `getattr`, with the code that it runs adapted."""
    kind = type(x)
    if kind is super:
        return _inherited(caller, x, name)
    if (
        name not in (computed := _computed(kind))
        and not {"__getattr__", "__getattribute__"} & computed
    ):
        return getattr(x, name)
    try:
        if "__getattribute__" in computed:
            return caller[types.MethodType(member(kind, "__getattribute__"), x)](name)
        return _described(caller, x, name, member(kind, name) if name in computed else None)
    except AttributeError:
        if (fallback := member(kind, "__getattr__")) is None:
            raise
    return caller[types.MethodType(fallback, x)](name)


def _described(caller: Caller, x: Any, name: str, descriptor: Any) -> Any:
    getter, kind = _getter(descriptor), type(descriptor)
    if getter is None or (member(kind, "__set__") is None and name in getattr(x, "__dict__", ())):
        return member(type(x), "__getattribute__")(x, name)
    if kind is functools.cached_property:
        return vars(x).setdefault(name, caller[types.MethodType(getter, x)]())
    if issubclass(kind, property) and getter is descriptor.fget:
        return caller[types.MethodType(getter, x)]()
    touch(x)
    return caller[types.MethodType(getter, descriptor)](x, type(x))


def _inherited(caller: Caller, parent: Any, name: str) -> Any:
    order, x = getattr(parent.__self_class__, "__mro__", ()), parent.__self__
    later = order[order.index(parent.__thisclass__) + 1 :] if order else ()
    found = next((vars(base)[name] for base in later if name in vars(base)), None)
    if type(found) is property and found.fget and not isinstance(x, type):
        return caller[found.fget](x)
    return getattr(parent, name)


def assign(caller: Caller, x: Any, name: str, value: Any) -> None:
    """As `setattr`, with the code that it runs adapted."""
    kind = type(x)
    if kind is np.ndarray:
        if name in ("real", "imag", "flat"):
            _, x, value = caller.hooks.store_item[value, x, None]
    elif author_of(str(kind.__module__)) is not Author.PYTHON or kind is types.SimpleNamespace:
        touch(x)
    if "__setattr__" in (computed := _computed(kind)):
        caller[types.MethodType(member(kind, "__setattr__"), x)](name, value)
    else:
        _store(caller, x, name, value, setattr, name in computed)


def _store(caller: Caller, x: Any, name: str, value: Any, plain: Any, may_run: bool = True) -> None:
    descriptor: Any = member(type(x), name) if may_run else None
    if is_followed(setter := member(type(descriptor), "__set__")):
        caller[types.MethodType(setter, descriptor)](x, value)
    elif setter is property.__set__ and descriptor.fset:
        caller[types.MethodType(descriptor.fset, x)](value)
    else:
        plain(x, name, value)


class _Owner:
    """Stands for an object while one of its attributes is read or assigned."""

    __slots__ = ("_both",)

    def __init__(self, caller: Caller, x: Any) -> None:
        object.__setattr__(self, "_both", (caller, x))

    def __getattribute__(self, name: str) -> Any:
        caller, x = object.__getattribute__(self, "_both")
        return attribute(caller, x, name)

    def __setattr__(self, name: str, value: Any) -> None:
        caller, x = object.__getattribute__(self, "_both")
        assign(caller, x, name, value)


class _Operand:
    """Stands for the left or the only operand of an operator."""

    __slots__ = ("_caller", "_x")

    def __init__(self, caller: Caller, x: Any) -> None:
        self._caller, self._x = caller, x


def _special(caller: Caller, x: Any, name: str, *args: Any) -> Any:
    method = member(type(x), name)
    if is_followed(method):
        return caller[types.MethodType(method, x)](*args)
    if method is None or isinstance(x, list | tuple | str):  # A sequence is asked last.
        return NotImplemented
    return method.__get__(x, type(x))(*args)


def _yields(a: Any, b: Any) -> bool:
    """Whether NumPy would leave an operation to `b`, if the traced `a` were plain."""
    if isinstance(b, np.ndarray | Value | Handle):
        return False
    return isinstance(a, Value) or (type(a) is Array and hasattr(b, "__array_priority__"))


def _binary(name: str, in_place: bool = False) -> Callable[[_Operand, Any], Any]:
    reflected = f"__{_SWAPPED[name]}__" if name in _SWAPPED else f"__r{name}__"
    plain = getattr(operator, f"__{'i' * in_place}{name}__")

    def method(self: _Operand, b: Any) -> Any:
        a, b = stand_in_for(self._x), stand_in_for(b)
        attempts = [(a, f"__{name}__", b), (b, reflected, a)]
        if type(a) is type(b) and name not in _SWAPPED:
            del attempts[1]
        elif _yields(a, b) or (
            type(a) in type(b).__mro__[1:]
            and (name in _SWAPPED or member(type(b), reflected) is not member(type(a), reflected))
        ):
            attempts.reverse()
        if in_place and isinstance(a, list):
            return plain(a, b)
        for x, special, other in [(a, f"__i{name}__", b)] * in_place + attempts:
            if (result := _special(self._caller, x, special, other)) is not NotImplemented:
                return result
        return plain(a, b)

    return method


def _unary(name: str, plain: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: _Operand, *args: Any) -> Any:
        x = stand_in_for(self._x)
        if is_followed(member(type(x), name)):
            return _special(self._caller, x, name, *(resolved_in(args) if MIRRORS else args))
        return plain(x, *args)

    return method


for _name in (*ARITHMETIC, *COMPARISONS):
    setattr(_Operand, f"__{_name}__", _binary(_name))
for _name in ARITHMETIC:
    setattr(_Operand, f"__i{_name}__", _binary(_name, in_place=True))
for _name in ("neg", "abs", "getitem", "setitem"):
    setattr(_Operand, f"__{_name}__", _unary(f"__{_name}__", getattr(operator, _name)))
_Operand.__iter__ = _unary("__iter__", iter)  # type: ignore[attr-defined]


class _Hook:
    #: Testing for these in the code is quicker than the hook, but makes it slower to rewrite.
    _PASSES: tuple[frozenset[type], ...] = ()

    def __init__(self, caller: Caller) -> None:
        self.caller, self.passes = caller, self._PASSES if caller.is_users else ()

    def __reduce__(self) -> Any:
        return type(self), (self.caller,)

    def pair(self, a: Any, b: Any) -> tuple[Any, Any]:
        if MIRRORS:
            a = resolved(a) if type(a) is np.ndarray else a
            b = resolved_in(b) if type(b) is np.ndarray or type(a) in (Array, np.ndarray) else b
        if (is_masked(b) and holds_values(a)) or (
            is_masked(a) and (holds_values(b) or type(b) is Masked)
        ):
            return b, as_masked(a)
        if _has_operators(type(a)) or _has_operators(type(b)):
            return b, _Operand(self.caller, a)
        return b, a


class _Comparison(_Hook):
    _PASSES = _SCALARS, _SCALARS

    def __getitem__(self, operands: tuple[Any, Any]) -> tuple[Any, Any]:
        a, b = operands
        if type(a) in ATOMS and type(b) in ATOMS:
            return b, a
        if breaks_ties.get() and not self.caller.is_users:
            return self.pair(_off_tie(a, b), _off_tie(b, a))
        return self.pair(a, b)


def _off_tie(x: Any, other: Any) -> Any:
    """A constant that equals a traced scalar, moved to the float below."""
    is_tie = isinstance(x, int | float) and isinstance(other, Value) and primal(other) == x
    return math.nextafter(x, -math.inf) if is_tie else x


class _Operator(_Hook):
    _PASSES = _SCALARS, _SCALARS

    def __getitem__(self, operands: tuple[Any, Any]) -> tuple[Any, Any]:
        a, b = operands
        if type(a) in _SCALARS and type(b) in _SCALARS:
            return b, a
        if type(a) is str and not _has_operators(type(b)):
            return refusals.shown(b), a
        b, a = self.pair(a, b)
        if self.caller.is_eager and type(a) in _NUMBERS and type(b) in _NUMBERS:
            if type(a) is np.ndarray:
                return b, a.view(Constant)
            if type(b) is np.ndarray:
                return b.view(Constant), a
        return b, a


class _InPlace(_Hook):
    _PASSES = _SCALARS, _SCALARS

    def __getitem__(self, operands: tuple[Any, Any]) -> tuple[Any, Any]:
        a, b = operands
        if type(a) in _SCALARS or type(a) is str:
            return self.caller.hooks.operator[operands]
        b, a = self.pair(a, b)
        return b, writable(a, b) if type(a) is np.ndarray and holds_values(b) else a


class _Unary(_Hook):
    def __getitem__(self, x: Any) -> Any:
        x = self.caller.hooks.iterable[x]
        return x.view(Constant) if type(x) is np.ndarray and self.caller.is_eager else x


class _Iterable(_Hook):
    def __getitem__(self, x: Any) -> Any:
        if type(x) is np.ndarray:
            return resolved(x) if MIRRORS else x
        return _Operand(self.caller, x) if _has_operators(type(x)) else x


class _Index(_Hook):
    _PASSES = (frozenset({Array, list, tuple, dict, str}),)

    def __getitem__(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        x, key = operands[0], operands[1]
        kind = type(x)
        if kind is Array or kind is list or kind is tuple or kind is dict:
            return operands[::-1]
        if kind is np.ndarray:
            x = resolved(x) if MIRRORS else x
            key = slice(*operands[1:]) if len(operands) > 2 else key
            parts = key if type(key) is tuple else (key,)
            if type(x) is np.ndarray and type(key) is not int and any(map(is_traced_part, parts)):
                x = Array(x, Borrowed(x))
        elif issubclass(kind, Value):
            x = Scalar(x)
        elif _has_operators(kind):
            x = _Operand(self.caller, x)
        return *operands[:0:-1], x


class _StoreItem(_Hook):
    def __getitem__(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        item, x = operands[0], operands[1]
        kind = type(x)
        if kind is np.ndarray or kind is Array:
            if MIRRORS:
                item, x = resolved_in((item, x))
            if type(x) is np.ndarray and x.dtype != object and holds_values(item):
                x = writable(x, item)
        elif kind is np.flatiter:
            x = self[item, x.base, None][1].flat
        elif _has_operators(kind):
            x = _Operand(self.caller, x)
        return *operands[:1:-1], x, item


class _LoadAttribute(_Hook):
    def __getitem__(self, x: Any) -> Any:
        kind = type(x)
        if _is_simple_owner(kind):
            return x
        if kind is np.ndarray:
            return resolved(x) if MIRRORS else x
        if issubclass(kind, type):
            author_of(str(x.__module__))  # This loads the twins.
            return stand_in_for(x) if id(x) in TWINS else x
        if (stand_in := stand_in_for(x)) is not x:
            return stand_in
        return _Owner(self.caller, x) if kind is super or _computed(kind) else x


class _LoadNumpyAttribute(_LoadAttribute):
    def __getitem__(self, x: Any) -> Any:
        return _AsNumpy(x) if issubclass(type(x), Value | Array) else super().__getitem__(x)


class _AsNumpy:
    """A traced number with the class that it stands for, and the attributes of an array."""

    __slots__ = ("_x",)

    def __init__(self, x: Any) -> None:
        self._x = x

    def __getattribute__(self, name: str) -> Any:
        x = object.__getattribute__(self, "_x")
        if name == "__class__":
            return type_of(x)
        return getattr(Scalar(x) if isinstance(x, Value) else x, name)


class _Parent(_Hook):
    def __getitem__(self, find: Any) -> Any:
        """`find` is the built-in `super`."""
        return lambda kind, x: _Owner(self.caller, find(kind, x))


class _StoreAttribute(_Hook):
    def __getitem__(self, operands: tuple[Any, Any]) -> tuple[Any, Any]:
        value, x = operands
        return _Owner(self.caller, x), value


class _Result(_Hook):
    def __getitem__(self, x: Any) -> Any:
        return resolved_in(x) if MIRRORS else x


class _Caught(_Hook):
    def __getitem__(self, error: BaseException) -> BaseException:
        if not self.caller.is_users:
            note_caught(error)
        return error


def _getattr(caller: Caller, x: Any, name: str, default: Any = _MISSING, /) -> Any:
    owner = (caller.hooks.numpy_owner if name in OF_NUMPY else caller.hooks.owner)[x]
    return getattr(owner, name) if default is _MISSING else getattr(owner, name, default)


def _sum(caller: Caller, items: Any, /, start: Any = 0) -> Any:
    terms = [caller.hooks.result[x] for x in caller.hooks.iterable[items]]
    if not any(_has_operators(type(x)) for x in terms):
        return sum(terms, start)
    return functools.reduce(lambda a, b: _Operand(caller, a) + b, terms, start)


def _copy(caller: Caller, x: Any) -> Any:
    if is_followed(method := member(type(x), "__copy__")):
        return caller[method](x)
    return copy.copy(caller.hooks.iterable[x] if type(x) is np.ndarray else x)


def _deep_copy(caller: Caller, x: Any, memo: dict[int, Any] | None = None) -> Any:
    memo = {} if memo is None else memo
    if is_followed(method := member(type(x), "__deepcopy__")) and id(x) not in memo:
        return memo.setdefault(id(x), caller[method](x, memo))
    for array in reached([x], 20_000) if MIRRORS else ():
        if type(array) is np.ndarray:
            memo.setdefault(id(array), resolved(array).copy())
    return copy.deepcopy(x, memo)


def _set_plainly(caller: Caller, x: Any, name: str, value: Any, /) -> None:
    touch(x)
    _store(caller, x, name, value, object.__setattr__)


SPECIAL |= {
    id(getattr): _getattr,
    id(hasattr): lambda caller, x, name, /: _getattr(caller, x, name, _ABSENT) is not _ABSENT,
    id(setattr): assign,
    id(object.__setattr__): _set_plainly,
    id(abs): lambda caller, x, /: abs(caller.hooks.operand[x]),
    id(sum): _sum,
    id(copy.copy): _copy,
    id(copy.deepcopy): _deep_copy,
}
for _caller in (USER, LIBRARY, EAGER_LIBRARY):
    _caller.hooks = Hooks(
        callee=_caller,
        operator=_Operator(_caller),
        in_place=_InPlace(_caller),
        comparison=_Comparison(_caller),
        operand=_Unary(_caller),
        index=_Index(_caller),
        store_item=_StoreItem(_caller),
        owner=_LoadAttribute(_caller),
        numpy_owner=_LoadNumpyAttribute(_caller),
        parent=_Parent(_caller),
        store_attribute=_StoreAttribute(_caller),
        iterable=_Iterable(_caller),
        result=_Result(_caller),
        caught=_Caught(_caller),
    )
