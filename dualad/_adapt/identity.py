"""The operator `is` for adapted code, to which a stand-in is the object that it stands for.

`is` cannot be overloaded. So in a copy of the function's code, `a is b` becomes
`(a, b) in IDENTICAL`, which calls us.
"""

from __future__ import annotations

import dis
import functools
import types
from typing import Any

from bytecode import Bytecode, Instr

from dualad._adapt.twins import Instance, Twin

#: The attribute by which a stand-in that is no `Twin` or `Instance` knows its original
_MARK = "_dualad_original"


def marked(stand_in: Any, value: Any) -> Any:
    """`stand_in`, which has a `__dict__`, made identical to `value`."""
    if stand_in is not value:
        vars(stand_in)[_MARK] = value
    return stand_in


def _stood_for(x: Any) -> Any:
    if issubclass(type(x), Twin | Instance):
        return x._original
    has_namespace = type(x).__dictoffset__ and not issubclass(type(x), type | types.ModuleType)
    return object.__getattribute__(x, "__dict__").get(_MARK, x) if has_namespace else x


class _Identical:
    def __contains__(self, pair: tuple[Any, Any]) -> bool:
        a, b = pair
        if a is b or a is None or b is None:
            return a is b
        if type(a) is type(b) is types.MethodType:  # Each look-up adapts a stored method anew.
            return (a.__func__, b.__func__) in self and (a.__self__, b.__self__) in self
        return _stood_for(a) is _stood_for(b)


IDENTICAL = _Identical()


def seeing_through(code: types.CodeType) -> types.CodeType:
    """`code` and the code nested in it, with `is` and `is not` blind to stand-ins."""
    return _rewritten(code, code.co_filename, code.co_qualname)


@functools.lru_cache(maxsize=4096)
def _rewritten(code: types.CodeType, *place: str) -> types.CodeType:
    """`place` is a part of the cache's key, since equal code may come from different files."""
    constants = (seeing_through(c) if type(c) is types.CodeType else c for c in code.co_consts)
    code = code.replace(co_consts=tuple(constants))
    if not any(step.opname == "IS_OP" for step in dis.get_instructions(code)):
        return code
    program, steps = Bytecode.from_code(code), list[Any]()
    for step in program:
        if isinstance(step, Instr) and step.name == "IS_OP":
            parts: Any = ("BUILD_TUPLE", 2), ("LOAD_CONST", IDENTICAL), ("CONTAINS_OP", step.arg)
            steps += [Instr(name, argument, location=step.location) for name, argument in parts]
        else:
            steps.append(step)
    program[:] = steps
    return program.to_code()
