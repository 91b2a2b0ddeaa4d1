"""`Labelled`: a traced array with the labels, and so the meaning, of a pandas Series or DataFrame.

Whatever selects, reorders or aligns is done by pandas itself, on a *map*: a pandas object with the
same labels that holds flat positions. We then take those positions, so we cannot disagree with it.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dualad._array.array import Array, wrap_writable
from dualad._array.convert import as_array
from dualad._array.protocol import COMPARISONS, METHODS, ArrayLike
from dualad._array.registry import FUNCTIONS, UFUNCS
from dualad._core.levels import inside_transform
from dualad._core.pytrees import map_leaves
from dualad._core.values import Handle, Number, Shape, Value
from dualad._rules.chain import WHERE
from dualad._rules.structure import is_boolean, take
from dualad.errors import no_rule

_REARRANGING = frozenset(
    """drop filter get head reindex rename shift sort_index squeeze tail take to_frame
    transpose""".split()
)
_REDUCING = frozenset("sum prod mean var std min max".split())


def has_labels(x: Any) -> bool:
    """Whether `x` is a Series, a DataFrame or a `Labelled`, without importing pandas."""
    return hasattr(type(x), "iloc")


def is_pandas(x: Any) -> bool:
    return has_labels(x) and not isinstance(x, Labelled)


def _map_like(outline: Any) -> Any:
    positions = np.arange(outline.size).reshape(outline.shape)
    if outline.ndim == 1:
        return type(outline)(positions, outline.index, name=outline.name)
    return type(outline)(positions, outline.index, outline.columns)


def _is_traced(number: Value) -> bool:
    return inside_transform() or number._primal() is not number


def labelled_like(original: Any, x: Any) -> Any:
    """`x` with the labels of `original`, if that has any and the shapes agree."""
    if not has_labels(original) or np.shape(x) != original.shape:
        return x
    outline, number = original._map if isinstance(original, Labelled) else original, as_array(x)
    if isinstance(number, Value):  # outside all transforms, an `Interval` stays what it is
        return Labelled(number, outline) if _is_traced(number) else x
    named = {"name": outline.name} if outline.ndim == 1 else {"columns": outline.columns}
    return type(outline)(number, outline.index, **named)


class _Indexer:
    """`.loc` and its kin."""

    def __init__(self, owner: Labelled, name: str) -> None:
        self._owner, self._indexer = owner, getattr(owner._map, name)

    def __getitem__(self, key: Any) -> Any:
        return self._owner._taken(self._indexer[_plain_key(key)])

    def __setitem__(self, key: Any, item: Any) -> None:
        self._owner._write(self._indexer[_plain_key(key)], item)


def _plain_key(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_plain_key, key))
    return labelled_like(key, as_array(key)._plain()) if isinstance(key, Labelled) else key


class Labelled(Handle, ArrayLike):
    __slots__ = ("_array", "_map")  # so that `frame.column = ...` is refused, not ignored

    def __init__(self, number: Number, outline: Any) -> None:
        self._array, self._map = Array(number), _map_like(outline)

    def _read(self) -> Number:
        return self._array._read()

    @property
    def shape(self) -> Shape:
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype

    def _taken(self, positions: Any) -> Any:
        """The elements at `positions`, with their labels; NaN where a position is missing."""
        found = np.asarray(positions, float)
        missing = np.isnan(found)
        number = take(self._read(), np.where(missing, 0, found))
        number = WHERE(missing, np.nan, number) if missing.any() else number
        return Labelled(number, positions) if found.ndim else number

    def _write(self, positions: Any, item: Any) -> None:
        if has_labels(item) and np.ndim(positions):
            item = _labelled(item)
            item = item._taken(item._map.reindex_like(positions))
        self._array[np.unravel_index(np.asarray(positions), self.shape)] = item

    def __getitem__(self, key: Any) -> Any:
        return self._taken(self._map[_plain_key(key)])

    def __setitem__(self, key: Any, item: Any) -> None:
        self._write(self._map[_plain_key(key)], item)

    loc = property(lambda self: _Indexer(self, "loc"))
    iloc = property(lambda self: _Indexer(self, "iloc"))
    at = property(lambda self: _Indexer(self, "at"))
    iat = property(lambda self: _Indexer(self, "iat"))
    T = property(lambda self: self._taken(self._map.T))
    values = property(lambda self: self.to_numpy())

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        array = self._array if dtype is None else self._array.astype(dtype)
        return array.copy() if copy else np.broadcast_to(array, self.shape)  # read-only, as theirs

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        caller = sys._getframe(1)
        if not caller.f_globals.get("__name__", "").startswith("pandas."):
            return self._array.__array__(dtype, copy)
        # pandas takes us for a bare array, and so will not align. `frame @ x` comes this way.
        if caller.f_code.co_name != "dot" or self.ndim != 1:
            raise no_rule(f"pandas' {caller.f_code.co_name} of a traced Series or DataFrame")
        return np.array(_matched(caller.f_locals["self"].axes[-1], self)._array, dtype)

    def __array_function__(
        self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        name = function.__name__
        if args and args[0] is self and name in (*_REDUCING, "cumsum"):  # NumPy calls the method
            usual = {"axis": None} if len(args) < 2 and name != "cumsum" else {}
            usual |= {"ddof": 0} if name in ("var", "std") else {}  # type: ignore[dict-item]
            return getattr(self, name)(*args[1:], **usual | kwargs)
        bare = map_leaves(lambda x: x.to_numpy() if type(x) is Labelled else x, (args, kwargs))
        result = self._array.__array_function__(function, types, *bare)
        return labelled_like(self, result) if name in ("clip", "round") else result

    def _axis(self, axis: Any) -> Any:
        return None if axis is None else self._map._get_axis_number(axis)

    def _reduced(self, name: str, axis: Any = 0, skipna: bool = True, **kwargs: Any) -> Any:
        axis = self._axis(axis)
        kwargs = {"ddof": 1, **kwargs} if name in ("var", "std") else kwargs
        skips = skipna and not is_boolean(self)
        function = getattr(np, f"nan{name}" if skips else name)
        result = FUNCTIONS[function](self._array, axis, **kwargs)
        if axis is None or self.ndim == 1:
            return as_array(result)
        return Labelled(as_array(result), self._map.count(axis))

    def cumsum(self, axis: Any = 0) -> Any:
        total = np.nancumsum(self._array, self._axis(axis))
        return labelled_like(self, np.where(np.isnan(self._array), np.nan, total))

    def diff(self, periods: int = 1) -> Any:
        return self - self.shift(periods)

    def dropna(self) -> Any:
        holes = np.isnan(self._array).reshape(len(self), -1).any(1)
        return self.iloc[np.flatnonzero(~holes)]

    def copy(self) -> Labelled:
        return Labelled(self._read(), self._map)

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        if any(np.ndim(bound) for bound in (lower, upper)):
            raise no_rule("pandas' clip with bounds that are not scalars")
        return np.clip(self, lower, upper)

    def abs(self) -> Any:
        return UFUNCS["absolute"](self)

    def dot(self, other: Any) -> Any:
        return UFUNCS["matmul"](self, other)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return labelled_like(self, self._array.astype(dtype))

    def items(self) -> Iterator[tuple[Any, Any]]:
        return ((key, self._taken(positions)) for key, positions in self._map.items())

    def tolist(self) -> Any:
        return self._array.tolist()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._array if self.ndim == 1 else self._map)

    def __len__(self) -> int:
        return len(self._map)

    def __contains__(self, key: Any) -> bool:
        return key in self._map

    def __bool__(self) -> bool:
        return bool(self._map)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("index", "columns", "name", "keys", "axes", "empty"):
            return getattr(self._map, name)
        if not hasattr(type(self._map), name):
            return self._taken(getattr(self._map, name))  # a label
        return functools.partial(self._method, name)

    def _method(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name in _REDUCING:
            return self._reduced(name, *args, **kwargs)
        if (
            name not in _REARRANGING
            or len(args) > 1
            or {"fill_value", "inplace", "default"} & set(kwargs)
        ):
            raise no_rule(f"this use of pandas' {name} (.to_numpy() gives a traced array)")
        positions = getattr(self._map, name)(*args, **kwargs)
        return None if positions is None else self._taken(positions)

    def __repr__(self) -> str:
        return f"<traced {type(self._map).__name__} {self._array!r}>"


def _inherited(name: str) -> Any:
    return property(lambda self: self.__getattr__(name))


# An array's methods of these names mean something else in pandas, or nothing.
for _name in {*METHODS, "transpose", "reshape", "flatten"} - set(vars(Labelled)):
    setattr(Labelled, _name, _inherited(_name))


def _labelled(x: Any) -> Any:
    return Labelled(as_array(x), x) if is_pandas(x) else x


def _matched(index: Any, x: Labelled) -> Any:
    if len(index) != len(x) or not index.isin(x.index).all():
        raise ValueError("matrices are not aligned")
    return x if index.equals(x.index) else x.reindex(index)


def _product(a: Any, b: Any) -> Any:
    if isinstance(a, Labelled) and isinstance(b, Labelled):
        b = _matched(a._map.axes[-1], b)
    result = UFUNCS["matmul"](*(wrap_writable(as_array(x)) for x in (a, b)))
    axes = [
        x._map.axes[end] if isinstance(x, Labelled) else None
        for x, end in ((a, 0), (b, 1))
        if np.ndim(x) == 2
    ]
    if not any(axis is not None for axis in axes):
        return result
    kind = getattr(sys.modules["pandas"], "Series" if len(axes) == 1 else "DataFrame")
    return labelled_like(kind(np.zeros(result.shape), *axes), result)


def aligned(name: str, inputs: Sequence[Any]) -> Any:
    """The ufunc `name`, with pandas among its inputs."""
    inputs = [_labelled(x) for x in inputs]
    if name == "matmul":
        return _product(*inputs)
    labelled = [x for x in inputs if isinstance(x, Labelled)]
    zeros = [x._map * 0 for x in labelled]
    outline = functools.reduce(operator.eq if name in COMPARISONS.values() else operator.add, zeros)

    def spread(x: Any) -> Any:
        if not isinstance(x, Labelled):
            return x
        same = x.ndim == outline.ndim and all(map(type(x.index).equals, x.axes, outline.axes))
        return x._array if same else wrap_writable(as_array(x._taken(outline.notna() * 0 + x._map)))

    result = UFUNCS[name](*map(spread, inputs))
    return labelled_like(outline, result)
