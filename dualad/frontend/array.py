"""`Array`: the mutable handle through which users hold an array-valued `Dual`, `Adjoint` or node.

An array is a `Cell`; a view is a parent array and the NumPy call that made it. A write replaces
the cell's value, and every view notices by the cell's version. So aliasing has NumPy's meaning,
while modes and domains see only immutable values.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dualad.core.values import (
    Handle,
    Number,
    Shape,
    Value,
    dtype_of,
    lift,
    promote,
    richest,
    shape_of,
)
from dualad.errors import no_rule
from dualad.frontend.cell import Cell
from dualad.frontend.convert import as_number, as_operands
from dualad.frontend.protocol import ARITHMETIC, ArrayLike
from dualad.frontend.registry import FUNCTIONS, UFUNCS
from dualad.frontend.views import Layout, Rearrangement, Shadow, by_positions, layout_in, rearrange
from dualad.rules.chain import WHERE
from dualad.rules.structure import broadcast, is_boolean, reshape


class Array(Handle, ArrayLike):
    __slots__ = ("_cell", "_layout", "_origin", "_seen", "_shadow", "_shape")

    def __init__(self, value: Number) -> None:
        self._cell = Cell(value)
        self._shape = shape_of(value)
        # For a view: how it was made, where it lies in the cell, and (version, value) last read
        self._origin: tuple[Array, Rearrangement] | None = None
        self._shadow: Shadow | None = None
        self._layout: Layout | None = None
        self._seen: tuple[int, Number] = (-1, None)

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self._read())

    @property
    def flat(self) -> Iterator[Number]:
        return (self[index] for index in np.ndindex(self._shape))

    def _read(self) -> Number:
        version = self._cell.version
        stale, array = [], self
        while array._origin is not None and array._seen[0] != version:
            stale.append((array, array._origin[1]))
            array = array._origin[0]
        value = self._cell.read() if array._origin is None else array._seen[1]
        for view, call in reversed(stale):
            value = rearrange(value, call)
            view._seen = version, value
        return value

    def _located(self) -> tuple[Shadow, Layout]:
        if self._shadow is None or self._layout is None:
            self._shadow = self._cell.shadow
            self._layout = Layout(0, self._shape, self._shadow.strides)
        return self._shadow, self._layout

    def _view(self, call: Rearrangement) -> Array:
        """`call(self)`: a view if NumPy would return one, else a copy."""
        shadow = call(self._located()[0])
        layout = layout_in(self._cell.shadow, shadow)
        if layout is None:
            return Array(rearrange(self._read(), call))
        view = Array.__new__(Array)
        view._cell, view._shape, view._seen = self._cell, layout.shape, (-1, None)
        view._origin, view._shadow, view._layout = (self, call), shadow, layout
        return view

    def _position(self, key: Any) -> int | None:
        """The position in the cell of the one element that `key` names, if it names one."""
        key = key if type(key) is tuple else (key,)
        if len(key) != len(self._shape):
            return None
        position, _, strides = self._located()[1]
        for i, length, stride in zip(key, self._shape, strides, strict=True):
            if not (type(i) is int or isinstance(i, np.integer)) or not -length <= i < length:
                return None
            position += int(i) % length * stride
        return position

    def __getitem__(self, key: Any) -> Any:
        position = self._position(key)
        if position is not None:
            return self._cell.read_element(position)
        key = _constant_key(key)
        if any(isinstance(part, np.ndarray | bool | np.bool_) for part in key):
            return expose(by_positions(self._read(), operator.itemgetter(key)))
        return self._view(operator.itemgetter(key))

    def __setitem__(self, key: Any, item: Any) -> None:
        value = self._admit(item)
        position = self._position(key)
        if position is not None and not shape_of(value):
            self._cell.write_element(position, value)
        elif _is_mask(key, self._shape) and not shape_of(value):
            self._store(WHERE(key, value, self))
        else:
            positions = np.asarray(self._located()[1].positions()[_constant_key(key)])
            self._cell.write(positions, _fit(value, positions.shape))

    def _store(self, item: Any) -> Array:
        """Overwrite all elements."""
        value = _fit(self._admit(item), self._shape)
        self._cell.write(self._located()[1].positions() if self._origin else None, value)
        return self

    def _admit(self, item: Any) -> Number:
        """`item` as a number that may be written into this array."""
        if self._shadow is not None and not self._shadow.flags.writeable:
            raise ValueError("assignment destination is read-only")
        held = self._cell._value
        value = as_operands((item, held))[0]
        kind, own = dtype_of(value).kind, dtype_of(held).kind
        if own in "fc" and kind in "biuf":
            if not isinstance(value, Value):
                return lift(value, held)
            value = promote(value, richest([held]))
            return value if kind == own else WHERE(True, value, lift(0, held))
        if kind != own:
            raise TypeError(f"cannot write {dtype_of(value)} into a traced {dtype_of(held)} array")
        return value

    def fill(self, value: Any) -> None:
        self._store(value)

    def tolist(self) -> Any:
        return (np.asarray(self) if is_boolean(self) else self._objects()).tolist()

    def _objects(self) -> np.ndarray[Any, Any]:
        objects = np.empty(self._shape, object)
        for index in np.ndindex(self._shape):
            objects[index] = self[index]
        return objects

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        """An object array of scalars, with which `np.asarray(x)` and `M.dot(x)` work, slowly."""
        value = self._read()
        if not isinstance(value, Value):
            return np.array(value, dtype)
        if is_boolean(value):
            return np.array(value._plain(), dtype)
        if dtype is not None and np.dtype(dtype).kind != "O":
            value._refuse_conversion()  # type: ignore[attr-defined]
        objects = self._objects()
        if not copy:  # the user takes it for an alias, so neither side may be written
            objects.flags.writeable = False
            self._cell.lend(objects)
        return objects

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("len() of unsized object")
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        value = self._read()
        return item in value if hasattr(value, "__contains__") else bool(np.any(self == item))

    def __bool__(self) -> bool:
        return bool(self._read())

    def __getattr__(self, name: str) -> Any:
        """The attributes of the value's own type, such as `tangent` and `backward`."""
        if not name.startswith("_"):
            value = self._read()
            if isinstance(value, Value) and hasattr(type(value), name):
                return getattr(value, name)
            if callable(getattr(np.ndarray, name, None)):
                return lambda *_, **__: _raise(no_rule(f"ndarray.{name}"))
        raise AttributeError(f"a traced array has no attribute {name!r}")

    def __copy__(self) -> Array:
        return Array(self._read())

    def __deepcopy__(self, memo: dict[int, Any]) -> Array:
        return Array(copy.deepcopy(self._read(), memo))

    def __reduce__(self) -> Any:
        return self._read().__reduce__()

    def __repr__(self) -> str:
        return repr(self._read())

    def __str__(self) -> str:
        return str(self._read())


