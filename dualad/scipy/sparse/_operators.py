"""`LinearOperator`, for functions that take or read traced values."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.sparse.linalg as theirs

from dualad._adapt.twins import STAND_INS
from dualad._array.convert import holds_values
from dualad._core.values import unwrap
from dualad.scipy._solving import given
from dualad.scipy._twins import stand_in
from dualad.scipy.sparse._classes import without_handles
from dualad.scipy.sparse._matrix import dense, has_traced, is_matrix, lifted


class _Class(type):
    def __instancecheck__(cls, x: Any) -> bool:
        if cls is LinearOperator:
            return isinstance(x, theirs.LinearOperator)
        return super().__instancecheck__(x)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return type.__call__(_OfFunctions if cls is LinearOperator else cls, *args, **kwargs)


class LinearOperator(theirs.LinearOperator, metaclass=_Class):  # type: ignore[misc]
    """SciPy's `LinearOperator`, whose products may be traced."""

    __module__ = "dualad.scipy.sparse.linalg"

    def _applied(self, name: str, x: Any) -> Any:
        size = self.shape[name == "matvec"]
        if np.shape(x) not in ((size,), (size, 1)):
            raise ValueError("dimension mismatch")
        y = dense(getattr(self, f"_{name}")(given(unwrap(dense(x)))))
        y = y.reshape(self.shape[name != "matvec"], *np.shape(x)[1:])
        return y if has_traced(y) or holds_values(x) else without_handles(y)

    def matvec(self, x: Any) -> Any:
        return self._applied("matvec", x)

    def rmatvec(self, x: Any) -> Any:
        return self._applied("rmatvec", x)

    def dot(self, x: Any) -> Any:
        if isinstance(x, theirs.LinearOperator) or np.isscalar(x) or is_matrix(x):
            return super().dot(x)
        x = x if holds_values(x) else np.asarray(x)
        if np.ndim(x) == 2 and np.shape(x)[1] > 1:
            return np.stack([self.matvec(column) for column in x.T], 1)
        return self.matvec(x)


class _OfFunctions(LinearOperator):
    def __init__(
        self,
        shape: Any,
        matvec: Any,
        rmatvec: Any = None,
        matmat: Any = None,
        dtype: Any = None,
        rmatmat: Any = None,
    ) -> None:
        super().__init__(dtype, shape)
        self._forward, self._backward = matvec, rmatvec
        if dtype is None:
            self.dtype = self.matvec(np.zeros(self.shape[1])).dtype

    def _matvec(self, x: Any) -> Any:
        return self._forward(x)

    def _rmatvec(self, x: Any) -> Any:
        if self._backward is None:
            raise NotImplementedError("rmatvec is not defined")
        return self._backward(x)

    def _adjoint(self) -> Any:
        return _OfFunctions(self.shape[::-1], self._rmatvec, self._matvec, dtype=self.dtype)


class _Outside(_OfFunctions):
    """Stands for an operator that SciPy has made of a matrix or of functions."""

    def __init__(self, original: Any) -> None:
        own = of_matrix(original.A) if hasattr(original, "A") else original
        super().__init__(own.shape, own._matvec, own._rmatvec, dtype=original.dtype)
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_original"), name)


@stand_in(type(theirs.aslinearoperator(np.eye(1))), type(theirs.LinearOperator((1, 1), abs)))
def receptive_operator(x: Any) -> Any:
    return _Outside(x) if type(x) in STAND_INS and isinstance(x, theirs.LinearOperator) else x


def of_matrix(a: Any) -> Any:
    a = lifted(a) if is_matrix(a) else np.atleast_2d(dense(a))
    adjoint = functools.cache(lambda: a.conj().T)
    return _OfFunctions(a.shape, a.__matmul__, lambda x: adjoint() @ x, dtype=a.dtype)
