"""Slices whose length changes from round to round of a compiled loop, as `a[i, :j]` does.

Such an array is *padded* to the greatest length that it can have, and a mask says which elements
are its own. Elementwise operations run on the padding too, and sums and writes leave it out. Only
the operations below are known to be right. Any other asks for the length as a Python int, and so
has the loop unrolled.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dualad._array.lookups import axis_of, is_traced_index
from dualad._array.protocol import ARITHMETIC, COMPARISONS, UNARY, ArrayLike, Overriding
from dualad._core.values import Handle, Traced, shape_of, unwrap


class Extent(NamedTuple):
    """The part of a padded axis that counts."""

    #: It may be negative, and then means 0.
    length: Any
    #: Whether the padding comes first
    is_late: bool = False

    def mask(self, size: int) -> Any:
        return np.arange(size)[:: -1 if self.is_late else 1] < self.length


Extents = tuple[Extent | None, ...]


def _varies(end: Any) -> bool:
    return isinstance(end, Traced) and end._is_loop_index


def _padded(part: slice, size: int) -> tuple[slice, Extent] | None:
    """For a slice with one known end, and another that is never negative."""
    is_late = _varies(part.start)
    known, end = (part.stop, part.start) if is_late else (part.start, part.stop)
    if part.step is not None or not (known is None or type(known) is int):
        return None
    if (bounds := end._bounds())[0] < 0:
        return None
    if is_late:
        stop = slice(known).indices(size)[1]
        whole, length = slice(bounds[0], stop), stop - end._as_python(bounds)
    else:
        start, end = slice(known, None).indices(size)[0], end._as_python(bounds)
        whole = slice(start, min(bounds[1], size))
        length = (end if bounds[1] <= size else np.minimum(end, size)) - start
    return (whole, Extent(length, is_late)) if whole.start < whole.stop else None


def sliced(array: Any, key: Any) -> Ragged | None:
    """`array[key]`, if that is ragged."""
    parts = key if type(key) is tuple else (key,)
    slices = [x for x in parts if type(x) is slice and (_varies(x.start) or _varies(x.stop))]
    if not slices or array.dtype.kind != "f":
        return None
    padded, extents = list(parts), list[Extent | None]()
    for k, part in enumerate(parts):
        if any(part is x for x in slices):
            axis = axis_of(parts, k, array.ndim)
            if axis >= array.ndim or not (found := _padded(part, array.shape[axis])):
                return None
            padded[k] = found[0]
            extents.append(found[1])
        elif part is None or type(part) is slice:
            extents.append(None)
        elif type(part) is not int and not (is_traced_index(part) and not part.shape):
            return None
    view = array[tuple(padded)]
    return Ragged(view, (*extents, *[None] * (view.ndim - len(extents))), (array, key))


class Ragged(Handle, Overriding):
    """`origin` has the array and the key of which this is a view."""

    __slots__ = ("_extents", "_origin", "_padded")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, padded: Any, extents: Extents, origin: tuple[Any, Any] | None = None):
        self._padded, self._extents, self._origin = padded, extents, origin

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        for extent in filter(None, self._extents):
            operator.index(extent.length)
        raise TypeError("a slice whose length depends on the iteration has left its loop")

    _read = __array__ = __bool__ = __float__ = __int__ = __index__ = __len__ = __iter__ = _refuse
    __complex__ = __contains__ = __format__ = __repr__ = __reduce_ex__ = __getattr__ = _refuse

    def _mask(self, axes: Sequence[int]) -> Any:
        mask, shape = None, self._padded.shape
        for axis in axes:
            if extent := self._extents[axis]:
                own = extent.mask(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
                mask = own if mask is None else mask & own
        return mask

    def _zeroed(self, axes: Sequence[int]) -> Any:
        mask = self._mask(axes)
        return self._padded if mask is None else np.where(mask, self._padded, 0)

    def _like(self, axis: int, extent: Extent | None, size: int) -> Ragged:
        """The same array, with the padding of `axis` where `extent` has it."""
        own, padded = self._extents[axis], self._padded
        if own is None or extent is None or padded.shape[axis] != size:
            self._refuse()
        if unwrap(own.length)._distance_from(unwrap(extent.length)) != 0:  # type: ignore[union-attr]
            self._refuse()
        if own.is_late == extent.is_late:
            return self
        shift = (size - own.length) * (1 if own.is_late else -1)
        places = np.minimum(np.maximum(np.arange(size) + shift, 0), size - 1)
        padded = np.moveaxis(np.moveaxis(padded, axis, 0)[places], 0, axis)
        return Ragged(padded, (*self._extents[:axis], extent, *self._extents[axis + 1 :]))

    def _broadcast(self, operands: Sequence[Any]) -> tuple[list[Any], Extents]:
        """The operands with the same padding, as the first has it, and a result's extents."""
        axes: dict[int, tuple[Extent, int]] = {}
        arrays = list(map(self._operand, operands))
        for own in arrays:
            sizes = zip(own._extents[::-1], shape_of(own._padded)[::-1], strict=True)
            axes = {k: (extent, size) for k, (extent, size) in enumerate(sizes) if extent} | axes
        aligned = []
        for own in arrays:
            for back, (extent, size) in axes.items():
                if (axis := own.ndim - 1 - back) >= 0 and own._extents[axis]:
                    own = own._like(axis, extent, size)
                elif axis >= 0 and own._padded.shape[axis] != 1:
                    self._refuse()
            aligned.append(own._padded)
        backwards = reversed(range(max(x.ndim for x in arrays)))
        return aligned, tuple(axes[k][0] if k in axes else None for k in backwards)

    def _operand(self, x: Any) -> Ragged:
        """An ordinary number or array is one with no padding."""
        if type(x) is Ragged:
            return x
        is_plain = type(x) in (bool, int, float, np.ndarray)
        if not (is_plain or isinstance(x, ArrayLike | np.number)):
            self._refuse()
        return Ragged(x, (None,) * len(shape_of(x)))

    def _store(self, item: Any) -> Ragged:
        (old, new), extents = self._broadcast([self, item])
        if len(extents) != self.ndim or any(map(operator.is_not, extents, self._extents)):
            self._refuse()
        self._padded[...] = np.where(self._mask(range(self.ndim)), new, old)
        return self

    def _elementwise(self, ufunc: np.ufunc, *inputs: Any) -> Any:
        if ufunc is np.matmul:
            return self._product(*inputs)
        operands, extents = self._broadcast(inputs)
        result = ufunc(*operands)
        if not isinstance(result, ArrayLike) or result.dtype.kind not in "fb":
            self._refuse()
        return Ragged(result, extents)

    def _product(self, left: Any, right: Any) -> Any:
        a, b = self._operand(left), self._operand(right)
        if not {a.ndim, b.ndim} <= {1, 2}:
            self._refuse()
        if b._extents[0]:
            b = b._like(0, a._extents[-1], a._padded.shape[-1])
        elif a._extents[-1]:
            self._refuse()
        return _made(a._zeroed([a.ndim - 1]) @ b._zeroed([0]), a._extents[:-1] + b._extents[1:])

    def _outer(self, left: Any, right: Any) -> Any:
        a, b = self._operand(left), self._operand(right)
        if not a.ndim == b.ndim == 1:
            self._refuse()
        return Ragged(np.outer(a._padded, b._padded), a._extents + b._extents)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        is_plain = (ufunc.nout == 1 and not ufunc.signature) or ufunc is np.matmul
        is_numpys = getattr(np, ufunc.__name__, None) is ufunc
        if method != "__call__" or kwargs or not is_plain or not is_numpys:
            self._refuse()
        return self._elementwise(ufunc, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.dot, np.outer) and len(args) == 2 and not kwargs:
            return (self._product if function is np.dot else self._outer)(*args)
        if function is np.sum and args[0] is self:
            return self.sum(*args[1:], **kwargs)
        if function is np.flip and len(args) == self.ndim == 1 and not kwargs:
            return self[::-1]
        return self._refuse()

    def __getitem__(self, key: Any) -> Ragged:
        """It can be reversed, and can get new axes."""
        parts, rest = key if type(key) is tuple else (key,), list(self._extents)
        extents: list[Extent | None] = []
        for part in parts:
            is_whole = type(part) is slice and part.start is None and part.stop is None
            if part is None:
                extents.append(None)
            elif not (is_whole and rest):
                self._refuse()
            elif part.step is None:
                extents.append(rest.pop(0))
            elif type(part.step) is int and part.step == -1:
                extents.append((own := rest.pop(0)) and own._replace(is_late=not own.is_late))
            else:
                self._refuse()
        return Ragged(self._padded[key], (*extents, *rest))

    def __setitem__(self, key: Any, item: Any) -> None:
        self[key]._store(item)

    @property
    def ndim(self) -> int:
        return len(self._extents)

    @property
    def T(self) -> Ragged:
        return Ragged(self._padded.T, self._extents[::-1])

    def copy(self) -> Ragged:
        return Ragged(self._padded.copy(), self._extents)

    def dot(self, other: Any) -> Any:
        return self._product(self, other)

    def sum(self, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or not (axis is None or type(axis) is int) or self._padded.dtype == bool:
            self._refuse()
        axes = range(self.ndim) if axis is None else [range(self.ndim)[axis]]
        kept = tuple(x for k, x in enumerate(self._extents) if k not in axes)
        return _made(np.sum(self._zeroed(axes), axis), kept)


def _made(padded: Any, extents: Extents) -> Any:
    return Ragged(padded, extents) if any(extents) else padded


def store(array: Any, key: Any, item: Any) -> bool:
    """Do `array[key] = item`, if that place is ragged."""
    if type(item) is Ragged and item._origin and all(map(operator.is_, item._origin, (array, key))):
        return True  # It is the end of `array[key] += x`.
    if (view := sliced(array, key)) is not None:
        view._store(item)
    return view is not None


def _operators(ufunc: np.ufunc) -> dict[str, Callable[..., Any]]:
    return {
        "": lambda self, *other: self._elementwise(ufunc, self, *other),
        "r": lambda self, other: self._elementwise(ufunc, other, self),
        "i": lambda self, other: self._store(self._elementwise(ufunc, self, other)),
    }


for _symbol, _name in (ARITHMETIC | COMPARISONS | UNARY).items():
    for _prefix, _method in _operators(getattr(np, _name)).items():
        if not _prefix or _symbol in ARITHMETIC:
            setattr(Ragged, f"__{_prefix}{_symbol}__", _method)
