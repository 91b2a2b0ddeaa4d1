"""Deciding which arrays are stored. All others are fused into the loops that use them.

A sweep from the outputs back finds the *contexts* in which each array is wanted: a stored array
that reads it, by one chain of views. It is stored itself if they would compute its elements too
often. The decisions only affect speed, since the planner is right for any of them.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from dualad._compiler.ir.control import Loop
from dualad._compiler.ir.graph import CONSTANT, Node, Var
from dualad._compiler.tasks.columns import STORE
from dualad._compiler.tasks.forms import FOLD, READ, REDUCE, VIEW, WRITE, unit_axes
from dualad._compiler.tasks.nests import SHORT, cost_of
from dualad._core.values import Shape
from dualad._rules.chain import ACCUMULATE, Elementwise
from dualad._rules.sequences import CUMSUM
from dualad._rules.structure import CONCATENATE, RESHAPE

#: How often the elements of a cheap operation may be computed, and those of a costly one
_REPEATS, _COSTLY_REPEATS = 3, 1.3
_MOST_CONTEXTS = 6
#: The writes to one array that are put together in one pass
_MOST_LAYERS = 12
#: A sum that waits for longer than so many nodes would keep all its terms' operands alive.
_LONGEST_WAIT = 200

#: For each context, the number of elements that it computes
Wanted = dict[int, float]


def is_view(node: Node) -> bool:
    """Whether its elements are those of its operand, with no table of places."""
    return node.primitive in (VIEW, RESHAPE) or (node.primitive is READ and not node.params[3])


def is_sum_of_arrays(node: Node) -> bool:
    return node.primitive is ACCUMULATE and node.args[0].shape == node.args[1].shape


def source_of(var: Var, producers: dict[Var, Node]) -> Var:
    """What `var` only reshapes."""
    while (node := producers.get(var)) is not None and node.primitive is RESHAPE:
        var = node.args[0]
    return var


class Fusion:
    """`stored` has the results that get a buffer. One loop takes at most `most` nodes."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Var], most: int) -> None:
        self._nodes, self._most = nodes, most
        self.producers = {var: node for node in nodes for var in node.results}
        self.stored: set[Var] = set()
        #: The results of writes, and of sums with them, that are put together later
        self._deferred: set[Var] = set()
        #: For each array that may be overwritten in place, the position at which that happens
        self._overwritten: dict[Var, int] = {}
        self._wanted: dict[Var, Wanted] = defaultdict(dict)
        #: The position of the last stored array that reads each
        self._latest: dict[Var, int] = defaultdict(int)
        self._in_memory = {source_of(var, self.producers) for var in outputs}
        self._latest.update(dict.fromkeys(outputs, len(nodes)))
        #: For each context the position of its stored array, and for each of those its nodes so far
        self._roots: list[int] = []
        self._sizes = Counter[int]()
        self._chain_writes(Counter(itertools.chain(outputs, *(node.args for node in nodes))))
        for position in reversed(range(len(nodes))):
            self._visit(position, nodes[position])

    def _chain_writes(self, uses: Counter[Var]) -> None:
        """A result of writes stays open if its only use is a further write or sum."""
        layers: dict[Var, int] = {}
        for position, node in enumerate(self._nodes):
            count = node.params.carries if isinstance(node.params, Loop) else 0
            is_write = node.primitive is WRITE
            if is_write or is_sum_of_arrays(node):
                args = node.args[: 1 if is_write else 2]
                chained = [x for x in args if layers.get(x, _MOST_LAYERS) < _MOST_LAYERS]
                chained = [x for x in chained if uses[x] == 1 and self._most > 1]
                if is_write or chained:
                    layers[node.result], count = (
                        is_write + sum(layers[x] for x in chained),
                        len(args),
                    )
                    self._deferred.update(chained)
            for var in node.args[:count]:
                self._overwritten[source_of(var, self.producers)] = position
        self.stored.update(layers.keys() - self._deferred)

    def _context(self, root: int) -> int:
        self._roots.append(root)
        return len(self._roots) - 1

    def _ask(self, var: Var, wanted: Wanted, latest: int, factor: float = 1) -> None:
        own = self._wanted[var]
        for context, count in wanted.items():
            own[context] = max(count * factor, own.get(context, 0))
        self._latest[var] = max(latest, self._latest[var])

    def _need(self, var: Var, latest: int) -> None:
        """`var` must lie in memory."""
        self._in_memory.add(var)
        self._latest[var] = max(latest, self._latest[var])

    def _visit(self, position: int, node: Node) -> None:
        primitive, args = node.primitive, node.args
        if primitive is CONSTANT:
            return
        if primitive in (REDUCE, CUMSUM, CONCATENATE, STORE):
            for var in args:
                self._ask(var, {self._context(position): var.size}, position)
            return
        if not isinstance(primitive, Elementwise) and primitive not in _FUSED:
            carries = node.params.carries if isinstance(node.params, Loop) else 0
            for k, var in enumerate(args):
                if k < carries and var in self.producers and self.producers[var].primitive is VIEW:
                    # The carry gets a buffer of its own, so what it views needs none.
                    self._ask(var, {self._context(position): var.size}, position)
                else:
                    self._need(var, position)
            return
        var = node.result
        wanted, latest = self._wanted.pop(var, {}), self._latest[var]
        if var in self.stored or (
            var not in self._deferred and self._is_stored(position, node, wanted)
        ):
            self.stored.add(var)
            wanted, latest = {self._context(position): var.size}, position
        elif not is_view(node):
            self._sizes.update({self._roots[context] for context in wanted})
        self._pass_on(node, wanted, latest)

    def _pass_on(self, node: Node, wanted: Wanted, latest: int) -> None:
        primitive, args, var = node.primitive, node.args, node.result
        if primitive is WRITE:
            self._ask(args[0], wanted, latest)
            for x in args[1:]:
                self._ask(x, {self._context(self._roots[c]): args[1].size for c in wanted}, latest)
                if x is not args[1] and not node.params.is_indexed:
                    self._need(x, latest)
        elif primitive is READ:
            self._need(args[0], latest)
            for x in args[1:]:
                self._ask(x, wanted, latest) if node.params.is_indexed else self._need(x, latest)
        elif primitive is FOLD:
            self._ask(args[0], wanted, latest, args[0].size / var.size)
        elif primitive in (VIEW, RESHAPE):
            (x,) = args
            is_moved = primitive is VIEW and var.size <= x.size
            if (var in self._in_memory and var not in self.stored) or (
                primitive is RESHAPE and unit_axes(x.shape, var.shape) is None
            ):
                self._need(x, latest)
            if is_moved:
                wanted = {self._context(self._roots[c]): count for c, count in wanted.items()}
            is_stretched = var.size > x.size
            self._ask(x, wanted, latest, _share(x.shape, var.shape) if is_stretched else 1)
        else:
            for x in args:
                self._ask(
                    x, wanted, latest, 1 if x.shape == var.shape else _share(x.shape, var.shape)
                )

    def _is_stored(self, position: int, node: Node, wanted: Wanted) -> bool:
        var, latest = node.result, self._latest[node.result]
        if node.primitive in (VIEW, READ):  # a copy of a part lets the whole be overwritten
            source = source_of(node.args[0], self.producers)
            if 2 * var.size <= source.size and latest > self._overwritten.get(source, latest):
                return True
        if is_view(node):
            return False
        if var in self._in_memory or len(wanted) > _MOST_CONTEXTS:
            return True
        if any(self._sizes[self._roots[context]] + 1 >= self._most for context in wanted):
            return True
        if node.primitive is ACCUMULATE and latest - position > _LONGEST_WAIT:
            return True
        repeats = sum(wanted.values()) / var.size
        if node.primitive is READ or self._cost(node) > 1:
            return repeats > _COSTLY_REPEATS
        is_outer = all(SHORT * x.size < var.size for x in node.args)
        return repeats > (_MOST_CONTEXTS if is_outer else _REPEATS)

    def _cost(self, node: Node) -> int:
        """A whole power is a few products, and a division by a constant is not worth a buffer."""
        last = self.producers.get(node.args[-1])
        is_by_constant = last is not None and last.primitive is CONSTANT and not node.args[-1].shape
        is_light = is_by_constant and node.primitive.name in ("pown", "divide")
        return 1 if is_light else cost_of(node.primitive)


_FUSED = frozenset({VIEW, RESHAPE, READ, WRITE, FOLD})


def _share(old: Shape, new: Shape) -> float:
    """Short axes are unrolled, so broadcasting along them computes nothing twice."""
    pairs = zip((1,) * (len(new) - len(old)) + old, new, strict=True)
    return 1 / math.prod([n for own, n in pairs if own == 1 and n <= SHORT])
