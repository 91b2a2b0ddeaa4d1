"""A short scalar program as a Python function, which starts quicker than any kernel.

No name or text of the user's reaches the source.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._compiler.ir.graph import Graph
from dualad._compiler.lowering.program import Program, Scalar
from dualad._compiler.lowering.speculation import speculative_scalars
from dualad._core.values import FLOAT64
from dualad._rules.floats import FLOATS

#: The forms that serve floats and integers alike
_FORMS = {
    "add": "({} + {})",
    "accumulate": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "negative": "(-{})",
    "less": "({} < {})",
    "less_equal": "({} <= {})",
    "greater": "({} > {})",
    "greater_equal": "({} >= {})",
    "equal": "({} == {})",
    "not_equal": "({} != {})",
    "where": "({1} if {0} else {2})",
    "logical_not": "(not {})",
    "logical_and": "(bool({}) & bool({}))",
    "logical_or": "(bool({}) | bool({}))",
}
_FLOAT_FORMS = _FORMS | {"divide": "({} / {})", "ldexp": "ldexp({}, int({}))"}
_INTEGER_FORMS = _FORMS | {
    "floor_divide": "({} // {})",
    "remainder": "({} % {})",
    "absolute": "abs({})",
    "maximum": "max({}, {})",
    "minimum": "min({}, {})",
    "bitwise_and": "({} & {})",
    "bitwise_or": "({} | {})",
    "bitwise_xor": "({} ^ {})",
    "invert": "(~{})",
    "left_shift": "({} << min({}, 64))",
    "right_shift": "({} >> {})",
    "exponent": "int(exponent({}))",
}
_CASTS = {"b": "bool({})", "f": "float({})", "i": "int({})", "u": "int({})"}
_NEVER_WRAP = frozenset({"where", "maximum", "minimum", "load"})
_NAMES = {**vars(FLOATS), "erf": math.erf, "erfc": math.erfc, "ldexp": math.ldexp}
_NAMES |= {"tgamma": math.gamma, "lgamma": math.lgamma, "inf": math.inf, "nan": math.nan}
_NAMES |= {"isfinite": math.isfinite, "isinf": math.isinf}
#: Python's compiler recurses over an expression.
_DEEPEST = 30


def _form(scalar: Scalar) -> str | None:
    """Its expression, with a field for each operand, or None if Python has none."""
    if scalar.name == "cast":
        return _CASTS[scalar.dtype.kind]
    if scalar.is_integer:
        return _INTEGER_FORMS.get(scalar.name)
    call = f"{scalar.name}({', '.join(['{}'] * len(scalar.args))})"
    return _FLOAT_FORMS.get(scalar.name, call if scalar.name in _NAMES else None)


def is_straight(program: Program) -> bool:
    """Whether it is one block of float64 and integers, with no memory of its own."""
    if program.float_types - {FLOAT64} or len(program.body) != program.length:
        return False
    return all(
        isinstance(x, Scalar)
        and (
            x.data.memory.kind in ("point", "output")
            if x.reads or x.writes
            else x.name == "constant" or _form(x) is not None
        )
        for x in program.body
    )


def _expression(scalar: Scalar, args: Sequence[str]) -> str:
    text = str(_form(scalar)).format(*args)
    if not scalar.is_integer or scalar.name in _NEVER_WRAP:
        return text
    limits = np.iinfo(scalar.dtype)
    return f"(({text} + {-limits.min}) % {1 << limits.bits} + {limits.min})"


def as_function(program: Program) -> Callable[..., Any]:
    """From a list of numbers for each of the program's points to one for each output.

    It may raise what Python's numbers raise, and gives NaN where a zero had to win.
    """
    speculative = speculative_scalars(program, exact=False)
    uses = Counter(arg for scalar in program.scalars for arg in scalar.args)
    texts: dict[Scalar, str] = {}
    depths: dict[Scalar, int] = {}
    outputs = [[""] * memory.size for memory in program.outputs]
    lines = [f"def run({', '.join(map(str, program.memories('point')))}):"]
    for number, scalar in enumerate(program.scalars):
        args, name = [texts[arg] for arg in scalar.args], scalar.name
        depth = 1 + 2 * scalar.is_integer + max((depths[arg] for arg in scalar.args), default=0)
        if name == "constant":
            texts[scalar], depths[scalar] = f"({scalar.data!r})", 0
        elif name == "store":
            outputs[scalar.data.memory.number][scalar.data.position] = args[0]
        else:
            if name == "load":
                text = f"{scalar.data.memory}[{scalar.data.position}]"
            elif name == "strong_multiply" and scalar in speculative:
                text = _FORMS["multiply"].format(*args)
            else:
                text = _expression(scalar, args)
            if uses[scalar] > 1 or depth > _DEEPEST:
                lines.append(f"    v{number} = {text}")
                text, depth = f"v{number}", 0
            texts[scalar], depths[scalar] = text, depth
    lines.append("    return " + "".join(f"[{', '.join(output)}], " for output in outputs) + "[]")
    names = dict(_NAMES)
    exec("\n".join(lines), names)
    run: Callable[..., Any] = names["run"]
    return run


def on_arrays(program: Program, graph: Graph) -> Callable[[Sequence[Any]], list[Any] | None]:
    """As `as_function`, from the inputs of `graph` to its outputs, or to None for a NaN."""
    names: dict[str, Any] = {"run": as_function(program), "array": np.array}
    given = [
        f"points[{k}].ravel().tolist()"
        if graph.inputs[k].shape
        else f"[{'float' if graph.inputs[k].dtype.kind == 'f' else 'int'}(points[{k}])]"
        for k in map(program.sources.__getitem__, program.memories("point"))
    ]
    results = []
    for k, var in enumerate(graph.outputs):
        names[f"type{k}"] = var.dtype if var.shape else var.dtype.type
        shaped = f".reshape({var.shape})" * (len(var.shape) != 1)
        results.append(f"array(y[{k}], type{k}){shaped}" if var.shape else f"type{k}(y[{k}][0])")
    lines = [
        "def call(points):",
        f"    y = run({', '.join(given)})",
        "    total = sum(map(sum, y))",
        f"    return [{', '.join(results)}] if total == total else None",
    ]
    exec("\n".join(lines), names)
    call: Callable[[Sequence[Any]], list[Any] | None] = names["call"]
    return call
