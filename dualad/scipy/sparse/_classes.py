"""The public classes: subclasses of SciPy's, whose matrices can meet traced values.

With plain entries such a matrix is SciPy's own, so it can go anywhere. An operation with a traced
operand is left to `TracedSparse`, and one that writes traced values turns the matrix into that.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as theirs

from dualad._array.array import wrap_writable
from dualad._array.convert import holds_values
from dualad._core.values import Handle
from dualad.errors import LostDerivativeError, explain
from dualad.scipy.sparse._dense import TracedMatrix
from dualad.scipy.sparse._matrix import (
    CLASSES,
    Numbering,
    TracedSparse,
    dense,
    has_traced,
    is_matrix,
    lifted,
    quick_product,
)

_READING = """add radd sub rsub mul rmul matmul rmatmul truediv pow neg abs getitem eq ne lt le gt
    ge""".split()
_WRITING = """__setitem__ __iadd__ __isub__ __imul__ __itruediv__ eliminate_zeros resize setdiag
    sort_indices sum_duplicates""".split()
#: By id, the matrices that share their state with one of the user's
_borrowed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def without_handles(x: Any) -> Any:
    """For SciPy, arguments that hold nothing traced."""
    if type(x) in (list, tuple):
        return type(x)(map(without_handles, x))
    if isinstance(x, dict) and type(x) is dict:
        return {key: without_handles(item) for key, item in x.items()}
    if isinstance(x, Handle):
        array = np.array(x._read())
        return array.view(np.matrix) if isinstance(x, TracedMatrix) else array
    return x


def _with_state(kind: Any, state: dict[str, Any]) -> Any:
    matrix = (dict if issubclass(kind, dict) else object).__new__(kind)
    matrix.__dict__ = state
    return matrix


def receptive(result: Any) -> Any:
    """A matrix of SciPy's class as one of the public class, with which it shares its state."""
    return _with_state(PUBLIC[type(result)], vars(result)) if type(result) in PUBLIC else result


def borrowed(matrix: Any) -> Any:
    """As `receptive`, for a matrix that the user still holds, and which must stay plain."""
    if (twin := receptive(matrix)) is not matrix:
        _borrowed[id(twin)] = twin
    return twin


class _TracedKeys(TracedSparse, dict[Any, Any]):  # type: ignore[misc]
    """A `dok` matrix is a dict, and Python changes an object's class only to one of its layout."""

    def __getattribute__(self, name: str) -> Any:
        if name in vars(dict) and name not in vars(TracedSparse) and not name.startswith("_"):
            raise AttributeError(name)  # `__getattr__` then explains.
        return object.__getattribute__(self, name)

    def __contains__(self, key: Any) -> bool:
        return key in self._plain()


def _make_traced(matrix: Any) -> None:
    if id(matrix) in _borrowed or matrix.dtype.kind not in "fc":
        is_whole = matrix.dtype.kind not in "fc"
        which = "of whole numbers" if is_whole else "that was made outside the function"
        raise LostDerivativeError(
            explain(
                f"A sparse matrix {which} cannot hold a derivative, so this write would drop it.",
                "Write into a copy, such as matrix.astype(float).",
            )
        )
    ours = lifted(matrix)
    matrix.__dict__ = vars(ours)
    matrix.__class__ = _TracedKeys if isinstance(matrix, dict) else TracedSparse


def _method(name: str, own: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(own)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if has_traced((self, args, kwargs)):
            is_product = name in ("__matmul__", "dot") or (
                name == "__mul__" and theirs.isspmatrix(self)
            )
            if is_product and args and (product := quick_product(self, args[0])) is not None:
                return product
            if name not in _WRITING:
                return getattr(lifted(self), name)(*args, **kwargs)
            if name in ("__iadd__", "__isub__") and self.format != "lil":
                return NotImplemented
            _make_traced(self)
            return getattr(self, name)(*args, **kwargs)
        result = own(self, *without_handles(args), **without_handles(kwargs))
        return wrap_writable(result) if holds_values(args) else receptive(result)

    return method


def _set_attribute(self: Any, name: str, value: Any) -> None:
    if name == "data" and holds_values(value):
        if has_traced(value):
            _make_traced(self)
        else:
            value = without_handles(value)
    object.__setattr__(self, name, value)


def _traced(kind: Any, arg1: Any, shape: Any = None, dtype: Any = None, **options: Any) -> Any:
    """What SciPy's constructor makes of traced entries."""
    format, is_old = kind.__name__[:3], issubclass(kind, theirs.spmatrix)
    copy = options.pop("copy", False)
    if is_matrix(arg1):
        arg1 = lifted(arg1)
        kind(arg1._kind(arg1.shape), shape, **options)  # SciPy checks the arguments.
        ours = arg1.asformat(format)
        result = TracedSparse(kind, ours.shape, ours._places, ours._entries, ours._has_spares)
    elif isinstance(arg1, tuple) and format in ("coo", "csc", "csr"):
        entries, indices = dense(arg1[0]), without_handles(arg1[1:])
        first = CLASSES["coo", is_old] if len(indices) == 1 else kind
        pattern = lifted(first((np.ones(entries.shape), *indices), shape, **options))
        entries = entries[: len(pattern._places)]
        result = TracedSparse(first, pattern.shape, pattern._places, entries).asformat(format)
    else:
        numbering = Numbering()
        if isinstance(arg1, tuple):
            numbered = numbering(dense(arg1[0])), *without_handles(arg1[1:])
        else:
            numbered = numbering(dense(arg1))
        result = numbering.resolved(kind(numbered, shape, **options))
    return result.astype(result.dtype if dtype is None else dtype, copy=copy)


class _Class(type(theirs.csr_array)):  # type: ignore[misc]
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if has_traced(args) or has_traced(kwargs):
            given = inspect.signature(cls._theirs).bind(*args, **kwargs).arguments
            return _traced(cls._theirs, **given)
        return super().__call__(*without_handles(args), **without_handles(kwargs))

    def __instancecheck__(cls, x: Any) -> bool:
        kind = x._kind if issubclass(type(x), TracedSparse) else type(x)
        return issubclass(kind, cls._theirs) if "_theirs" in vars(cls) else cls in kind.__mro__


class _Changeable:
    """As the first base it gives a class the layout of `TracedSparse`, which SciPy's lack."""


def _public(kind: Any) -> Any:
    names = [name for name in dir(kind) if not name.startswith("_")]
    names += [*(f"__{name}__" for name in _READING), *_WRITING]
    members: dict[str, Any] = {
        name: _method(name, own)
        for name in names
        if inspect.isfunction(own := inspect.getattr_static(kind, name, None))
    }
    members |= {
        "__doc__": f"SciPy's `{kind.__name__}`, whose entries and operands may be traced.",
        "__module__": "dualad.scipy.sparse",
        "__setattr__": _set_attribute,
        "__reduce__": lambda self: (_with_state, (type(self), dict(vars(self)))),
        "_theirs": kind,
    }
    return _Class(kind.__name__, (_Changeable, kind), members)


#: Our class for each of SciPy's
PUBLIC = {kind: _public(kind) for kind in CLASSES.values()}
