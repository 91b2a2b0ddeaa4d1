"""Between the state of a user's loop, which is a pytree, and the typed carries of a region."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._array.array import Array, wrap
from dualad._array.cell import Cell
from dualad._array.convert import as_number
from dualad._compiler.ir.control import from_real_parts
from dualad._compiler.ir.graph import Var
from dualad._compiler.ir.promotion import Kind, common_dtype, supported
from dualad._compiler.ir.tracer import kind_of, tracer
from dualad._compiler.passes.rewriting import current
from dualad._core.pytrees import Static, TreeDef, flatten_numbers
from dualad._core.values import Number, Traced, Value, dtype_of, shape_of
from dualad._rules.complexes import IMAG, REAL
from dualad._rules.integers import cast_to
from dualad.errors import TraceError, explain

_PYTHON_KINDS = bool, int, float, complex


class Widened(BaseException):
    """The body has returned a wider type than the state had, so it must be traced again."""


def require_shapes(old: Sequence[Any], new: Sequence[Any]) -> None:
    for before, after in zip(map(np.shape, old), map(np.shape, new), strict=True):
        if before != after:
            raise ValueError(
                f"a loop's body turned a part of its state of shape {before} into {after}"
            )


def _joined(a: Kind, b: Kind) -> Kind:
    if isinstance(a, type) and isinstance(b, type):
        return max(a, b, key=_PYTHON_KINDS.index)
    return common_dtype([a, b])


def _statics(tree: TreeDef) -> list[Static]:
    return [Static(x) for x in tree.constants() if not isinstance(x, type)]


class Carries:
    """The type of a leaf is the narrowest that holds both its first value and the body's."""

    def __init__(self, init: Any) -> None:
        leaves, self._tree = flatten_numbers(init, lambda items: False)
        self._first = list(map(as_number, leaves))
        self._kinds = list(map(kind_of, self._first))
        #: For each leaf, whether the body can return an array that something else holds too
        self._is_aliased = [False] * len(leaves)
        self._is_written = False

    def start(self) -> list[Number]:
        return self._parts(self._first)

    @property
    def types(self) -> list[Var]:
        return [Var(x.shape, x.dtype) for x in self.start()]

    def _parts(self, numbers: Sequence[Number]) -> list[Number]:
        builder, parts = current(), []
        for x, kind in zip(numbers, self._kinds, strict=True):
            is_complex = np.dtype(kind).kind == "c"
            dtype = supported(
                np.finfo(kind).dtype if is_complex else np.dtype(kind), builder.intervals
            )
            for part in (REAL(x), IMAG(x)) if is_complex else (x,):
                if isinstance(part, Traced) or not isinstance(part, Value):
                    part = tracer(builder, part, dtype)
                parts.append(part if dtype_of(part) == dtype else cast_to(dtype)(part))
        return parts

    def leaves(self, parts: Sequence[Number]) -> list[Any]:
        """The leaves as the user's code sees them."""
        joined = from_real_parts(parts, [np.dtype(kind).kind == "c" for kind in self._kinds])
        return [
            x._as_python() if isinstance(kind, type) and isinstance(x, Traced) else wrap(x)
            for x, kind in zip(joined, self._kinds, strict=True)
        ]

    def state(self, parts: Sequence[Number]) -> Any:
        return self._tree.unflatten(self.leaves(parts))

    def final(self, parts: Sequence[Number]) -> Any:
        """A leaf that would be an alias is read-only, since a write would not reach the other."""
        pairs = zip(self.leaves(parts), self._is_aliased, strict=True)
        return self._tree.unflatten(
            np.broadcast_to(x, x.shape) if alias else x for x, alias in pairs
        )

    def step(
        self, body: Callable[[Any], Any], parts: Sequence[Number], is_older: Callable[[Cell], bool]
    ) -> list[Number]:
        """The next carries. `is_older` tells the arrays that were made outside the body."""
        given = self.leaves(parts)
        result = body(self._tree.unflatten(given))
        leaves = self._tree.leaves_of(result, "the result of a loop's body")
        if _statics(flatten_numbers(result, lambda items: False)[1]) != _statics(self._tree):
            problem = "A loop's body changes a part of its state that is no number."
            raise TraceError(explain(problem, "Keep it out of the state, or make it a number."))
        numbers = list(map(as_number, leaves))
        require_shapes(self._first, numbers)
        self._is_written |= any(isinstance(x, Array) and x._cell.version for x in given)
        self._note_aliases(leaves, is_older)
        kinds = list(map(_joined, self._kinds, map(kind_of, numbers)))
        if any(type(a) is not type(b) or a != b for a, b in zip(kinds, self._kinds, strict=True)):
            self._kinds = kinds
            raise Widened
        return self._parts(numbers)

    def _note_aliases(self, leaves: Sequence[Any], is_older: Callable[[Cell], bool]) -> None:
        """Carries are values, so a body that writes to one must not return it under two names."""
        serials = Counter(x._cell.serial for x in leaves if isinstance(x, Array))
        for k, x in enumerate(leaves):
            if isinstance(x, Array) and shape_of(x):
                self._is_aliased[k] |= is_older(x._cell) or serials[x._cell.serial] > 1
        is_plain = any(type(x) is np.ndarray for x in leaves)
        if self._is_written and (is_plain or any(self._is_aliased)):
            problem = "A loop's body writes to its state, which may share memory."
            raise TraceError(explain(problem, "Return a copy of each array."))
