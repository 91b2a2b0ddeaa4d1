"""`Array`: the mutable handle through which users hold an array-valued `Dual`, `Adjoint` or node.

An array is a `Cell`; a view is a parent array and the NumPy call that made it. A write replaces
the cell's value, and every view notices by the cell's version. So aliasing has NumPy's meaning,
while modes and domains see only immutable values. `wrap` and `wrap_writable` make handles.
"""

from __future__ import annotations

import copy
import functools
import gc
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from dualad._array import ragged
from dualad._array.callers import refuse_shuffle
from dualad._array.cell import Cell, Window
from dualad._array.convert import as_array, as_operands
from dualad._array.export import to_ndarray
from dualad._array.indices import constant_key
from dualad._array.lookups import Places, is_traced_part, traced_places
from dualad._array.protocol import ARITHMETIC, ArrayLike
from dualad._array.registry import UFUNCS, read_only
from dualad._array.views import (
    BasicIndex,
    Layout,
    Rearrangement,
    Shadow,
    arrange,
    basic_index,
    layout_in,
    layout_of,
    rearrange,
)
from dualad._core.values import (
    Handle,
    Number,
    Shape,
    Traced,
    Value,
    common_domain,
    defensive_copy,
    dtype_of,
    is_tracer,
    lift,
    promote,
    shape_of,
    unwrap,
)
from dualad._rules.chain import WHERE
from dualad._rules.complexes import COMPLEX
from dualad._rules.indexing import GATHER, UPDATE
from dualad._rules.integers import cast_to
from dualad._rules.structure import broadcast, reshape, take
from dualad.errors import no_rule

_new = object.__new__
#: A version that no cell has
_NEVER = -1
_NO_ROW = np.empty(0)


