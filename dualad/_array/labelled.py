"""`Labelled`: a traced array with the labels, and so the meaning, of a pandas Series or DataFrame.

Whatever selects, reorders, assigns or aligns is done by pandas itself, on a *map*: a pandas object
with the same labels that holds flat positions. We then take those positions, so we cannot disagree
with it. `alignment.py` has the ufuncs, and `labelled_functions.py` has NumPy's other functions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dualad._array.array import Array, wrap_writable
from dualad._array.convert import as_array
from dualad._array.protocol import ARITHMETIC, ArrayLike
from dualad._array.registry import FUNCTIONS, UFUNCS
from dualad._core.levels import inside_transform
from dualad._core.values import Handle, Number, Shape, Value
from dualad._rules.chain import WHERE
from dualad._rules.structure import concatenate, flat, is_boolean, take
from dualad.errors import no_rule

_REARRANGING = frozenset(
    """drop filter get head reindex rename repeat shift sort_index squeeze tail take to_frame
    transpose""".split()
)
_REDUCING = frozenset("all any argmax argmin max mean min prod std sum var".split())
#: The attributes that do not depend on the numbers
_OF_LABELS = frozenset("_typ attrs axes columns empty flags index keys name".split())


def has_labels(x: Any) -> bool:
    """Whether `x` is a Series, a DataFrame or a `Labelled`, without importing pandas."""
    return hasattr(type(x), "iloc")


def same_labels(a: Any, b: Any) -> bool:
    return a.ndim == b.ndim and all(i.equals(j) for i, j in zip(a.axes, b.axes, strict=True))


def as_labelled(x: Any) -> Any:
    """A `Labelled` for a plain Series or DataFrame, and anything else as it is."""
    return Labelled(as_array(x), x) if has_labels(x) and type(x) is not Labelled else x


def bare(x: Any) -> Any:
    """`x` without its labels, if it has any."""
    return x.to_numpy() if has_labels(x) else x


def _with_labels(numbers: Any, outline: Any) -> Any:
    named = {"name": outline.name} if outline.ndim == 1 else {"columns": outline.columns}
    return type(outline)(numbers, outline.index, **named)


def _map_like(outline: Any) -> Any:
    return _with_labels(np.arange(outline.size).reshape(outline.shape), outline)


def _is_traced(number: Value) -> bool:
    return inside_transform() or number._primal() is not number


def labelled_like(original: Any, x: Any) -> Any:
    """`x` with the labels of `original`, if that has any and the shapes agree."""
    if not has_labels(original) or np.shape(x) != original.shape:
        return x
    outline, number = original._map if isinstance(original, Labelled) else original, as_array(x)
    if isinstance(number, Value):  # Outside all transforms, an `Interval` stays what it is.
        return Labelled(number, outline) if _is_traced(number) else x
    return _with_labels(number, outline)


def _picked(number: Number, positions: Any) -> Number:
    """The elements at flat `positions`, and NaN where a position is missing."""
    found = np.asarray(positions, float)
    missing = np.isnan(found)
    picked = take(number, np.where(missing, 0, found))
    return WHERE(missing, np.nan, picked) if missing.any() else picked


class _Indexer:
    """`.loc` and its kin, or `[]` itself if the name is None."""

    def __init__(self, owner: Labelled, name: str | None) -> None:
        self._owner, self._name = owner, name

    def _of(self, frame: Any) -> Any:
        return frame if self._name is None else getattr(frame, self._name)

    def _plain(self, key: Any) -> Any:
        if type(key) is tuple:
            return tuple(map(self._plain, key))
        key = key(self._owner) if callable(key) else key
        number = as_array(key) if isinstance(key, ArrayLike) else None
        if number is None:
            return key
        return labelled_like(key, number._plain() if isinstance(number, Value) else number)

    def __getitem__(self, key: Any) -> Any:
        return self._owner._taken(self._of(self._owner._map)[self._plain(key)])

    def __setitem__(self, key: Any, item: Any) -> None:
        owner, key, value = self._owner, self._plain(key), as_array(item)
        if not value.shape and (position := self._position(key)) is not None:
            owner._array[np.unravel_index(position, owner.shape)] = value
            return
        # pandas writes positions that count on from the owner's own into a copy of the map.
        if has_labels(item):
            places = as_labelled(item)._map + float(owner.size)
        else:
            places = np.arange(float(value.size)).reshape(value.shape)[()] + owner.size
        written = owner._map.astype(float)
        self._of(written)[key] = places
        number = _picked(concatenate([flat(owner._read()), flat(value)], -1), written)
        replaces_columns = self._name is None and owner.ndim == 2
        if replaces_columns or written.shape != owner.shape:
            owner._array, owner._map = Array(number), _map_like(written)
        else:
            owner._array._store(number)

    def _position(self, key: Any) -> int | None:
        """The flat position of the one element that `key` names, if it names one that exists."""
        try:
            found = self._of(self._owner._map)[key]
        except KeyError:
            return None
        return None if np.ndim(found) else int(found)


class Labelled(Handle, ArrayLike):
    __slots__ = ("_array", "_map")  # So `frame.column = ...` is refused, and not ignored.
    # It is above pandas' own, so that pandas leaves a ufunc with both kinds of operand to us.
    __array_priority__ = 5000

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

    # In `frame @ x` and in its methods, pandas does not leave the operation to us. It aligns `x`
    # only if `x` is an instance of its classes, and then reads `_values` and `dtypes`.
    __class__ = property(lambda self: type(self._map))
    dtypes = property(lambda self: self._map.astype(object).dtypes)

    @property
    def _values(self) -> Any:
        if np.any(np.isnan(self._array)):  # pandas would not know a traced NaN for a missing value.
            raise no_rule(
                "a traced Series or DataFrame with NaN, as an argument of pandas' own code"
            )
        return np.array(self._array)

    def _taken(self, positions: Any) -> Any:
        """The elements at `positions`, with the labels of those if they have any."""
        number = _picked(self._read(), positions)
        return Labelled(number, positions) if has_labels(positions) else wrap_writable(number)

    def __getitem__(self, key: Any) -> Any:
        return _Indexer(self, None)[key]

    def __setitem__(self, key: Any, item: Any) -> None:
        _Indexer(self, None)[key] = item

    loc = property(lambda self: _Indexer(self, "loc"))
    iloc = property(lambda self: _Indexer(self, "iloc"))
    at = property(lambda self: _Indexer(self, "at"))
    iat = property(lambda self: _Indexer(self, "iat"))
    T = property(lambda self: self._taken(self._map.T))
    values = property(lambda self: self.to_numpy())

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        """The array is read-only unless it is a copy, as in pandas."""
        array = self._array if dtype is None else self._array.astype(dtype)
        return array.copy() if copy else np.broadcast_to(array, self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return self._array.__array__(dtype, copy)

    def _reduced(self, name: str, axis: Any = 0, skipna: bool = True, **options: Any) -> Any:
        options.pop("numeric_only", None)
        if unknown := options.keys() - ({"ddof"} if name in ("var", "std") else set()):
            raise no_rule(f"pandas' {name} with the keyword {min(unknown)!r}")
        # Which axes `axis=None` means for a DataFrame depends on the version of pandas.
        outline = getattr(self._map, name)(axis=axis) if self.ndim == 2 else None
        axis = self._map._get_axis_number(axis or 0)
        array: Any = self._array
        skips = skipna and not is_boolean(self._read())
        if name in ("all", "any"):
            array = np.where(np.isnan(array), name == "all", array != 0) if skips else array
        elif skips:
            name = f"nan{name}"
        options = {"ddof": 1, **options} if name.endswith(("var", "std")) else options
        result = getattr(np, name)(array, axis if has_labels(outline) else None, **options)
        return labelled_like(outline, result)

    def _accumulated(self, name: str, axis: Any = 0, skipna: bool = True) -> Any:
        axis = self._map._get_axis_number(axis or 0)
        if not skipna or is_boolean(self._read()):
            return labelled_like(self, getattr(np, name)(self._array, axis))
        total = getattr(np, f"nan{name}")(self._array, axis)
        return labelled_like(self, np.where(np.isnan(self._array), np.nan, total))

    cumsum = functools.partialmethod(_accumulated, "cumsum")
    cumprod = functools.partialmethod(_accumulated, "cumprod")

    def argsort(self, axis: Any = 0, kind: Any = None) -> Any:
        if np.any(np.isnan(self._array)):  # The versions of pandas disagree on their places.
            raise no_rule("pandas' argsort of a Series with NaN")
        return labelled_like(self, np.argsort(self._array, kind=kind))

    def diff(self, periods: int = 1) -> Any:
        return self - self.shift(periods)

    def dropna(self) -> Any:
        holes = np.isnan(self._array).reshape(len(self), math.prod(self.shape[1:])).any(1)
        return self.iloc[np.flatnonzero(~holes)]

    def copy(self, deep: bool = True) -> Labelled:
        return Labelled(self._read(), self._map)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Labelled:
        return self.copy()

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        """As in pandas, a bound that is NaN is none, and two scalar bounds are put in order."""
        if not all(same_labels(self, x) for x in filter(has_labels, (lower, upper))):
            raise no_rule("pandas' clip with bounds that have other labels")
        lower, upper = (
            x if x is None else np.where(np.isnan(bare(x)), unbounded, bare(x))
            for x, unbounded in ((lower, -np.inf), (upper, np.inf))
        )
        if lower is not None and upper is not None and not np.ndim(lower) + np.ndim(upper):
            lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
        return labelled_like(self, FUNCTIONS[np.clip](self._array, lower, upper))

    def abs(self) -> Any:
        return UFUNCS["absolute"](self)

    def round(self, decimals: int = 0) -> Any:
        return labelled_like(self, np.round(self._array, decimals))

    def dot(self, other: Any) -> Any:
        return UFUNCS["matmul"](self, other)

    def astype(self, dtype: Any, *_: Any, **options: Any) -> Any:
        return labelled_like(self, self._array.astype(dtype))

    def items(self) -> Iterator[tuple[Any, Any]]:
        return ((key, self._taken(positions)) for key, positions in self._map.items())

    def item(self, *index: Any) -> Any:
        return self._array.item(*index)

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
        if name.startswith(("__", "_repr_")) or name in Labelled.__slots__:
            raise AttributeError(name)
        found = getattr(self._map, name)
        if name.startswith("_") and name not in _OF_LABELS:
            raise no_rule("a traced Series or DataFrame as an argument of this routine of pandas")
        if not hasattr(type(self._map), name):
            return self._taken(found)  # The name is a label.
        if name in _OF_LABELS:
            return found
        if not callable(found):
            raise no_rule(f"pandas' {name} (.to_numpy() gives a traced array)")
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


def _in_place(name: str) -> Callable[[Labelled, Any], Labelled]:
    def method(self: Labelled, other: Any) -> Labelled:
        result = as_labelled(UFUNCS[name](self, other))
        if not same_labels(self, result):
            result = result._taken(result._map.reindex_like(self._map))
        self._array._store(result._read())
        return self

    return method


# An array's attributes of these names mean something else in pandas, or they may be labels.
for _name in vars(ArrayLike).keys() - vars(Labelled).keys() - {"ndim", "size", "nbytes"}:
    if not _name.startswith("_"):
        setattr(Labelled, _name, _inherited(_name))
for _symbol, _name in ARITHMETIC.items():
    if _name != "matmul":
        setattr(Labelled, f"__i{_symbol}__", _in_place(_name))
