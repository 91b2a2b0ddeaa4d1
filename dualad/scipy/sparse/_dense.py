"""`TracedMatrix`: the `np.matrix` that SciPy's old sparse classes give for a dense result.

For that class `*` is the matrix product, and most results keep two axes. An ordinary traced array
in its place would change the meaning of the user's code.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array, holds_values
from dualad._array.protocol import ArrayLike
from dualad._core.pytrees import map_leaves
from dualad._core.values import Handle, Number, Shape
from dualad.errors import no_rule

#: These functions of NumPy's give for a matrix the same elements as for an array.
_ALIKE = frozenset(
    getattr(np, name)
    for name in """array asarray ascontiguousarray clip copy diag diagonal dot imag max mean min
        ndim ravel real reshape shape size squeeze std sum trace transpose var where""".split()
) | {getattr(np.linalg, name) for name in "cholesky det eigvalsh inv norm solve".split()}


def like_result(model: Any, result: Any) -> Any:
    """`result` in the shape of `model`, and as a matrix if that is one."""
    if np.shape(result) != np.shape(model):
        result = np.reshape(result, np.shape(model))
    return TracedMatrix(result) if isinstance(model, np.matrix) else result


def _as_array(x: Any) -> Any:
    if isinstance(x, TracedMatrix):
        return x.A
    return np.asarray(x) if isinstance(x, np.matrix) else x


def _model(x: Any) -> Any:
    """Plain numbers in the class and shape of `x`. As a matrix they are positive definite."""
    if not holds_values(x):
        return x
    shape = as_array(x).shape
    numbers = np.ones(shape) + (np.eye(*shape) if len(shape) == 2 else 0)
    return numbers.view(np.matrix) if isinstance(x, TracedMatrix) else numbers


def _as_numpy_would(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function` on arrays, and give its result the class and shape that it has on models."""
    with np.errstate(all="ignore"):
        model = function(*map(_model, args), **map_leaves(_model, kwargs))
    arrays = tuple(map(_as_array, args))
    if isinstance(model, int | tuple):
        return model
    is_conversion = function in (np.array, np.asarray, np.ascontiguousarray)
    if is_conversion:
        return like_result(model, arrays[0].__array_function__(function, (), arrays, kwargs))
    return like_result(model, function(*arrays, **kwargs))


class TracedMatrix(Handle, ArrayLike):
    __slots__ = ("A",)
    #: It has operators of its own, as a sparse matrix has.
    _is_matrix = True

    def __init__(self, array: Any) -> None:
        self.A = wrap_writable(array)

    @property
    def shape(self) -> Shape:
        return self.A.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.A.dtype

    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: TracedMatrix(self.A.T))
    H = property(lambda self: TracedMatrix(np.conj(self.A).T))
    I = property(lambda self: TracedMatrix(np.linalg.pinv(self.A)))  # noqa: E741

    def _read(self) -> Number:
        return as_array(self.A)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.A.__array__(dtype, copy)

    def __len__(self) -> int:
        return len(self.A)

    def __getitem__(self, key: Any) -> Any:
        return like_result(_model(self)[key], self.A[key])

    def __setitem__(self, key: Any, item: Any) -> None:
        shape = _model(self)[key].shape
        self.A[key] = np.broadcast_to(_as_array(item), shape).reshape(np.shape(self.A[key]))

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return _as_numpy_would(lambda a: a.reshape(*shape, **options), self)

    def ravel(self, order: str = "C") -> Any:
        return TracedMatrix(self.A.ravel(order)[None])

    def flatten(self, order: str = "C") -> Any:
        return TracedMatrix(self.A.flatten(order)[None])

    def transpose(self, *axes: Any) -> Any:
        return TracedMatrix(self.A.transpose(*axes))

    def diagonal(self, offset: int = 0) -> Any:
        return TracedMatrix(self.A.diagonal(offset)[None])

    def astype(self, *args: Any, **options: Any) -> Any:
        return TracedMatrix(self.A.astype(*args, **options))

    def copy(self) -> Any:
        return TracedMatrix(self.A.copy())

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _ALIKE:
            raise no_rule(f"numpy.{function.__name__} of an np.matrix (take its `.A` first)")
        return _as_numpy_would(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # `array * matrix` comes here too, and cannot be told from np.multiply(array, matrix).
        is_unclear = ufunc is np.multiply and isinstance(inputs[0], np.ndarray) and inputs[0].ndim
        if method != "__call__" or kwargs or is_unclear:
            raise no_rule(f"this form of numpy.{ufunc.__name__} for an np.matrix (take its `.A`)")
        return _as_numpy_would(ufunc, *inputs)

    def __mul__(self, other: Any) -> Any:
        if hasattr(other, "tocoo"):
            return NotImplemented
        other = wrap_writable(as_array(_as_array(other)))
        return TracedMatrix(self.A @ np.atleast_2d(other) if other.ndim else self.A * other)

    def __rmul__(self, other: Any) -> Any:
        return _as_numpy_would(np.dot, other, self)

    def __pow__(self, n: Any) -> Any:
        return TracedMatrix(np.linalg.matrix_power(self.A, n))

    def __repr__(self) -> str:
        return f"matrix({self.A!r})"


def _operator(function: Any, is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if hasattr(operands[-1], "tocoo"):
            return NotImplemented
        return _as_numpy_would(function, *operands[:: -1 if is_reflected else 1])

    return method


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: TracedMatrix, other: Any) -> Any:
        self.A[...] = getattr(operator, name)(self, other).A
        return self

    return method


for _name in ("add", "sub", "truediv", "matmul"):
    setattr(TracedMatrix, f"__r{_name}__", _operator(getattr(operator, _name), True))
for _name in "add sub truediv matmul neg abs lt le gt ge eq ne".split():
    setattr(TracedMatrix, f"__{_name}__", _operator(getattr(operator, _name)))
for _name in ("add", "sub", "mul", "truediv"):
    setattr(TracedMatrix, f"__i{_name}__", _in_place(_name))