class Array(Handle, ArrayLike):
    # With a __dict__, `w.value = ...` would hide the value's own attribute and change nothing.
    __slots__ = (
        "__weakref__",
        "_cell",
        "_is_viewed",
        "_origin",
        "_place",
        "_rows",
        "_seen",
        "_seen_at",
        "_shape",
    )  # fmt: skip
    #: For a view, its parent and the call that made it from that
    _origin: tuple[Array, Rearrangement] | None
    #: Where it lies in the cell; `_located` works that out when it is first needed.
    _place: tuple[Shadow, Layout] | None
    #: For a view, the value last read and the cell's version at that time. It is unset while
    #: that version is `_NEVER`.
    _seen: Number
    _seen_at: int
    #: For each `self[i]` that was made, its index, `_seen` and `_seen_at`: loops ask for it again.
    _rows: dict[int, tuple[BasicIndex, Number, int]] | None

    def __init__(self, value: Number, cell: Cell | None = None) -> None:
        self._cell = cell or Cell(value)
        self._shape: Shape = value.shape
        self._origin = self._place = self._rows = None
        self._seen_at = _NEVER

    @property
    def shape(self) -> Shape:
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        """The array becomes a view of a new handle, which takes its place as the others' parent."""
        old = _new(Array)
        old._cell, old._shape, old._origin = self._cell, self._shape, self._origin
        old._place, old._rows, old._seen_at = self._place, None, _NEVER
        view = old._view(operator.methodcaller("reshape", shape))
        if view._cell is not self._cell:
            raise AttributeError("Incompatible shape for in-place modification.")
        if getattr(self, "_is_viewed", False):  # Views are many, so no list of them is kept.
            origins = [x for x in gc.get_referrers(self) if type(x) is tuple]
            for child in gc.get_referrers(*origins):
                if type(child) is Array and child._origin and child._origin[0] is self:
                    child._origin, old._is_viewed = (old, child._origin[1]), True
        self._shape, self._origin, self._place = view._shape, view._origin, view._place
        self._rows, self._seen_at = None, _NEVER

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self._cell.value)

    @property
    def flags(self) -> Any:
        """A copy of them: assigning one changes nothing."""
        return self._shadow.view().flags

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(step * self.itemsize for step in self._shadow.strides)

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, item: Any) -> None:
        Flat(self)[:] = item

    @property
    def base(self) -> Array | None:
        return None if self._origin is None else Array(self._cell.value, self._cell)

    def _read(self) -> Number:
        cell = self._cell
        if self._origin is None:
            return cell.read() if cell.is_pending else cell.value
        version = cell.version
        if self._seen_at != version:
            parent, call = self._origin
            if cell.is_pending and 2 * self.size <= cell.positions.size:
                self._seen = cell.read_part(self._positions())  # the writes stay unmerged
            elif parent._origin is None and type(call) is BasicIndex:
                self._seen = call.of(cell.read())
            else:
                self._refresh(version)
            self._seen_at = version
        return self._seen

    def _refresh(self, version: int) -> None:
        """Make again each stale view on the way here. A loop, since the chain may be long."""
        stale, array = [], self
        while array._origin is not None and array._seen_at != version:
            parent, call = array._origin
            stale.append((array, call))
            array = parent
        value = self._cell.read() if array._origin is None else array._seen
        for view, call in reversed(stale):
            value = rearrange(value, call)
            view._seen, view._seen_at = value, version

    def _located(self) -> tuple[Shadow, Layout]:
        """This array as a view of the cell's shadow, and the layout of that."""
        if self._place is None:
            calls, array, root = [], self, self._cell.shadow
            while array._place is None and array._origin is not None:
                array, call = array._origin
                calls.append(call)
            shadow = root if array._place is None else array._shadow
            for call in reversed(calls):
                shadow = call(shadow)
            self._place = shadow, layout_in(root, shadow) or Layout(0, self._shape, shadow.strides)
        return self._place

    @property
    def _shadow(self) -> Shadow:
        shadow, _ = self._located()
        return shadow

    def _positions(self) -> np.ndarray[Any, Any]:
        """For each element, its flat position in the cell. It costs no time in their number."""
        if not self.size:
            return np.empty(self._shape, np.intp)
        _, (offset, shape, strides) = self._located()
        every = self._cell.positions
        step = every.itemsize
        return np.ndarray(shape, every.dtype, every, offset * step, [s * step for s in strides])

    def _alias(self, call: Rearrangement, shape: Shape) -> Array:
        view = _new(Array)
        view._cell, view._shape, view._origin = self._cell, shape, (self, call)
        view._place = view._rows = None
        self._is_viewed = True
        view._seen_at = _NEVER
        return view

    def _view(self, call: Rearrangement) -> Array:
        """`call(self)`: a view if NumPy would return one, else a copy."""
        cell, shadow = self._cell, call(self._shadow)
        layout = layout_in(cell.shadow, shadow)
        if layout is None:
            return Array(as_array(rearrange(self._read(), call)))
        view = self._alias(call, layout.shape)
        view._place = shadow, layout
        if self._origin is None and not cell.is_pending:
            view._seen, view._seen_at = arrange(cell.value, cell.shadow, layout), cell.version
        return view

    def _position(self, key: tuple[Any, ...]) -> int | None:
        """The position in the cell of the one element that `key` names, if it names one."""
        if len(key) != len(self._shape):
            return None
        for i in key:
            if type(i) is not int and not isinstance(i, np.integer):
                return None
        _, (position, _, strides) = self._place or self._located()
        for i, length, stride in zip(key, self._shape, strides, strict=True):
            if not -length <= i < length:
                return None
            position += int(i) % length * stride
        return position

    def _row(self, i: int) -> Array:
        if self._rows is None:
            self._rows = {}
        index, seen, seen_at = self._rows.get(i) or (BasicIndex((i,), self._shape), _NO_ROW, _NEVER)
        view, cell = self._alias(index, index.shape), self._cell
        if seen_at == cell.version:
            view._seen, view._seen_at = seen, seen_at
        elif not cell.is_pending:
            self._rows[i] = index, view._read(), cell.version
        return view

    def __getitem__(self, key: Any) -> Any:
        shape = self._shape
        if type(key) is int and shape and -shape[0] <= key < shape[0]:
            if len(shape) > 1:
                return self._row(key)
            if self._origin is None:
                found = self._cell.elements.get(key)
                return self._cell.read_element(key % shape[0]) if found is None else found
        parts = key if type(key) is tuple else (key,)
        if type(key) is not slice and (position := self._position(parts)) is not None:
            return self._cell.read_element(position)
        if (index := basic_index(parts, shape)) is not None:
            return self._alias(index, index.shape) if shape else self._view(index)
        if (traced := self._places(parts)) is not None:
            return self._at_places(*traced, any(part is ... for part in parts))
        if (view := ragged.sliced(self, key)) is not None:
            return view
        parts = constant_key(key)
        if not any(isinstance(part, np.ndarray | bool | np.bool_) for part in parts):
            return self._view(operator.itemgetter(parts))
        return wrap_writable(self._cell.read_part(np.asarray(self._positions()[parts])))

    def _places(self, key: tuple[Any, ...]) -> tuple[Cell, Places] | None:
        """For a key with traced indices: a cell, and the places in it that the key names.

        As far as it can be, that is the cell under a window, so that `a[i][j]` costs no row.
        """
        if not any(map(is_traced_part, key)):
            return None
        cell, every = self._cell, self._positions()
        if type(cell) is Window and every.size:
            table = cell.places.table.reshape(-1)[every]
            if (layout := layout_of(table)) and (
                places := traced_places(key, table, layout.strides)
            ):
                return cell._owner, places.shifted(cell.places.start)
        places = traced_places(key, every, self._located()[1].strides)
        return places and (cell, places)

    def _at_places(self, cell: Cell, places: Places, has_ellipsis: bool) -> Any:
        value = GATHER(cell.read(), places.positions)
        if not places.is_basic or not (value.shape or has_ellipsis):
            return wrap_writable(value)
        view = Array(value, Window(cell, places))
        is_writable = self._origin is None or self._shadow.flags.writeable
        return view if is_writable else view._view(read_only)

    def __setitem__(self, key: Any, item: Any) -> None:
        parts = key if type(key) is tuple else (key,)
        if type(key) is not int and slice in map(type, parts) and ragged.store(self, key, item):
            return
        value = self._admit(item)
        position = self._position(parts)
        if position is not None and not shape_of(value):
            self._cell.write_element(position, value)
        elif _is_mask(key, self._shape) and not shape_of(value):
            self._store(WHERE(key, value, self))
        elif (found := self._places(parts)) is not None:
            (cell, places), positions = found, found[1].positions
            if type(item) is Array and item._is_window(cell, places):  # `a[i] += b`
                return
            value = _fit(value, shape_of(positions))
            cell.write(None, UPDATE(cell.read(), positions, value, places.is_basic))
        else:
            positions = np.asarray(self._positions()[constant_key(key)])
            if type(item) is Array and item._shows(self._cell, positions):  # `a[1:] += b`
                return
            if type(key) is int and type(item) is Array and item._cell is self._cell:
                refuse_shuffle()
            value = _fit(value, positions.shape)
            if not self._write_block(basic_index(parts, self._shape), value):
                self._cell.write(positions, value)

    def _write_block(self, index: Any, value: Number) -> bool:
        """Write at `index` if that is a large block of an array that is no view."""
        is_large = self._origin is None and type(index) is BasicIndex and index.is_large_block
        if is_large and not self._cell.writes_in_place(value):
            self._cell.write(None, index.replaced(self._cell.read(), value))
            return True
        return False

    def _is_window(self, owner: Cell, places: Places) -> bool:
        cell = self._cell
        if self._origin is not None or type(cell) is not Window or cell._owner is not owner:
            return False
        own, other = cell.places.start, places.start
        is_same = (
            isinstance(own, Value)
            and isinstance(other, Value)
            and own._identity() == other._identity()
        )
        return is_same and np.array_equal(cell.places.table, places.table)

    def _shows(self, cell: Cell, positions: np.ndarray[Any, Any]) -> bool:
        return self._cell is cell and np.array_equal(self._positions(), positions)

    def _store(self, item: Any) -> Array:
        """Overwrite all elements."""
        value = _fit(self._admit(item), self._shape)
        if self._origin is None:
            self._cell.write(None, value)
            return self
        parent, call = self._origin
        if not parent._write_block(call, value):
            self._cell.write(self._positions(), value)
        if parent._origin is None and type(call) is BasicIndex:  # no element shows twice
            self._seen, self._seen_at = defensive_copy(value), self._cell.version
        return self

    def _admit(self, item: Any) -> Number:
        """`item` as a number that may be written into this array."""
        if self._origin is not None:
            shadow, _ = self._place or self._located()
            if not shadow.flags.writeable:
                raise ValueError("assignment destination is read-only")
        held = self._cell.value
        value = as_operands((item, held))[0]
        kind, own = dtype_of(value).kind, dtype_of(held).kind
        if isinstance(value, Traced) and own != "c":
            return cast_to(dtype_of(held))(value)
        if own in "biu" and not isinstance(value, Value):
            converted = np.empty(shape_of(value), dtype_of(held))
            converted[...] = value
            return converted[()]
        if own in "fc" and kind in "biuf" + own:
            if not isinstance(value, Value):
                return lift(value, held)
            value = promote(value, common_domain([held]))
            return value if kind == own else WHERE(True, value, lift(0, held))
        if kind != own:
            raise TypeError(f"cannot write {dtype_of(value)} into a traced {dtype_of(held)} array")
        return value

    def fill(self, value: Any) -> None:
        self._store(value)

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self._store(np.sort(self, *args, **kwargs))

    def partition(self, *args: Any, **kwargs: Any) -> None:
        self._store(np.partition(self, *args, **kwargs))

    def setflags(self, write: bool | None = None) -> None:
        """The flags of a traced array do not change."""

    def view(self, dtype: Any = np.ndarray, type: Any = np.ndarray) -> Array:
        if type is not np.ndarray or not (dtype is np.ndarray or dtype == self.dtype):
            raise no_rule("ndarray.view as another type")
        return self._view(np.ndarray.view)

    def tolist(self) -> Any:
        return np.array(self).tolist()

    __array__ = to_ndarray

    def __index__(self) -> int:
        if self._shape:
            raise TypeError("only a scalar can be an index")
        value: Any = self._read()  # not every number can be an index
        return operator.index(value)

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
            if not isinstance(value, Value) and hasattr(value, name):
                return getattr(read_only(value), name)
            if callable(getattr(np.ndarray, name, None)):
                return functools.partial(_refuse_method, name)
        raise AttributeError(f"a traced array has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        """With those attributes, so that a notebook completes them."""
        own = (name for name in dir(type(self._cell.value)) if not name.startswith("_"))
        return sorted({*super().__dir__(), *own})

    def __copy__(self) -> Array:
        return Array(self._read())

    def __deepcopy__(self, memo: dict[int, Any]) -> Array:
        return Array(copy.deepcopy(self._read(), memo))

    def __reduce__(self) -> Any:
        return self._read().__reduce__()

    def __setstate__(self, state: Any) -> None:
        """Unpickling has just made this array and its value, so nothing else holds either."""
        value = self._read()
        value.__setstate__(state)  # type: ignore[union-attr]
        Array.__init__(self, value)

    def __repr__(self) -> str:
        return repr(self._read())

    def __str__(self) -> str:
        return str(self._read())


class Flat:
    """`ndarray.flat`."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def _key(self, key: Any) -> Any:
        return np.unravel_index(np.arange(len(self))[constant_key(key)], self._array.shape)

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Number]:
        return (self._array[index] for index in np.ndindex(self._array.shape))

    def __getitem__(self, key: Any) -> Any:
        return self._array[self._key(key)]

    def __setitem__(self, key: Any, item: Any) -> None:
        where, values = self._key(key), as_array(item)
        repeated = np.resize(np.arange(values.size), np.shape(where[0]))
        self._array[where] = take(values, repeated)


