"""The C expression of each arithmetic operation in a closed block.

Compiled kernels and the interpreter both take theirs from here, and so give the same bits.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dualad._compiler.lowering.indices import Loop
from dualad._compiler.lowering.program import Block, For, Program, Scalar
from dualad._compiler.opencl.operations import cast_text, fitted, function_for

#: A float32 sum is added up in runs of this many terms, so that its error does not grow.
RUN = 32


class Expression(NamedTuple):
    #: It has `{0}` for the first operand, and so on.
    text: str
    operands: Sequence[Scalar]


def call_text(function: str, count: int) -> str:
    return f"op_{function}({', '.join(f'{{{k}}}' for k in range(count))})"


def scopes(block: Block, loop: Loop | None = None) -> Iterator[tuple[Scalar, Loop | None]]:
    """Each operation of a closed block, with the loop in which its result is known."""
    for statement in block:
        if isinstance(statement, For):
            yield from scopes(statement.body, statement.loop)
            yield from ((total, loop) for total in statement.reductions)
        elif isinstance(statement, Scalar):
            yield statement, loop


class Expressions:
    """A derivative's product is fused into the sum that uses it, and has no expression of its own.

    That of a reduction gives its next value, from the last one and the term.
    """

    def __init__(self, program: Program, block: Block, speculative: Collection[Scalar]) -> None:
        self._program, self._speculative = program, speculative
        self.scope = dict(scopes(block))
        self._uses = Counter(arg for scalar in self.scope for arg in scalar.args)
        self.of: dict[Scalar, Expression] = {}
        for scalar in self.scope:
            if scalar.name == "reduce":
                self.of[scalar] = self._operation(
                    scalar, scalar.data.combine, [scalar, *scalar.args]
                )
            elif scalar.data is None:
                self.of[scalar] = self._operation(scalar, scalar.name, scalar.args)

    def scope_of_operands(self, scalar: Scalar) -> Loop | None:
        return scalar.data.loop if scalar.name == "reduce" else self.scope[scalar]

    def _operation(self, scalar: Scalar, name: str, args: Sequence[Scalar]) -> Expression:
        if self._program.intervals:
            return Expression(call_text(name, len(args)), args)
        if name == "cast":
            found = Expression(cast_text("{0}", args[0].dtype, scalar.dtype), args)
        else:
            function = "speculative_" * (scalar in self._speculative) + function_for(name, args)
            fused = self._fused(scalar, args) if name == "accumulate" else None
            found = fused or Expression(call_text(function, len(args)), args)
        is_rounded_later = scalar.name == "reduce" and not scalar.is_integer
        return found if is_rounded_later else found._replace(text=self.fitted(scalar, found.text))

    def _fused(self, total: Scalar, args: Sequence[Scalar]) -> Expression | None:
        for term, other in (args[::-1], args):
            product, sign = (term.args[0], "-") if term.name == "negative" else (term, "")
            alone = self._uses[term] == self._uses[product] == 1
            plain = product.name == "strong_multiply" and product in self._speculative
            if plain and alone and self.scope[product] == self.scope_of_operands(total):
                for absorbed in {term, product}:
                    del self.of[absorbed]
                text = f"op_multiply_add({sign}{{0}}, {{1}}, {{2}})"
                return Expression(text, [*product.args, other])
        return None

    def fitted(self, scalar: Scalar, text: str = "{0}") -> str:
        """`text`, wrapped or rounded into the type of `scalar`."""
        program = self._program
        return text if program.intervals else fitted(text, scalar.dtype, program.real)

    def sum_text(self, store: Scalar) -> str:
        """For a write that adds: the new value, from the old one and the term."""
        if self._program.intervals:
            return call_text("accumulate", 2)
        name = "logical_or" if store.dtype.kind == "b" else "accumulate"
        return self.fitted(store, call_text(function_for(name, store.args[-1:]), 2))

    def in_runs(self, item: For) -> list[Scalar]:
        """The sums of a loop that are added up in runs."""
        if item.loop.extent <= RUN or self._program.real != np.float32:
            return []
        return [
            x for x in item.reductions if x.dtype.kind == "f" and x.data.combine == "accumulate"
        ]
