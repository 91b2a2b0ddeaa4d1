"""Turning the nodes of one graph into tasks."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._compiler.ir.costs import node_work
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._compiler.tasks import forms
from dualad._compiler.tasks.buffers import coalesced
from dualad._compiler.tasks.columns import STORE
from dualad._compiler.tasks.fusion import Fusion, is_sum_of_arrays, source_of
from dualad._compiler.tasks.lazy import (
    FIRST,
    Constant,
    Formula,
    Lazy,
    Operation,
    restrided,
    same_axes,
    stretched_axes,
    viewed,
)
from dualad._compiler.tasks.nests import Nesting
from dualad._compiler.tasks.schedule import (
    Block,
    Buffer,
    DType,
    LibraryCall,
    Machine,
    MatrixProduct,
    Nest,
    Strided,
    contiguous_strides,
)
from dualad._compiler.tasks.writes import Layer, Patched, adding, passes, summed
from dualad._core.values import Primitive, Shape
from dualad._rules.chain import ELEMENTWISE, Elementwise
from dualad._rules.contractions import STRONG_MATMUL, Product
from dualad._rules.indexing import GATHER
from dualad._rules.sequences import CUMSUM
from dualad._rules.structure import CONCATENATE, RESHAPE


def reshaped(array: Strided, shape: Shape) -> Strided:
    """`array` is contiguous."""
    return array._replace(shape=shape, strides=contiguous_strides(shape))


class Planner:
    """Plans one graph. A loop fuses at most `most` nodes. `regions.py` adds the regions."""

    def __init__(self, machine: Machine, most: int, tables: dict[Any, Buffer]) -> None:
        self._machine, self._most = machine, most
        #: The constants of the whole program, by their content
        self._tables = tables
        self._block: Block = []
        self._values: dict[Var, Any] = {}
        #: The buffers that this block may overwrite, once nothing reads them
        self.owned: set[Buffer] = set()
        #: Where a result should be stored, since it is an output
        self._homes: dict[Var, Strided] = {}

    def block(
        self, graph: Graph, inputs: Sequence[Lazy], homes: Sequence[Strided | None]
    ) -> tuple[Block, list[Strided]]:
        """The tasks, and the outputs. Each lies at its home, or if it has none fills a buffer."""
        nodes = forms.in_forms(graph, self._machine)
        fusion = Fusion(nodes, graph.outputs, self._most)
        for var, home in zip(graph.outputs, homes, strict=True):
            if home is not None:
                source = source_of(var, fusion.producers)
                self._homes.setdefault(source, reshaped(home, source.shape))
        self._values.update(zip(graph.inputs, inputs, strict=True))
        for node in nodes:
            if node.regions:
                self._values.update(zip(node.results, self._region(node), strict=True))
                continue
            value, var = self._value(node), node.result
            if var in fusion.stored:
                value = self._stored(value, var, self._homes.get(var))
            self._values[var] = value
        outputs = list(map(self._output, graph.outputs, homes))
        return coalesced(self._block, self.owned, (x.buffer for x in outputs)), outputs

    def _region(self, node: Node) -> Sequence[Lazy]:
        raise NotImplementedError

    def _output(self, var: Var, home: Strided | None) -> Strided:
        value = self._values[var]
        if isinstance(value, Strided) and (value.is_whole if home is None else value == home):
            return value
        return self._stored(value, var, home)

    # Memory

    def _new(self, shape: Shape, dtype: DType) -> Strided:
        self.owned.add(buffer := Buffer(math.prod(shape), dtype))
        return Strided.of(buffer, shape)

    def _target(self, var: Var) -> Strided:
        return self._homes.get(var) or self._new(var.shape, var.dtype)

    def copy(self, target: Strided, value: Lazy) -> Block:
        return list(Nesting(self._machine, target, Formula(target.shape, value)))

    def _stored(self, value: Lazy | Patched, var: Var, home: Strided | None = None) -> Strided:
        """A new array with these elements."""
        if isinstance(value, Patched):
            return self._assembled(value, var, home)
        target = home or self._new(var.shape, var.dtype)
        self._block += self.copy(target, value)
        return target

    def _in_memory(self, var: Var) -> Strided:
        if not isinstance(value := self._values[var], Strided):
            value = self._values[var] = self._stored(value, var)
        return value

    def _contiguous(self, var: Var) -> Strided:
        if not (array := self._in_memory(var)).is_contiguous:
            array = self._values[var] = self._stored(array, var)
        return array

    def _claimed(self, value: Lazy, var: Var) -> Strided:
        """A copy that may be overwritten. It costs nothing if the original is not used again."""
        target = self._stored(value, var)
        if isinstance(value, Strided) and value.is_whole and var.size:
            copy = self._block[-1]
            assert isinstance(copy, Nest)
            copy.is_claim = True
        return target

    def _integer(self, var: Var) -> Buffer:
        """A buffer that holds just this one."""
        if not (array := self._in_memory(var)).is_whole:
            array = self._values[var] = self._stored(array, var)
        return array.buffer

    def _assembled(self, patched: Patched, var: Var, home: Strided | None) -> Strided:
        base, layers = patched
        renamed = {}
        if (
            home is None
            and isinstance(base, Strided)
            and base.is_whole
            and base.buffer in self.owned
        ):
            risky = [k for k, layer in enumerate(layers) if _reads(layer, base, k == 0)]
            if 2 * sum([math.prod(layers[k].shape) for k in risky]) < var.size:
                layers = [
                    self._detached(x, var.dtype) if k in risky else x for k, x in enumerate(layers)
                ]
                home = self._claimed(base, var)
                patched, renamed = Patched(home, layers), {base.buffer: home.buffer}
        target = home or self._new(var.shape, var.dtype)
        for part, values, scatter in passes(target, patched):
            places = [scatter.places] if scatter and scatter.places is not None else []
            formula = Formula(part.shape, values, *places)
            # Only the first layer still reads the base, and only where it is about to write.
            formula.arrays = [
                x._replace(buffer=renamed[x.buffer]) if x.buffer in renamed else x
                for x in formula.arrays
            ]
            combine = adding(var.dtype).name if scatter and scatter.spot.adds else None
            self._block += Nesting(self._machine, part, formula, combine)
        return target

    def _detached(self, layer: Layer, dtype: DType) -> Layer:
        """The layer with stored values and places, which no write can disturb."""
        values = self._stored(layer.values, Var(layer.shape, dtype))
        if layer.places is None:
            return layer._replace(values=values)
        places = self._stored(layer.places, Var(layer.shape, np.dtype(np.int64)))
        return layer._replace(values=values, places=places)

    # Nodes

    def _stretched(self, var: Var, shape: Shape) -> Lazy:
        value: Lazy = self._values[var]
        return (
            value if var.shape == shape else viewed(value, stretched_axes(var.shape, shape), shape)
        )

    def _value(self, node: Node) -> Lazy | Patched:
        primitive, var = node.primitive, node.result
        if isinstance(primitive, Elementwise):
            if is_sum_of_arrays(node) and (patched := self._sum(node)):
                return patched
            return Operation(
                primitive, var.dtype, *[self._stretched(x, var.shape) for x in node.args]
            )
        if primitive is forms.VIEW:
            return viewed(self._values[node.args[0]], node.params, var.shape)
        if isinstance(primitive, Product):
            return self._product(node)
        return _PLANS[primitive](self, node)

    def _sum(self, node: Node) -> Patched | None:
        a, b = (self._values[x] for x in node.args)
        if not isinstance(a, Patched) and not isinstance(b, Patched):
            return None
        if isinstance(b, Patched) and not b.is_sparse:
            a, b = b, a
        if isinstance(b, Patched) and not b.is_sparse:
            b = self._stored(b, node.result)
        return summed(a, b, node.result.shape)

    def _constant(self, node: Node) -> Lazy:
        var, value = node.result, np.asarray(node.params)
        first = value.reshape(-1)[:1]
        if value.size == 1 or value.tobytes() == first.tobytes() * value.size:
            return Constant(first.item(), var.dtype)
        return self._table(value, var.dtype)

    def _table(self, value: Any, dtype: DType) -> Strided:
        key = dtype, value.dtype, hashlib.sha256(np.ascontiguousarray(value).data).digest()
        buffer = self._tables.setdefault(key, Buffer(value.size, dtype, "constant", value))
        return Strided.of(buffer, value.shape)

    def _reshape(self, node: Node) -> Lazy:
        (x,), shape = node.args, node.result.shape
        value: Lazy = self._values[x]
        if (axes := forms.unit_axes(x.shape, shape)) is not None:
            return viewed(value, axes, shape)
        if isinstance(value, Constant):
            return value
        return reshaped(self._contiguous(x), shape)

    def _read(self, node: Node) -> Lazy:
        (x, *place), var, spot = node.args, node.result, node.params
        if isinstance(constant := self._values[x], Constant):
            return constant
        shift = self._integer(place[0]) if place and not spot.is_indexed else None
        array = self._contiguous(x)
        part = Layer(spot, array, var.shape, shift).within(array)
        if spot.is_indexed:
            return Operation(GATHER, var.dtype, part, self._stretched(place[0], var.shape))
        return part

    def _write(self, node: Node) -> Patched:
        (x, values, *place), spot = node.args, node.params
        layer = Layer(spot, self._values[values], values.shape)
        if spot.is_indexed:
            layer = layer._replace(places=self._stretched(place[0], values.shape))
        elif place:
            layer = layer._replace(shift=self._integer(place[0]))
        base = self._values[x]
        if isinstance(base, Patched):
            return Patched(base.base, [*base.layers, layer])
        return Patched(base, [layer])

    def _concatenate(self, node: Node) -> Lazy:
        target, start = self._target(node.result), 0
        stride = target.strides[node.params]
        for x in node.args:
            strides = tuple(
                [0 if n == 1 else k for n, k in zip(x.shape, target.strides, strict=True)]
            )
            part = Strided(
                target.buffer, target.offset + start * stride, x.shape, strides, target.shifts
            )
            self._block += self.copy(part, self._values[x])
            start += x.shape[node.params]
        return target

    def _fold(self, node: Node) -> Lazy:
        (x,), (name, reduced), var = node.args, node.params, node.result
        total: Lazy | None = None
        for indices in itertools.product(*(range(x.shape[axis]) for axis in reduced)):
            axes = list(same_axes(x.shape))
            for axis, index in zip(reduced, indices, strict=True):
                axes[axis] = FIRST[0], index, 0
            term = viewed(self._values[x], tuple(axes), var.shape)
            total = term if total is None else Operation(ELEMENTWISE[name], var.dtype, total, term)
        assert total is not None
        return total

    def _reduce(self, node: Node) -> Lazy:
        (x,), (name, reduced), target = node.args, node.params, self._target(node.result)
        formula = Formula(x.shape, self._values[x])
        self._block += Nesting(
            self._machine, target._replace(shape=x.shape), formula, name, reduced
        )
        return target

    def _running_sum(self, node: Node) -> Lazy:
        (x,), target = node.args, self._target(node.result)
        last, length = len(x.shape) - 1, x.shape[-1]
        backward = *same_axes(x.shape)[:-1], (last, length - 1, -1) if length > 1 else FIRST
        axes = backward if node.params < 0 else same_axes(x.shape)
        formula = Formula(x.shape, viewed(self._values[x], axes, x.shape))
        turned = restrided(target, axes, x.shape)
        self._block += Nesting(
            self._machine, turned, formula, "accumulate", [last], is_running=True
        )
        return target

    def _product(self, node: Node) -> Lazy:
        (a, b), stack = node.args, node.result.shape[:-2]
        if self._in_memory(b).strides[-1] != 1:
            self._contiguous(b)
        factors = [
            restrided(self._in_memory(x), stretched_axes(x.shape, shape), shape)
            for x, shape in ((x, stack + x.shape[-2:]) for x in (a, b))
        ]
        target, is_strong = self._target(node.result), node.primitive is STRONG_MATMUL
        self._block.append(MatrixProduct([target, *factors], is_strong, node_work(node) // 2))
        return target

    def _library(self, node: Node) -> Lazy:
        operands, target = list(map(self._in_memory, node.args)), self._target(node.result)
        self._block.append(LibraryCall(node.params, [target, *operands], node_work(node.params)))
        return target


_PLANS: dict[Primitive, Callable[[Planner, Node], Lazy | Patched]] = {
    CONSTANT: Planner._constant,
    RESHAPE: Planner._reshape,
    CONCATENATE: Planner._concatenate,
    CUMSUM: Planner._running_sum,
    STORE: lambda planner, node: planner._stored(planner._values[node.args[0]], node.result),
    forms.READ: Planner._read,
    forms.WRITE: Planner._write,
    forms.FOLD: Planner._fold,
    forms.REDUCE: Planner._reduce,
    forms.LIBRARY: Planner._library,
}


def _reads(layer: Layer, base: Strided, is_first: bool) -> bool:
    """Whether it could meet an element of `base` that has been overwritten already."""
    if layer.places is not None:
        return Formula(layer.shape, layer.values, layer.places).reads(base.buffer)
    own = layer.within(base) if is_first else None
    return Formula(layer.shape, layer.values).reads(base.buffer, own)