class Scalar(Array):
    """A scalar that can be indexed, as in `x.sum(axis=-1)[..., None]`. `+=` rebinds it."""

    __slots__ = ()

    def _view(self, call: Rearrangement) -> Array:
        return Array(as_array(rearrange(self._read(), call)))

    def _admit(self, item: Any) -> Number:
        raise TypeError("a scalar does not support item assignment")


def _in_place(name: str) -> Callable[[Array, Any], Any]:
    def method(self: Array, other: Any) -> Any:
        result = UFUNCS[name](self, other)
        if type(self) is Scalar:
            return result
        if shape_of(result) != self.shape:
            raise ValueError(f"a result of shape {result.shape} does not fit shape {self.shape}")
        if is_tracer(unwrap(result)) and not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"a result of type {result.dtype} does not fit type {self.dtype}")
        return self._store(result)

    return method


for _symbol, _name in ARITHMETIC.items():
    setattr(Array, f"__i{_symbol}__", _in_place(_name))


def _fixed(name: str) -> property:
    """An attribute that users of other libraries assign to."""

    def refuse(self: Array, _: Any) -> None:
        raise AttributeError(
            f"`.{name}` cannot be assigned. Make a new number, as in "
            "w = Adjoint(w.value - rate * w.grad). To clear a gradient, call w.zero_grad()."
        )

    return property(lambda self: self.__getattr__(name), refuse)


