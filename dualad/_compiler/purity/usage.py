"""How a piece of code uses the variables and attributes that it names, read from its bytecode.

A use is a chain such as `a.b["c"]`, and what the code does at its end. Only a few forms are
recognised as writes that hand nothing back: `a.b = v`, `a[k] = v`, `a += v` and `a = a + v`. Any
other form, in any version of Python, counts as a read.
"""

from __future__ import annotations

import dis
import enum
import functools
import types
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

_SKIPPED = frozenset({"EXTENDED_ARG", "KW_NAMES", "NOP", "NOT_TAKEN", "PRECALL"})
#: The names that different versions of Python have for the same thing
_SYNONYMS = {
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SUPER_ATTR": "LOAD_ATTR",
    "IMPORT_FROM": "LOAD_ATTR",
    "DELETE_ATTR": "LOAD_ATTR",
    "LOAD_NAME": "LOAD_GLOBAL",
    "LOAD_FROM_DICT_OR_GLOBALS": "LOAD_GLOBAL",
    "DELETE_GLOBAL": "LOAD_GLOBAL",
    "LOAD_CLASSDEREF": "LOAD_DEREF",
    "LOAD_FROM_DICT_OR_DEREF": "LOAD_DEREF",
    "DELETE_DEREF": "LOAD_DEREF",
}


class Effect(enum.Enum):
    READ = enum.auto()
    #: The end of the chain is assigned to.
    STORE = enum.auto()
    #: The object at the end of the chain is changed, and nothing is learnt from it.
    UPDATE = enum.auto()


class Step(NamedTuple):
    """An attribute, or an item with a constant key."""

    is_attribute: bool
    key: Any


class Use(NamedTuple):
    steps: tuple[Step, ...]
    effect: Effect


#: The use that may do anything with a value
READ = Use((), Effect.READ)


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]


class Usage(NamedTuple):
    """The uses in a code object and its inner functions, each with the name that it starts at."""

    globals: dict[tuple[str, Use], None]
    cells: dict[tuple[str, Use], None]
    #: The uses of an attribute, of whatever object
    attributes: dict[tuple[str, Use], None]
    imports: list[Import]


class _Op(NamedTuple):
    name: str
    argument: Any
    #: The change in the height of the stack, if it does not jump
    growth: int


def _operations(code: types.CodeType) -> Iterator[_Op]:
    growth = 0
    for step in dis.get_instructions(code):
        growth += dis.stack_effect(step.opcode, step.arg, jump=False)
        if step.opname not in _SKIPPED:
            is_subscript = step.opname == "BINARY_OP" and step.argrepr == "[]"
            name = "BINARY_SUBSCR" if is_subscript else _SYNONYMS.get(step.opname, step.opname)
            yield _Op(name, step.argval, growth)
            growth = 0


