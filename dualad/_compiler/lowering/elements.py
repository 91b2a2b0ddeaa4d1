"""For each kind of primitive, how one element of its result is made from its operands' elements.

`pull` answers for a given subscript. The primitives that place their operands somewhere in a
larger array cannot always answer inside a loop; `push` then says where each element goes.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from dualad._compiler.ir.graph import Node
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
from dualad._core.values import Shape
from dualad._rules.chain import Elementwise
from dualad._rules.contractions import Extremum, Product
from dualad._rules.structure import (
    BROADCAST,
    CONCATENATE,
    EMBED,
    PERMUTE,
    RESHAPE,
    SCATTER,
    SLICE,
    SUM,
    TAKE,
    Positions,
)

#: The primitives whose every element is one element of the operand
VIEWS = frozenset({RESHAPE, PERMUTE, BROADCAST, SLICE, TAKE})
#: Up to this many scattered elements are added up by name rather than in memory.
_FEW_SCATTERED = 4096

Read: TypeAlias = tuple[int, Subscript]  # a node's number, and a subscript in it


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


class Elements:
    """Axes of up to `unroll` elements are written out; longer ones become loops."""

    def __init__(
        self, nodes: Sequence[Node], build: Builder, unroll: int, tables: dict[Positions, int]
    ) -> None:
        self._nodes, self._build, self._unroll = nodes, build, unroll
        #: Where each array of positions starts in the program's table of them
        self._tables = tables
        self._sources: dict[Positions, dict[int, list[int]]] = {}

    def written_out(self, shape: Shape) -> int:
        """How many subscripts `span` gives."""
        return math.prod(n for n in shape if n <= self._unroll)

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
            return self._nodes[node.args[0]].shape[-1:]
        if node.primitive is SUM or isinstance(node.primitive, Extremum):
            return tuple(node.params.old[axis] for axis in node.params.changed_axes)
        return ()

    def opens_loop(self, node: Node) -> bool:
        return any(length > self._unroll for length in self.reduced_shape(node))

    def can_pull(self, node: Node, subscript: Subscript) -> bool:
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

    def pull(self, node: Node, subscript: Subscript, stage: int) -> Recipe:
        primitive, build = node.primitive, self._build
        if isinstance(primitive, Elementwise):
            reads = [(i, _stretched(subscript, self._nodes[i].shape)) for i in node.args]
            return Recipe(reads, functools.partial(build.primitive, primitive))
        if primitive in VIEWS:
            lead, own = _split(subscript, node.params.new)
            return copy_of((node.args[0], lead + self._source(node, own)))
        if primitive is CONCATENATE:
            return self._pull_part(node, subscript)
        if primitive is EMBED or primitive is SCATTER:
            lead, own = _split(subscript, node.params.new)
            reads = [(node.args[0], lead + source) for source in self._placed_at(node, own)]
            return Recipe(reads, lambda terms: self._fold("accumulate", terms, []))
        return self._pull_reduction(node, subscript, stage)

    def push(self, node: Node, stage: int) -> Iterator[tuple[Read, Subscript]]:
        """Each element of the operands, with the subscript that it gets in the result."""
        start = 0
        for operand in node.args:
            shape = self._nodes[operand].shape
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

    def _pull_part(self, node: Node, subscript: Subscript) -> Recipe:
        own: list[Any] = list(subscript)
        for operand in node.args:
            length = self._nodes[operand].shape[node.params]
            if own[node.params] < length:
                break
            own[node.params] -= length
        return copy_of((operand, tuple(own)))

    def _pull_reduction(self, node: Node, subscript: Subscript, stage: int) -> Recipe:
        primitive, parent = node.primitive, innermost(subscript)
        inners = list(self.span(self.reduced_shape(node), parent, stage))
        # The reduced axes that are loops are the same in all of `inners`.
        loops = [innermost([i]) for i in (inners[0] if inners else ()) if not isinstance(i, int)]
        reads: list[Read] = []
        if isinstance(primitive, Product):
            *stack, row, column = subscript
            a, b = node.args
            for (k,) in inners:
                reads.append((a, (*_stretched(tuple(stack), self._nodes[a].shape[:-2]), row, k)))
                reads.append((b, (*_stretched(tuple(stack), self._nodes[b].shape[:-2]), k, column)))

            def make(factors: Sequence[Scalar]) -> Scalar:
                pairs = zip(factors[::2], factors[1::2], strict=True)
                terms = [self._build.apply(primitive.times, pair) for pair in pairs]
                return self._fold("accumulate", terms, loops)

            return Recipe(reads, make)
        for inner in inners:
            source = list(subscript)
            for axis, index in zip(node.params.changed_axes, inner, strict=True):
                source[axis] = index
            reads.append((node.args[0], tuple(source)))
        name = primitive.pairwise if isinstance(primitive, Extremum) else "accumulate"
        return Recipe(reads, lambda terms: self._fold(name, terms, loops))

    def _fold(self, name: str, terms: Sequence[Scalar], loops: Sequence[Any]) -> Scalar:
        build = self._build
        total = functools.reduce(lambda a, b: build.apply(name, [a, b]), terms or [build.zero])
        for loop in reversed(loops):
            total = build.reduce(name, loop, total)
        return total