for _name in ("value", "grad", "tangent"):
    setattr(Array, _name, _fixed(_name))


def _store_real(array: Array, item: Any) -> None:
    is_complex = array.dtype.kind == "c"
    array._store(COMPLEX(*np.broadcast_arrays(item, array.imag)) if is_complex else item)


def _store_imag(array: Array, item: Any) -> None:
    if array.dtype.kind != "c":
        raise TypeError("array does not have imaginary part to set")
    array._store(COMPLEX(*np.broadcast_arrays(array.real, item)))


for _name, _setter in (("real", _store_real), ("imag", _store_imag)):
    setattr(Array, _name, getattr(ArrayLike, _name).setter(_setter))


def _refuse_method(name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise no_rule(f"ndarray.{name}")


def _fit(value: Number, shape: Shape) -> Number:
    """Broadcast as assignment does, which also drops leading axes of length 1."""
    given = shape_of(value)
    while len(given) > len(shape) and given[0] == 1:
        given = given[1:]
    return broadcast(reshape(value, given), shape)


def _is_mask(key: Any, shape: Shape) -> bool:
    return isinstance(key, ArrayLike | np.ndarray) and key.shape == shape and key.dtype.kind == "b"


def wrap(x: Number) -> Any:
    """A number as users hold it: an array-valued `Value` gets a handle."""
    return Array(x) if isinstance(x, Value) and x.shape else x


def wrap_writable(x: Any) -> Any:
    """As `wrap`, for what was computed from handles: a plain real array gets one too.

    `np.zeros_like(x) + 1` holds no derivative yet, but one may be written into it.
    """
    if isinstance(x, Value):
        return Array(x) if x.shape else x
    return Array(x) if type(x) is np.ndarray and x.ndim and x.dtype.kind in "fc" else x
