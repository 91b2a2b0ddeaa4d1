"""A short scalar program as a Python function on floats, which starts quicker than any kernel.

No name or text of the user's reaches the source.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from dualad._compiler.lowering.program import Program, Scalar
from dualad._rules.floats import FLOATS

_FORMS = {
    "add": "({} + {})",
    "accumulate": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "divide": "({} / {})",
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
    "ldexp": "ldexp({}, int({}))",
}
_NAMES = {**vars(FLOATS), "erf": math.erf, "erfc": math.erfc, "ldexp": math.ldexp}
_NAMES |= {"tgamma": math.gamma, "lgamma": math.lgamma, "inf": math.inf, "nan": math.nan}
#: Python's compiler recurses over an expression.
_DEEPEST = 30


def is_straight(program: Program) -> bool:
    """Whether it has no loops, and no memory but its inputs and outputs."""
    moves = (s.data.memory.kind for s in program.scalars if s.name in ("load", "store"))
    plain = all(
        s.loop is None and s.name not in ("reduce", "gather", "repeat") for s in program.scalars
    )
    return plain and set(moves) <= {"point", "output"}


def as_function(program: Program, quick: Collection[Scalar]) -> Callable[..., Any]:
    """From a list of floats for each of `program.points` to one for each output.

    It may raise what Python's floats raise. The `quick` products do not let zero win.
    """
    uses = Counter(arg for scalar in program.scalars for arg in scalar.args)
    texts: dict[Scalar, str] = {}
    depths: dict[Scalar, int] = {}
    outputs = [[""] * size for size in program.output_sizes]
    lines = [f"def run({', '.join(f'x{i}' for i in range(len(program.points)))}):"]
    for number, scalar in enumerate(program.scalars):
        args, name = [texts[arg] for arg in scalar.args], scalar.name
        depth = 1 + max((depths[arg] for arg in scalar.args), default=0)
        if name == "constant":
            texts[scalar], depths[scalar] = f"({scalar.data!r})", 0
        elif name == "store":
            outputs[scalar.data.memory.number][scalar.data.position] = args[0]
        else:
            form = _FORMS.get("multiply" if name == "strong_multiply" and scalar in quick else name)
            text = form.format(*args) if form else f"{name}({', '.join(args)})"
            text = (
                f"x{scalar.data.memory.number}[{scalar.data.position}]" if name == "load" else text
            )
            if uses[scalar] > 1 or depth > _DEEPEST:
                lines.append(f"    v{number} = {text}")
                text, depth = f"v{number}", 0
            texts[scalar], depths[scalar] = text, depth
    lines.append("    return " + "".join(f"[{', '.join(output)}], " for output in outputs) + "[]")
    names = dict(_NAMES)
    exec("\n".join(lines), names)
    run: Callable[..., Any] = names["run"]
    return run
