"""The primitives that only graphs have: assertions, and those that run regions.

They may have any number of results, and cannot be bound as other primitives are. Each user of a
graph says what it does with them: `evaluator.py` runs them, `capture/derivatives.py`
differentiates them, and `lowering/regions.py` turns them into blocks.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dualad._compiler.ir.graph import Graph, Node, Regions
from dualad._core.values import Number, Primitive, is_complex
from dualad._rules.complexes import COMPLEX, IMAG, REAL

Item = TypeVar("Item")


class Failure(enum.IntFlag):
    """The parameter of an assertion. A row's *status* is the sum of the kinds that it fails."""

    #: The row takes a path that was not traced, so a wider trace may serve it.
    GUARD = 1
    #: A loop reached its limit on iterations.
    LIMIT = 2
    #: The function raises here, or may, so it must run the row itself.
    CHECK = 4


#: `assert(condition)` has no result. The outputs of a row whose condition is false are void.
ASSERT = Primitive("assert", NotImplemented)
#: `cond(predicate, *operands)` gives the outputs of its first region, or else of its second.
COND = Primitive("cond", NotImplemented)
#: `scan(*carries, *stacked, *invariants)` gives the last carries, then the stacked outputs.
SCAN = Primitive("scan", NotImplemented)
#: A scan without carries, whose iterations are therefore independent of each other
MAP = Primitive("map", NotImplemented)
#: `while(*carries, *invariants)` goes on while its first carry is true, at most `length` times.
WHILE = Primitive("while", NotImplemented)
#: `call(*operands)` gives the outputs of its region, but has the derivative of another primitive.
CALL = Primitive("call", NotImplemented)


@dataclass(frozen=True, eq=False)
class Loop(Regions):
    """The parameters of `SCAN`, `MAP` and `WHILE`.

    The body takes the carries, one slice of each stacked operand, and the invariants. It returns
    the next carries, and one slice of each stacked output.
    """

    length: int
    carries: int
    stacked: int = 0
    #: Whether it takes and fills the slices from the last to the first
    reverse: bool = False

    def split(self, operands: Sequence[Item]) -> tuple[list[Item], list[Item], list[Item]]:
        """The carries, the stacked operands and the invariants."""
        items, end = list(operands), self.carries + self.stacked
        return items[: self.carries], items[self.carries : end], items[end:]


@dataclass(frozen=True, eq=False)
class Call(Regions):
    """The parameters of `CALL`: a composite or a user's primitive, whose region computes it."""

    primitive: Primitive
    params: Any
    #: For each of that primitive's operands, whether it is complex, and so two of the node's
    are_complex: tuple[bool, ...]


def real_parts(numbers: Sequence[Number]) -> list[Number]:
    """The numbers, with each complex one as its two parts."""
    return [part for x in numbers for part in ((REAL(x), IMAG(x)) if is_complex(x) else (x,))]


def from_real_parts(parts: Sequence[Number], are_complex: Sequence[bool]) -> list[Number]:
    each = iter(parts)
    return [COMPLEX(next(each), next(each)) if joined else next(each) for joined in are_complex]


def has_effect(node: Node) -> bool:
    """Whether `node` is or holds an assertion, and so counts even if its results do not."""
    return node.primitive is ASSERT or any(ASSERT in graph.primitives for graph in node.regions)


def failures_of(graph: Graph) -> list[Failure]:
    """The kinds of assertion that it holds."""
    return sorted({node.params for node in graph.walk() if node.primitive is ASSERT})