class Scalar(Array):
    """A scalar that can be indexed, as in `x.sum(axis=-1)[..., None]`. `+=` rebinds it."""

    __slots__ = ()

    def _view(self, call: Rearrangement) -> Array:
        return Array(rearrange(self._read(), call))

    def _admit(self, item: Any) -> Number:
        raise TypeError("a scalar does not support item assignment")


def _in_place(name: str) -> Callable[[Array, Any], Any]:
    def method(self: Array, other: Any) -> Any:
        result = UFUNCS[name](self, other)
        if type(self) is Scalar:
            return result
        if shape_of(result) != self.shape:
            raise ValueError(f"a result of shape {result.shape} does not fit shape {self.shape}")
        return self._store(result)

    return method


for _symbol, _name in ARITHMETIC.items():
    setattr(Array, f"__i{_symbol}__", _in_place(_name))


def _raise(error: Exception) -> None:
    raise error


def _fit(value: Number, shape: Shape) -> Number:
    """Broadcast as assignment does, which also drops leading axes of length 1."""
    given = shape_of(value)
    while len(given) > len(shape) and given[0] == 1:
        given = given[1:]
    return broadcast(reshape(value, given), shape)


def _is_mask(key: Any, shape: Shape) -> bool:
    return isinstance(key, ArrayLike | np.ndarray) and key.shape == shape and is_boolean(key)


def _constant_key(key: Any) -> tuple[Any, ...]:
    """An index as a tuple that later writes by the user cannot change."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, list | tuple | range | np.ndarray | ArrayLike):
            part = constant_index(part)
            part = int(part) if part.ndim == 0 and part.dtype.kind in "iu" else part
        parts.append(part)
    return tuple(parts)


def constant_index(index: Any) -> np.ndarray[Any, Any]:
    number = as_number(index)
    if isinstance(number, Value):
        if number._bottom() is not number:
            raise IndexError("a real number cannot be an index; use math.floor(x) or round(x)")
        number = number._plain()
    return np.array(number, np.intp if np.size(number) == 0 and not is_boolean(number) else None)


def expose(x: Number) -> Any:
    """A number as users hold it: an array-valued `Value` gets a handle."""
    return Array(x) if isinstance(x, Value) and x.shape else x


def implements(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register our version of NumPy's `functions`. It takes what users pass, returns a number."""

    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        def exposed(*args: Any, **kwargs: Any) -> Any:
            return expose(ours(*args, **kwargs))

        exposed.__wrapped__ = ours  # type: ignore[attr-defined]
        FUNCTIONS.update(dict.fromkeys(functions, exposed))
        return ours

    return register
