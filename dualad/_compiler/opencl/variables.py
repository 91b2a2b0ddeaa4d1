"""The statements of a kernel on floating-point numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dualad._compiler.lowering.program import Program, Scalar
from dualad._compiler.opencl.speculation import quick_scalars
from dualad._compiler.opencl.statements import Writer, scope_of_operands


class _Fusion(NamedTuple):
    """A `term` of a sum that is a `product`, or with the `sign` "-" its negative."""

    term: Scalar
    product: Scalar
    sign: str


class Variables(Writer):
    """A variable for each value. A derivative's product is fused into the sum that uses it."""

    def __init__(self, program: Program, careful: bool) -> None:
        super().__init__(program)
        self._quick, self._careful = quick_scalars(program, careful), careful
        self._fused: dict[Scalar, _Fusion] = {}
        self._absorbed: set[Scalar] = set()
        for i, scalar in enumerate(program.scalars):
            is_constant = scalar.name == "constant"
            self._names[scalar] = self._literal(scalar.data) if is_constant else f"v{i}"
            operation = scalar.data.combine if scalar.name == "reduce" else scalar.name
            if operation == "accumulate":
                self._fuse(scalar)

    def _inner(self, program: Program) -> Writer:
        return Variables(program, self._careful)

    def _fuse(self, total: Scalar) -> None:
        for term in reversed(total.args):
            product, sign = (term.args[0], "-") if term.name == "negative" else (term, "")
            alone = self._uses[term] == self._uses[product] == 1
            plain = product.name == "strong_multiply" and product in self._quick
            if plain and alone and product.loop == scope_of_operands(total):
                self._fused[total] = _Fusion(term, product, sign)
                self._absorbed |= {term, product}
                return

    def _define(self, scalar: Scalar, expression: str) -> str:
        kind = "real" if scalar.name == "reduce" else "const real"
        return f"{kind} {self._names[scalar]} = {expression};"

    def _compute(self, scalar: Scalar, name: str, args: Sequence[Scalar]) -> str | None:
        if scalar in self._absorbed:
            return None
        if scalar in self._fused:
            term, product, sign = self._fused[scalar]
            other = args[1] if args[0] is term else args[0]
            a, b, c = (self._names[x] for x in (*product.args, other))
            call = f"op_multiply_add({sign}{a}, {b}, {c})"
        else:
            quick = "quick_" if scalar in self._quick else ""
            call = f"op_{quick}{name}({', '.join(self._names[arg] for arg in args)})"
        if scalar.name == "reduce":
            return f"{self._names[scalar]} = {call};"
        return self._define(scalar, call)
