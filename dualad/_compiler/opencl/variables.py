"""The statements of a kernel on floats and integers."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from dualad._compiler.lowering.indices import index_text
from dualad._compiler.lowering.program import Block, For, Program, Scalar
from dualad._compiler.opencl.expressions import RUN, Expressions
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.opencl.statements import Writer


class Variables(Writer):
    """A variable for each value."""

    def __init__(
        self, program: Program, signature: Signature, block: Block, speculative: Collection[Scalar]
    ) -> None:
        super().__init__(program, signature, block)
        self._speculative = speculative
        self._expressions = Expressions(program, block, speculative)
        for i, scalar in enumerate(self._scalars):
            is_constant = scalar.name == "constant"
            self._names[scalar] = self.literal(scalar.data) if is_constant else f"v{i}"

    def _inner(self, block: Block) -> Writer:
        return Variables(self._program, self._signature, block, self._speculative)

    def _for(self, item: For, last: Sequence[str] = ()) -> Iterator[str]:
        sums = [self._names[total] for total in self._expressions.in_runs(item)]
        test = f"if ({index_text(item.loop)} % {RUN} == {RUN - 1})"
        yield from (f"real {name}_runs = K(0);" for name in sums)
        yield from super()._for(item, [f"{test} end_run(&{x}_runs, &{x});" for x in sums])
        yield from (f"{name} += {name}_runs;" for name in sums)
        for total in item.reductions:
            if total.dtype.kind == "f" and total.dtype != self._program.real:
                name = self._names[total]
                yield f"{name} = {self._expressions.fitted(total, name)};"

    def _sum(self, store: Scalar, old: str, value: str) -> str:
        return self._expressions.sum_text(store).format(old, value)

    def _define(self, scalar: Scalar, expression: str) -> str:
        kind = "whole" if scalar.is_integer else "real"
        if scalar.name == "load" and scalar.data.is_uniform:  # so that one lane does its arithmetic
            expression = f"W(FIRST({expression}))"
        return f"{'const ' * (scalar.name != 'reduce')}{kind} {self._names[scalar]} = {expression};"

    def _compute(self, scalar: Scalar, name: str, args: Sequence[Scalar]) -> str | None:
        if (expression := self._expressions.of.get(scalar)) is None:
            return None
        text = expression.text.format(*(self._names[x] for x in expression.operands))
        is_update = scalar.name == "reduce"
        return f"{self._names[scalar]} = {text};" if is_update else self._define(scalar, text)
