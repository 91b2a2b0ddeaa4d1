"""The copy of a function's bytecode that `adapt` runs.

Every instruction of the original stays, and works on the real globals and objects. But before a
call, an operator, an index or an attribute, a *hook* sees the operands and may replace them. A
hook is a constant of the new code, and is applied as `hook[operands]`, because that is spelled
alike in all versions of Python.
"""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

import bytecode
from bytecode import Bytecode, Instr, Label
from bytecode.instr import InstrLocation

#: From this version on, the empty slot of a call lies above the callee and not below it.
_NULL_IS_ABOVE = sys.version_info >= (3, 13)
_JUMP_UNLESS = "POP_JUMP_FORWARD_IF_FALSE" if sys.version_info < (3, 12) else "POP_JUMP_IF_FALSE"
_CALLS = frozenset({"CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_BEFORE_CALL = frozenset({"KW_NAMES", "PRECALL"})
#: The attributes in which a traced number differs from one of NumPy's. They have their own hook.
OF_NUMPY = frozenset("__array__ __class__ base device flags flat strides tolist view".split())
#: For an instruction, the field of `Hooks` that sees its operands, and their number
_OPERANDS = {
    "BINARY_OP": ("operator", 2),
    "COMPARE_OP": ("comparison", 2),
    "BINARY_SUBSCR": ("index", 2),
    "BINARY_SLICE": ("index", 3),
    "STORE_SUBSCR": ("store_item", 3),
    "STORE_SLICE": ("store_item", 4),
    "STORE_ATTR": ("store_attribute", 2),
    "LOAD_ATTR": ("owner", 1),
    "LOAD_METHOD": ("owner", 1),
    "UNARY_NEGATIVE": ("operand", 1),
    "RETURN_VALUE": ("result", 1),
    "PUSH_EXC_INFO": ("caught", 1),
    **dict.fromkeys(("GET_ITER", "UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND"), ("iterable", 1)),
}


class Hooks(NamedTuple):
    """A hook with several operands gets a tuple, and returns them in the opposite order."""

    callee: Any
    operator: Any
    in_place: Any
    comparison: Any
    operand: Any
    index: Any
    store_item: Any
    owner: Any
    numpy_owner: Any
    parent: Any
    store_attribute: Any
    iterable: Any
    result: Any
    caught: Any


class _Origin:
    """The last constant of rewritten code."""

    def __init__(self, code: CodeType, hooks: Hooks) -> None:
        self.code, self.hooks = code, hooks


def origin_of(code: CodeType) -> _Origin | None:
    last = code.co_consts[-1] if code.co_consts else None
    return last if type(last) is _Origin else None


def as_written(code: CodeType) -> CodeType:
    """The code that `code` was rewritten from, or else itself."""
    return code if (origin := origin_of(code)) is None else origin.code


def rewritten(code: CodeType, hooks: Hooks) -> CodeType:
    """`code` and the code nested in it, with `hooks` applied."""
    return _rewritten(code, hooks, code.co_filename, code.co_qualname)


@functools.lru_cache(maxsize=8192)
def _rewritten(code: CodeType, hooks: Hooks, *place: str) -> CodeType:
    """`place` is a part of the cache's key, since equal code may come from different files."""
    constants = (rewritten(c, hooks) if type(c) is CodeType else c for c in code.co_consts)
    program = Bytecode.from_code(code.replace(co_consts=tuple(constants)))
    program[:] = _with_hooks(list(program), hooks)
    for step in program:
        if isinstance(step, Instr) and step.location is not None:
            step.location = _encodable(step.location)
    new = program.to_code()
    padding = () if new.co_consts else (None,)  # The first constant is the docstring.
    return new.replace(co_consts=(*new.co_consts, *padding, _Origin(code, hooks)))


def _encodable(place: InstrLocation) -> InstrLocation:
    """`bytecode` writes a corrupt line table for columns from 128 on, so those are left out."""
    start, end = place.col_offset or 0, place.end_col_offset or 0
    if place.lineno != place.end_lineno or start <= end < 128:
        return place
    return InstrLocation(place.lineno, place.lineno, None, None)


def _with_hooks(steps: list[Any], hooks: Hooks) -> list[Any]:
    result: list[Any] = []
    exempt = {*_in_except_clauses(steps), *_decorations(steps)}
    for i, step in enumerate(steps):
        if not isinstance(step, Instr) or i in exempt:
            result.append(step)
            continue
        start, parts = len(result), list(_before(step, hooks))
        while step.name in _CALLS and getattr(result[start - 1], "name", "") in _BEFORE_CALL:
            start -= 1
        result[start:start] = [
            x if type(x) is Label else Instr(*x, location=step.location) for x in parts
        ]
        result += _without_method_shortcut(step)
    return result


def _applied(hook: Any, depth: int = 1) -> Iterator[tuple[Any, ...]]:
    """Replace the item at `depth` in the stack by `hook[item]`."""
    swap = [("SWAP", depth)] if depth > 1 else []
    yield from (*swap, ("LOAD_CONST", hook), ("SWAP", 2))
    if "BINARY_SUBSCR" in dis.opmap:
        yield ("BINARY_SUBSCR",)
    else:
        yield "BINARY_OP", bytecode.BinaryOp["SUBSCR"]
    yield from swap


def _before(step: Instr, hooks: Hooks) -> Iterator[Any]:
    argument: Any = step.arg
    if step.name == "CALL_FUNCTION_EX":
        count = 2 if sys.version_info >= (3, 14) or argument & 1 else 1
        yield from _applied(hooks.result, count)
        yield from _applied(hooks.callee, count + 1 + _NULL_IS_ABOVE)
    elif step.name in _CALLS:
        yield from _applied(hooks.callee, argument + 1 + _NULL_IS_ABOVE + (step.name == "CALL_KW"))
    elif step.name == "LOAD_SUPER_ATTR":
        yield from _applied(hooks.parent, 3)
    elif step.name in _OPERANDS:
        name, count = _OPERANDS[step.name]
        if step.name == "BINARY_OP":
            symbol = bytecode.BinaryOp(argument).name
            name = "index" if symbol == "SUBSCR" else "in_place" if "INPLACE" in symbol else name
        if name == "owner" and (argument if type(argument) is str else argument[1]) in OF_NUMPY:
            name = "numpy_owner"
        yield from _on_operands(getattr(hooks, name), count)


def _on_operands(hook: Any, count: int) -> Iterator[Any]:
    """A hook's `passes` has, for its first operands, the classes that it would leave alone."""
    hooked, done = Label(), Label()
    for i, classes in enumerate(hook.passes):
        yield "COPY", count - i
        yield "LOAD_ATTR", "__class__" if sys.version_info < (3, 12) else (False, "__class__")
        yield from (("LOAD_CONST", classes), ("CONTAINS_OP", 0), (_JUMP_UNLESS, hooked))
    if hook.passes:
        yield from (("JUMP_FORWARD", done), hooked)
    yield from [("BUILD_TUPLE", count)] * (count > 1)
    yield from _applied(hook)
    yield from [("UNPACK_SEQUENCE", count)] * (count > 1)
    yield from [done] * bool(hook.passes)


def _without_method_shortcut(step: Instr) -> list[Instr]:
    """`x.name(...)` makes a bound method, so that each callee has one place in the stack."""
    argument: Any = step.arg
    load: Any
    if step.name == "LOAD_METHOD":
        load = "LOAD_ATTR", argument
    elif step.name == "LOAD_SUPER_ATTR":  # What replaces `super` gets the class and the object.
        load = step.name, (False, True, argument[2])
        if not argument[0]:
            return [Instr(*load, location=step.location)]
    elif step.name == "LOAD_ATTR" and argument[0] is True:
        load = step.name, (False, argument[1])
    else:
        return [step]
    parts: Any = [load, ("PUSH_NULL",), *([] if _NULL_IS_ABOVE else [("SWAP", 2)])]
    return [Instr(*part, location=step.location) for part in parts]


def _in_except_clauses(steps: list[Any]) -> Iterator[int]:
    """The steps that name the errors of an `except`. `_array/catching.py` must recognise them."""
    is_inside = False
    for i in reversed(range(len(steps))):
        name = getattr(steps[i], "name", "")
        is_part = name.startswith("LOAD_") or name == "BUILD_TUPLE"
        is_inside = name == "CHECK_EXC_MATCH" or (is_inside and is_part)
        if is_inside:
            yield i


def _decorations(steps: list[Any]) -> Iterator[int]:
    """The calls of decorators and comprehensions, whose argument may lie in the callee's place."""
    classes, is_new = [], False
    for i, step in enumerate(steps):
        if not isinstance(step, Instr) or step.name in _BEFORE_CALL:
            continue
        if step.name == "LOAD_BUILD_CLASS":
            classes.append(step.location)
        if is_new and step.name == "CALL" and step.arg == 0:
            yield i
        else:
            is_class = step.name in _CALLS and step.location in classes
            is_new = is_class or step.name in ("MAKE_FUNCTION", "GET_ITER")
