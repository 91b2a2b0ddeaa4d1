"""For each kind of primitive, how one element of its result is made from its operands' elements.

`recipe` answers for a given subscript. The primitives that place their operands somewhere in a
larger array cannot always answer inside a loop; `placements` then says where each element goes.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._compiler.ir.costs import VIEWS
from dualad._compiler.ir.graph import Node, Var
from dualad._compiler.lowering.builder import Builder
from dualad._compiler.lowering.indices import (
    Derived,
    Index,
    Loop,
    Subscript,
    combine,
    counter,
    flatten,
    innermost,
    unflatten,
)
from dualad._compiler.lowering.program import Scalar
from dualad._core.values import FLOAT64, Shape
from dualad._rules.chain import Elementwise
from dualad._rules.contractions import Extremum, Product
from dualad._rules.sequences import CUMSUM
from dualad._rules.structure import (
    BROADCAST,
    CONCATENATE,
    EMBED,
    PERMUTE,
    SCATTER,
    SLICE,
    SUM,
    TAKE,
    Positions,
)

#: Up to this many scattered elements are added up by name rather than in memory.
_FEW_SCATTERED = 4096

Read: TypeAlias = tuple[Var, Subscript]


class Recipe(NamedTuple):
    reads: list[Read]
    make: Callable[[Sequence[Scalar]], Scalar]


def copy_of(read: Read) -> Recipe:
    return Recipe([read], operator.itemgetter(0))


def _stretched(subscript: Subscript, shape: Shape) -> Subscript:
    """The subscript in an operand of `shape` that is broadcast."""
    own = subscript[len(subscript) - len(shape) :]
    return tuple(0 if n == 1 else i for i, n in zip(own, shape, strict=True)) if 1 in shape else own


def _split(subscript: Subscript, shape: Shape) -> tuple[Subscript, Subscript]:
    cut = len(subscript) - len(shape)
    return subscript[:cut], subscript[cut:]


def _directed(node: Node, index: Index) -> Index:
    """For a running sum: the index along its axis at this turn, and also the reverse."""
    return combine([index], [node.params], (node.params < 0) * (node.result.shape[-1] - 1))


class Elements:
    """Axes of up to `unroll` elements are unrolled, and longer ones become loops."""

    def __init__(self, build: Builder, unroll: int, tables: dict[Positions, int]) -> None:
        self._build, self._unroll = build, unroll
        #: Where each array of positions starts in the program's table of them
        self._tables = tables
        self._sources: dict[Positions, dict[int, list[int]]] = {}

    def unrolled(self, shape: Shape) -> int:
        """How many subscripts `span` gives."""
        return math.prod(n for n in shape if n <= self._unroll)

    def has_loops(self, shape: Shape) -> bool:
        return any(length > self._unroll for length in shape)

    def span(self, shape: Shape, parent: Loop | None, stage: int) -> Iterator[Subscript]:
        """Subscripts that cover `shape`, with a nest of loops in `parent` for its long axes."""
        axes: list[Sequence[Index]] = []
        for length in shape:
            if length > self._unroll:
                parent = Loop(parent, length, stage)
                axes.append([counter(parent)])
            else:
                axes.append(range(length))
        return itertools.product(*axes)

    def reduced_shape(self, node: Node) -> Shape:
        """The lengths of the axes that `node` reduces."""
        if isinstance(node.primitive, Product):
            return node.args[0].shape[-1:]
        if node.primitive is SUM or isinstance(node.primitive, Extremum):
            return tuple(node.params.old[axis] for axis in node.params.changed_axes)
        return ()

    def opens_loop(self, node: Node) -> bool:
        return self.has_loops(self.reduced_shape(node))

    def in_order(self, node: Node, stage: int) -> list[Subscript]:
        """Subscripts that cover the result of `node`, in an order in which it can be computed."""
        subscripts = self.span(node.result.shape, None, stage)
        if node.primitive is not CUMSUM:
            return list(subscripts)
        return [(*s[:-1], _directed(node, s[-1])) for s in subscripts]

    def has_recipe(self, node: Node, subscript: Subscript) -> bool:
        if node.primitive is CUMSUM:
            length, loop = node.result.shape[-1], innermost(subscript)
            if isinstance(subscript[-1], int):
                return length <= self._unroll
            if loop is None or loop == innermost(subscript[:-1]):
                return False
            return loop.extent == length and _directed(node, subscript[-1]) == counter(loop)
        if node.primitive is CONCATENATE:
            return isinstance(subscript[node.params], int)
        if node.primitive is EMBED:
            own = _split(subscript, node.params.new)[1]
            triples = zip(own, node.params.where, node.params.new, strict=True)
            return all(isinstance(i, int) or part == range(n) for i, part, n in triples)
        if node.primitive is SCATTER:
            own = _split(subscript, node.params.new)[1]
            return innermost(own) is None and node.params.where.flat.size <= _FEW_SCATTERED
        return True

    def recipe(self, node: Node, subscript: Subscript, stage: int) -> Recipe:
        primitive, build = node.primitive, self._build
        if isinstance(primitive, Elementwise):
            reads = [(x, _stretched(subscript, x.shape)) for x in node.args]
            return Recipe(reads, functools.partial(build.primitive, primitive, node.result.dtype))
        if primitive in VIEWS:
            lead, own = _split(subscript, node.params.new)
            return copy_of((node.args[0], lead + self._source(node, own)))
        if primitive is CONCATENATE:
            return self._part(node, subscript)
        if primitive is CUMSUM:
            turn: Any = _directed(node, subscript[-1])
            reads = [(node.args[0], (*subscript[:-1], _directed(node, k))) for k in range(turn + 1)]
            return Recipe(reads, lambda terms: self.fold(node, "accumulate", terms))
        if primitive is EMBED or primitive is SCATTER:
            lead, own = _split(subscript, node.params.new)
            reads = [(node.args[0], lead + source) for source in self._placed_at(node, own)]
            return Recipe(reads, lambda terms: self.fold(node, "accumulate", terms))
        return self._reduction(node, subscript, stage)

    def placements(self, node: Node, stage: int) -> Iterator[tuple[Read, Subscript]]:
        """Each element of the operands, with the subscript that it gets in the result."""
        start = 0
        for operand in node.args:
            shape = operand.shape
            for subscript in self.span(shape, None, stage):
                if node.primitive is CONCATENATE:
                    target = list(subscript)
                    target[node.params] = combine([subscript[node.params]], [1], start)
                    yield (operand, subscript), tuple(target)
                else:  # it goes where the transposed primitive would read it
                    old, new, where = node.params
                    lead, own = _split(subscript, old)
                    mirror = node._replace(
                        primitive=SLICE if node.primitive is EMBED else TAKE,
                        params=node.params._replace(old=new, new=old, where=where),
                    )
                    yield (operand, subscript), lead + self._source(mirror, own)
            start += shape[node.params] if node.primitive is CONCATENATE else 0

    def _source(self, node: Node, own: Subscript) -> Subscript:
        """Where a view finds its element `own`."""
        old, new, where = node.params
        if node.primitive is PERMUTE:
            return tuple(own[where.index(axis)] for axis in range(len(own)))
        if node.primitive is BROADCAST:
            return _stretched(own, old)
        if node.primitive is SLICE:
            return tuple(combine([i], [r.step], r.start) for i, r in zip(own, where, strict=True))
        position = flatten(own, new)
        if node.primitive is TAKE:
            position = self._look_up(where, position, math.prod(old))
        return unflatten(position, old)

    def _look_up(self, where: Positions, entry: Index, size: int) -> Index:
        if isinstance(entry, int):
            return int(where.flat.flat[entry])
        if where not in self._tables:
            self._tables[where] = sum(known.flat.size for known in self._tables)
        return counter(Derived("table", entry, self._tables[where], size))

    def _placed_at(self, node: Node, own: Any) -> list[Subscript]:
        """The elements of the operand that `EMBED` or `SCATTER` puts at `own`."""
        old, new, where = node.params
        if node.primitive is EMBED:
            pairs = list(zip(own, where, strict=True))
            if any(isinstance(i, int) and i not in part for i, part in pairs):
                return []
            return [tuple(part.index(i) if isinstance(i, int) else i for i, part in pairs)]
        if where not in self._sources:
            self._sources[where] = {}
            for entry, position in enumerate(where.flat.ravel().tolist()):
                self._sources[where].setdefault(position, []).append(entry)
        wanted: Any = flatten(own, new)
        return [unflatten(entry, old) for entry in self._sources[where].get(wanted, [])]

    def _part(self, node: Node, subscript: Subscript) -> Recipe:
        own: list[Any] = list(subscript)
        for operand in node.args:
            length = operand.shape[node.params]
            if own[node.params] < length:
                break
            own[node.params] -= length
        return copy_of((operand, tuple(own)))

    def _reduction(self, node: Node, subscript: Subscript, stage: int) -> Recipe:
        primitive, parent = node.primitive, innermost(subscript)
        inners = list(self.span(self.reduced_shape(node), parent, stage))
        # The reduced axes that are loops are the same in all of `inners`.
        loops = [innermost([i]) for i in (inners[0] if inners else ()) if not isinstance(i, int)]
        reads: list[Read] = []
        if isinstance(primitive, Product):
            *stack, row, column = subscript
            a, b = node.args
            for (k,) in inners:
                reads.append((a, (*_stretched(tuple(stack), a.shape[:-2]), row, k)))
                reads.append((b, (*_stretched(tuple(stack), b.shape[:-2]), k, column)))

            def make(factors: Sequence[Scalar]) -> Scalar:
                pairs = zip(factors[::2], factors[1::2], strict=True)
                times = "logical_and" if node.result.dtype.kind == "b" else primitive.times
                terms = [self._build.apply(times, pair) for pair in pairs]
                return self.fold(node, "accumulate", terms, loops)

            return Recipe(reads, make)
        for inner in inners:
            source = list(subscript)
            for axis, index in zip(node.params.changed_axes, inner, strict=True):
                source[axis] = index
            reads.append((node.args[0], tuple(source)))
        name = primitive.pairwise if isinstance(primitive, Extremum) else "accumulate"
        return Recipe(reads, lambda terms: self.fold(node, name, terms, loops))

    def fold(
        self, node: Node, name: str, terms: Sequence[Scalar], loops: Sequence[Any] = ()
    ) -> Scalar:
        build, dtype = self._build, node.result.dtype
        initial = initial_value(name, FLOAT64 if build.intervals else dtype)
        name = "logical_or" if name == "accumulate" and dtype.kind == "b" else name
        terms = terms or [build.constant(0, dtype)]
        total = functools.reduce(lambda a, b: build.apply(name, [a, b]), terms)
        for loop in reversed(loops):
            # Over intervals `or` is the greater, and has no operation of its own.
            total = build.reduce("maximum" if name == "logical_or" else name, loop, total, initial)
        return total


def initial_value(name: str, dtype: np.dtype[Any]) -> float:
    """What a reduction by the primitive `name` starts from."""
    if name in ("logical_or", "logical_and"):
        return float(name == "logical_and")
    if name == "accumulate":
        return 0 if dtype.kind in "iu" else 0.0
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if name == "maximum" else np.iinfo(dtype).max
    return -math.inf if name == "maximum" else math.inf