class _Chains:
    """Reads the chains in the operations of one code object."""

    def __init__(self, code: types.CodeType) -> None:
        self.ops = list(_operations(code))

    def are(self, i: int, *names: str) -> bool:
        return tuple(op.name for op in self.ops[i : i + len(names)]) == names

    def _consumer(self, i: int) -> int:
        """The first operation from `i` on that may touch the value on top of the stack."""
        first, height = self.ops[i].name, 1
        if first == "LOAD_SPECIAL" or not first.startswith(("LOAD_", "BUILD_", "PUSH_NULL")):
            return i
        while i < len(self.ops) - 1:
            op = self.ops[i]
            height += op.growth
            if height <= 1 or op.name in ("COPY", "SWAP") or "JUMP" in op.name:
                break
            i += 1
        return i

    def _loads(self, i: int) -> tuple[list[Step], int]:
        """The steps that are loaded from `i` on, and the operation after them."""
        steps = []
        while True:
            op = self.ops[i]
            if op.name == "LOAD_ATTR":
                steps.append(Step(True, op.argument))
                i += 1
                if op.growth:  # it is a method, which is now called
                    return steps, i
            elif self.are(i, "LOAD_CONST", "BINARY_SUBSCR") and _is_key(op.argument):
                steps.append(Step(False, op.argument))
                i += 2
            else:
                return steps, i

    def _stored(self, i: int) -> Step | None:
        op = self.ops[i]
        if op.name == "STORE_ATTR":
            return Step(True, op.argument)
        is_item = self.are(i, "LOAD_CONST", "STORE_SUBSCR") and _is_key(op.argument)
        return Step(False, op.argument) if is_item else None

    def _is_augmented(self, i: int) -> bool:
        """Whether the value on the stack goes into an operator and back to where it came from."""
        return self.are(self._consumer(i), "BINARY_OP", "SWAP")

    def _is_assigned_back(self, root: _Op | None, steps: list[Step], i: int) -> bool:
        """Whether the code from `i` on completes `chain = chain + v`."""
        i = self._consumer(i) + 1
        if not self.are(i - 1, "BINARY_OP"):
            return False
        op = self.ops[i]
        if root is not None and not steps:
            return (op.name, op.argument) == (root.name.replace("LOAD", "STORE"), root.argument)
        same_root = op.name.startswith("LOAD_FAST") if root is None else op == root
        if not same_root:
            return False
        target, i = self._loads(i + 1)
        return [*target, self._stored(i)] == steps

    def chain(self, root: _Op | None, start: int) -> tuple[Use, int]:
        """The use of the value that lies on the stack at `start`, and where its chain ends."""
        steps, i = self._loads(start)
        ops = self.ops

        def use(effect: Effect, *more: Step) -> Use:
            return Use((*steps, *more), effect)

        if steps and ops[i - 1].name == "LOAD_ATTR" and ops[i - 1].growth:
            return use(Effect.READ), i
        if (last := self._stored(i)) is not None:
            return use(Effect.STORE, last), i + 1
        if self.are(i, "COPY", "LOAD_ATTR") and self._is_augmented(i + 2):
            return use(Effect.UPDATE, Step(True, ops[i + 1].argument)), i + 2
        end = self._consumer(i)
        if end > i and self.are(end, "COPY", "COPY", "BINARY_SUBSCR"):
            has_key = end == i + 1 and ops[i].name == "LOAD_CONST" and _is_key(ops[i].argument)
            if self._is_augmented(end + 3):
                return use(Effect.UPDATE, *[Step(False, ops[i].argument)] * has_key), i
        if self._is_container_of_store(i, end) or self._is_assigned_back(root, steps, i):
            return use(Effect.UPDATE), i
        return use(Effect.READ), i

    def _is_container_of_store(self, i: int, end: int) -> bool:
        """Whether the value on the stack at `i` is the `a` of `a[k] = v`, and not the `v`."""
        return self.are(end, "STORE_SUBSCR") and sum(op.growth for op in self.ops[i:end]) == 1


def _is_key(constant: Hashable) -> bool:
    return type(constant) in (str, int)


def _add(usage: Usage, code: types.CodeType, free: frozenset[str]) -> None:
    """Add the uses in `code`, in which the names `free` mean cells of the outermost function."""
    chains, end = _Chains(code), 0
    for i, op in enumerate(chains.ops):
        action, _, scope = op.name.partition("_")
        use = READ
        if scope == "GLOBAL" and not op.argument.isidentifier():
            continue  # no source can spell it, so a tool has put it in to report on the code
        if action in ("LOAD", "STORE") and (
            scope == "GLOBAL" or (scope == "DEREF" and op.argument in free)
        ):
            use, end = chains.chain(op, i + 1) if action == "LOAD" else (Use((), Effect.STORE), i)
            (usage.globals if scope == "GLOBAL" else usage.cells)[op.argument, use] = None
        elif i >= end and (scope == "ATTR" or chains.are(i, "COPY", "LOAD_ATTR")):
            use, end = chains.chain(None, i)
        elif op.name == "IMPORT_NAME":
            level, names = chains.ops[i - 2].argument, chains.ops[i - 1].argument
            usage.imports.append(Import(op.argument, level, names or ()))
        elif op.name == "MATCH_CLASS":  # a pattern reads attributes that the code does not load
            usage.attributes["__dict__", READ] = None
        for after, step in enumerate(use.steps, 1):
            if step.is_attribute:
                usage.attributes[step.key, Use(use.steps[after:], use.effect)] = None
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            _add(usage, constant, free.intersection(constant.co_freevars))


@functools.lru_cache(maxsize=4096)
def usage_of(code: types.CodeType) -> Usage:
    usage = Usage({}, {}, {}, [])
    _add(usage, code, frozenset(code.co_freevars))
    return usage
