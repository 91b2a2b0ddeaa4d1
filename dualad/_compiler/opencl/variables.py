"""The statements of a kernel on floats and integers."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dualad._compiler.lowering.indices import index_text
from dualad._compiler.lowering.program import Block, For, Program, Scalar
from dualad._compiler.opencl.operations import cast_text, fitted, function_for
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.opencl.statements import Writer

#: A float32 sum is added up in runs of this many terms, so that its error does not grow.
_RUN = 32


class _Fusion(NamedTuple):
    """A `term` of a sum that is a `product`, or with the `sign` "-" its negative."""

    term: Scalar
    product: Scalar
    sign: str


class Variables(Writer):
    """A variable for each value. A derivative's product is fused into the sum that uses it."""

    def __init__(
        self, program: Program, signature: Signature, block: Block, speculative: Collection[Scalar]
    ) -> None:
        super().__init__(program, signature, block)
        self._speculative = speculative
        self._fused: dict[Scalar, _Fusion] = {}
        self._absorbed: set[Scalar] = set()
        for i, scalar in enumerate(self._scalars):
            is_constant = scalar.name == "constant"
            self._names[scalar] = self._literal(scalar.data) if is_constant else f"v{i}"
            operation = scalar.data.combine if scalar.name == "reduce" else scalar.name
            if operation == "accumulate":
                self._fuse(scalar)

    def _inner(self, block: Block) -> Writer:
        return Variables(self._program, self._signature, block, self._speculative)

    def _fuse(self, total: Scalar) -> None:
        for term in reversed(total.args):
            product, sign = (term.args[0], "-") if term.name == "negative" else (term, "")
            alone = self._uses[term] == self._uses[product] == 1
            plain = product.name == "strong_multiply" and product in self._speculative
            if plain and alone and self._scope[product] == self._scope_of_operands(total):
                self._fused[total] = _Fusion(term, product, sign)
                self._absorbed |= {term, product}
                return

    def _for(self, item: For, last: Sequence[str] = ()) -> Iterator[str]:
        is_long = item.loop.extent > _RUN and self._program.real == np.float32
        floats = [total for total in item.reductions if total.dtype.kind == "f"]
        sums = [self._names[x] for x in floats if is_long and x.data.combine == "accumulate"]
        test = f"if ({index_text(item.loop)} % {_RUN} == {_RUN - 1})"
        yield from (f"real {name}_runs = K(0);" for name in sums)
        yield from super()._for(item, [f"{test} end_run(&{x}_runs, &{x});" for x in sums])
        yield from (f"{name} += {name}_runs;" for name in sums)
        for total in floats:
            if total.dtype != self._program.real:
                yield f"{self._names[total]} = {self._fitted(total, self._names[total])};"

    def _fitted(self, scalar: Scalar, text: str) -> str:
        return fitted(text, scalar.dtype, self._program.real)

    def _sum(self, store: Scalar, old: str, value: str) -> str:
        name = "logical_or" if store.dtype.kind == "b" else "accumulate"
        return self._fitted(store, f"op_{function_for(name, store.args[-1:])}({old}, {value})")

    def _define(self, scalar: Scalar, expression: str) -> str:
        kind = ("" if scalar.name == "reduce" else "const ") + (
            "whole" if scalar.is_integer else "real"
        )
        return f"{kind} {self._names[scalar]} = {expression};"

    def _compute(self, scalar: Scalar, name: str, args: Sequence[Scalar]) -> str | None:
        if scalar in self._absorbed:
            return None
        if scalar in self._fused:
            term, product, sign = self._fused[scalar]
            other = args[1] if args[0] is term else args[0]
            a, b, c = (self._names[x] for x in (*product.args, other))
            call = f"op_multiply_add({sign}{a}, {b}, {c})"
        elif name == "cast":
            call = cast_text(self._names[args[0]], args[0].dtype, scalar.dtype)
        else:
            function = ("speculative_" if scalar in self._speculative else "") + function_for(
                name, args
            )
            call = f"op_{function}({', '.join(self._names[arg] for arg in args)})"
        if scalar.name != "reduce":
            return self._define(scalar, self._fitted(scalar, call))
        return (
            f"{self._names[scalar]} = {self._fitted(scalar, call) if scalar.is_integer else call};"
        )
