"""Masked arrays with traced data.

NumPy itself does each operation on the plain numbers, and so decides the mask. We do it again on
the traced data, with the masked elements made harmless.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array, holds_values
from dualad._array.protocol import ARITHMETIC, COMPARISONS
from dualad._core.pytrees import flatten_all
from dualad._numpy.composing import numbers_of
from dualad.errors import no_rule

_REDUCTIONS = "sum", "prod", "mean", "var", "std"
_REARRANGING = "reshape", "ravel", "flatten", "transpose", "squeeze", "copy"
#: The functions of `np.ma` that only give an array a mask
_MASKING = frozenset(
    """MaskedArray array asanyarray asarray masked_equal masked_greater masked_greater_equal
    masked_inside masked_invalid masked_less masked_less_equal masked_not_equal masked_outside
    masked_values masked_where""".split()
)
#: Those whose results have no derivative
_INSPECTING = frozenset(
    """argmax argmin count count_masked getmask getmaskarray is_masked isMaskedArray ndim shape
    size""".split()
)


def is_masked(x: Any) -> bool:
    return type(x) is Masked or isinstance(x, np.ma.MaskedArray)


def _plain(x: Any) -> Any:
    if type(x) is Masked:
        return np.ma.MaskedArray(numbers_of(x.data), x.mask, fill_value=x.fill_value)
    return numbers_of(x) if holds_values(x) else x


def _data(x: Any) -> Any:
    return x.data if is_masked(x) else wrap_writable(as_array(x)) if np.ndim(x) else x


def _like(plain: Any, data: Any) -> Any:
    """`data` with the mask of NumPy's result. A scalar is itself, or else `np.ma.masked`."""
    if isinstance(plain, tuple):
        return data
    if np.asarray(plain).dtype.kind not in "fc" or plain is np.ma.masked:
        return plain
    if not np.ndim(plain) or not is_masked(plain):
        return data
    return Masked(data, np.ma.getmaskarray(plain).copy(), plain.fill_value)


def elementwise(function: Callable[..., Any], *operands: Any, theirs: Any = None) -> Any:
    plain = (theirs or function)(*map(_plain, operands))
    if plain is np.ma.masked or np.asarray(plain).dtype.kind not in "fc":
        return plain
    mask = np.ma.getmaskarray(plain)
    with np.errstate(all="ignore"):
        data = function(
            *(np.where(mask, 1, _data(x)) if np.ndim(x) else _data(x) for x in operands)
        )
    return _like(plain, np.where(mask, np.ma.getdata(plain), data))


class Masked:
    """Stands for a `np.ma.MaskedArray`. It cannot be written to."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, data: Any, mask: Any, fill_value: Any = None) -> None:
        self.data, self.mask, self.fill_value = data, mask, fill_value
        self.shape, self.ndim, self.size, self.dtype = data.shape, data.ndim, data.size, data.dtype

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, key: Any) -> Any:
        return _like(_plain(self)[key], self.data[key])

    def __setitem__(self, *_: Any) -> None:
        raise no_rule("a write into a masked array of traced values")

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise no_rule("the conversion of a masked array of traced values to a plain one")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.signature or ufunc.nout > 1:
            raise no_rule(f"this form of {ufunc.__name__} for a masked array")
        return elementwise(ufunc, *inputs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return by_numpy(function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _REARRANGING:
            return lambda *args: _like(
                *(getattr(x, name)(*args) for x in (_plain(self), self.data))
            )
        if name in (*_REDUCTIONS, "min", "max"):
            return functools.partial(self._reduced, name)
        if name in _INSPECTING:
            return getattr(_plain(self), name)
        if not name.startswith("_") and hasattr(np.ma.MaskedArray, name):
            raise no_rule(f"MaskedArray.{name}")
        raise AttributeError(name)

    @property
    def T(self) -> Any:
        return self.transpose()

    def filled(self, fill_value: Any = None) -> Any:
        fill = _plain(self).fill_value if fill_value is None else fill_value
        return np.where(self.mask, fill, self.data)

    def compressed(self) -> Any:
        return self.data[~self.mask]

    def _reduced(self, name: str, axis: Any = None, **options: Any) -> Any:
        plain = getattr(_plain(self), name)(axis, **options)
        if plain is np.ma.masked:
            return plain
        if name in _REDUCTIONS:  # A line without any number gets ones, and is masked afterwards.
            used = ~self.mask | self.mask.all(axis, keepdims=True)
            return _like(plain, getattr(np, name)(self.filled(1), axis, where=used, **options))
        neutral = np.inf if name == "min" else -np.inf
        return _like(plain, getattr(np, name)(self.filled(neutral), axis, **options))

    def __repr__(self) -> str:
        return f"Masked({self.data!r}, mask={self.mask!r})"


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")
    return lambda *xs: elementwise(function, *(xs[::-1] if reflected else xs))


for _name in (*ARITHMETIC, *COMPARISONS, "neg", "pos", "abs"):
    if _name != "matmul":
        setattr(Masked, f"__{_name}__", _operator(_name))
    if _name in ARITHMETIC and _name != "matmul":
        setattr(Masked, f"__r{_name}__", _operator(_name, reflected=True))
        setattr(Masked, f"__i{_name}__", Masked.__setitem__)


def as_masked(x: Any) -> Masked:
    if type(x) is Masked:
        return x
    fill = x.fill_value if is_masked(x) else None
    return Masked(wrap_writable(as_array(_data(x))), np.ma.getmaskarray(_plain(x)), fill)


def by_numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function of NumPy's or of `np.ma`, given both masks and traced values."""
    name = function.__name__
    is_own = any(getattr(np.ma, alias, None) is function for alias in (name, "masked_array"))
    numbers = list(map(_plain, args))
    plain = functools.partial(function, *numbers, **{k: _plain(x) for k, x in kwargs.items()})
    if name in _INSPECTING:
        return plain()
    if is_own and name in _MASKING and len(args) > (i := int(name == "masked_where")):
        result = plain()
        is_shared = isinstance(numbers[i], np.ndarray) and np.shares_memory(result, numbers[i])
        return _like(result, _data(args[i]).astype(result.dtype, copy=not is_shared))
    if name == "getdata":
        return _data(args[0])
    is_method = name in (*_REDUCTIONS, *_REARRANGING, "min", "max", "filled", "compressed")
    if is_method and args and (is_own or name != "copy"):  # `np.copy` drops the mask.
        return getattr(as_masked(args[0]), name)(*args[1:], **kwargs)
    if isinstance(ufunc := getattr(np, name, None), np.ufunc) and not (kwargs or ufunc.signature):
        return elementwise(ufunc, *args, theirs=function)
    if is_own and name == "where" and len(args) == 3:
        return _like(plain(), np.where(np.ma.filled(_plain(args[0]), False), *map(_data, args[1:])))
    if hasattr(np, name) and not any(np.ma.is_masked(_plain(x)) for x in args if is_masked(x)):
        unmasked = (x.data if is_masked(x) else x for x in args)
        if not any(map(is_masked, flatten_all((args := tuple(unmasked), kwargs))[0])):
            return _like(plain(), getattr(np, name)(*args, **kwargs))
    raise no_rule(f"numpy.{'ma.' * is_own}{name} of a masked array")
