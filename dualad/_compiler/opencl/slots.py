"""The statements of an interval kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from dualad._compiler.lowering.program import Block, Program, Scalar
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.opencl.statements import Writer
from dualad._rules.chain import Trait

#: So many cheap operations are joined into one function.
_LARGEST_TREE = 5


def _is_smooth(scalar: Scalar) -> bool:
    """Whether an interval is smooth if its operands are."""
    if scalar.name == "constant":
        return isinstance(scalar.data, float) and not math.isnan(scalar.data)
    if scalar.name == "load":
        return bool(scalar.data.memory.kind in ("point", "table"))
    return Trait.TOTAL in scalar.traits


@dataclass
class Shared:
    """What the blocks of one kernel have in common."""

    #: Whether the slots lie in private memory, and not after the scratch arrays of all work-items
    is_private: bool
    #: Whether the functions are inlined, so that a compiler can keep the slots in registers
    is_inlined: bool
    #: The name of each function, by its body and its number of operands
    functions: dict[tuple[str, int], str] = field(default_factory=dict)
    #: The number of slots that are not private
    count: int = 0


class Slots(Writer):
    """Values in one private array, and each statement a call that names its elements.

    An interval operation is dozens of instructions. Inlined, or passed by value, a few thousand
    of them take a compiler minutes. So each small tree of operations is compiled once, as a
    function. A slot is used again once its value is dead, which keeps the array in the cache.
    """

    def __init__(
        self,
        program: Program,
        signature: Signature,
        block: Block,
        shared: Shared,
    ) -> None:
        super().__init__(program, signature, block)
        self._shared = shared
        self._count = 0
        self._free: list[int] = []
        self._slots: dict[Scalar, int] = {}
        self._functions = shared.functions
        self._smooth: set[Scalar] = set()
        for scalar in self._scalars:
            if _is_smooth(scalar) and self._smooth.issuperset(scalar.args):
                self._smooth.add(scalar)
        constants = [scalar for scalar in self._scalars if scalar.name == "constant"]
        self._constants = [self._define(c, self.literal(c.data)) for c in constants]
        # A value that a loop reads from outside must outlast all its passes.
        self._pinned = set(constants)
        # For each operation, the size of its tree; and those that are part of another's
        sizes: dict[Scalar, int] = {}
        self._absorbed: set[Scalar] = set()
        for scalar in self._scalars:
            scope = self._scope_of_operands(scalar)
            self._pinned.update(arg for arg in scalar.args if self._scope[arg] != scope)
            if Trait.CHEAP in scalar.traits:
                sizes[scalar] = 1
                for arg in scalar.args:
                    alone = self._uses[arg] == 1 and self._scope[arg] == scope
                    if alone and sizes[scalar] + sizes.get(arg, _LARGEST_TREE) <= _LARGEST_TREE:
                        sizes[scalar] += sizes[arg]
                        self._absorbed.add(arg)

    def _inner(self, block: Block) -> Writer:
        return Slots(self._program, self._signature, block, self._shared)

    def _slot(self, scalar: Scalar) -> int:
        if scalar not in self._slots:
            if not self._free:
                self._free.append(self._count)
                self._count += 1
            self._slots[scalar] = self._free.pop()
            self._names[scalar] = self._from_slot(scalar, self._slots[scalar])
        return self._slots[scalar]

    def _from_slot(self, scalar: Scalar, slot: int | str) -> str:
        return f"SMOOTH(slot[{slot}])" if scalar in self._smooth else f"slot[{slot}]"

    def _to_slot(self, scalar: Scalar, slot: int | str, expression: str) -> str:
        macro = "SET_SMOOTH" if scalar in self._smooth else "SET"
        return f"{macro}(slot[{slot}], {expression})"

    def _define(self, scalar: Scalar, expression: str) -> str:
        return self._to_slot(scalar, self._slot(scalar), expression)

    def _tree(self, name: str, args: Sequence[Scalar], leaves: list[Scalar]) -> str:
        operands = []
        for arg in args:
            if arg in self._absorbed:
                operands.append(self._tree(arg.name, arg.args, leaves))
            else:
                leaves.append(arg)
                operands.append(self._from_slot(arg, f"a{len(leaves)}"))
        return f"op_{name}({', '.join(operands)})"

    def _compute(self, scalar: Scalar, name: str, args: Sequence[Scalar]) -> str | None:
        if scalar in self._absorbed:
            return None
        leaves: list[Scalar] = []
        key = self._to_slot(scalar, "a0", self._tree(name, args, leaves)), len(leaves)
        function = self._functions.setdefault(key, f"{name}_{len(self._functions)}")
        return f"{function}(slot, {', '.join(str(self._slot(x)) for x in (scalar, *leaves))});"

    def _done(self, scalar: Scalar) -> None:
        for arg in scalar.args:
            self._uses[arg] -= 1
            if arg in self._absorbed:
                self._done(arg)
            elif not self._uses[arg] and arg not in self._pinned:
                self._free.append(self._slots[arg])

    def functions(self) -> list[str]:
        kind = "INLINE" if self._shared.is_inlined else "APART"
        slots = "real *slot" if self._shared.is_private else "__global real *slot"
        return [f"#define SLOT_COUNT {self._shared.count}"] + [
            f"{kind} void {name}({slots}, {', '.join(f'size_t a{i}' for i in range(count + 1))})"
            f" {{ {tree} }}"
            for (tree, count), name in self._functions.items()
        ]

    def declarations(self) -> list[str]:
        if self._shared.is_private:
            return [f"real slot[{max(self._count, 1)}];", *self._constants]
        self._shared.count += self._count
        return [f"SLOTS_FROM({self._shared.count - self._count})", *self._constants]
