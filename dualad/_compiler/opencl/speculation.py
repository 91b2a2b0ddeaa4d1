"""Which operations a kernel may do the quick way.

Letting an exact zero win in every product, and reducing huge arguments of sin and cos, would slow
every point for the sake of a few. Their quick forms are either right or NaN. So a kernel uses
them wherever a NaN is sure to reach an output, and the launcher runs the rows that came out NaN
again, in a careful kernel that is built only if it is needed.
"""

from __future__ import annotations

import math

from dualad._compiler.lowering.program import Memory, Program, Scalar, every_scalar

_HAS_QUICK_FORM = frozenset({"strong_multiply", "sin", "cos"})
#: Operations whose result is NaN whenever an operand is
_KEEPS_NAN = frozenset(
    """add subtract multiply divide negative reciprocal strong_multiply accumulate reduce maximum
    minimum
    absolute sqrt exp expm1 log log1p log_slope sin cos tanh erf erfc ndtr expit""".split()
)
_MOVES = frozenset({"constant", "load", "store", "repeat"})


def _is_safe(scalar: Scalar) -> bool:
    """Whether it is a product with a factor that is neither zero, infinite nor NaN."""
    constants = (arg.data for arg in scalar.args if arg.name == "constant")
    return scalar.name == "strong_multiply" and any(math.isfinite(c) and c for c in constants)


def starts_careful(program: Program) -> bool:
    """With `where` it does: a discarded branch is so often NaN that a rerun would be the rule."""
    if program.intervals:  # they have no quick forms
        return True
    scalars = list(every_scalar(program.scalars))
    risky = any(s.name in _HAS_QUICK_FORM and not _is_safe(s) for s in scalars)
    if any(scalar.name == "repeat" for scalar in scalars):
        # A NaN in one leaf of the state could vanish in a later round, unless all steps keep it.
        return not risky or not all(
            scalar.name in _KEEPS_NAN or scalar.name in _MOVES for scalar in scalars
        )
    return not risky or any(scalar.name == "where" for scalar in scalars)


def quick_scalars(program: Program, careful: bool) -> set[Scalar]:
    if careful:
        return set(filter(_is_safe, program.scalars))
    hidden: set[Scalar] = set()  # their NaN could be lost, as in a comparison
    hidden_memory: set[Memory] = set()
    for scalar in reversed(program.scalars):
        if scalar.name == "load" and scalar in hidden:
            hidden_memory.add(scalar.data.memory)
        elif scalar.name == "store":
            hidden.update(scalar.args if scalar.data.memory in hidden_memory else ())
        elif scalar in hidden or scalar.name not in _KEEPS_NAN:
            hidden.update(scalar.args)
    candidates = (scalar for scalar in program.scalars if scalar.name in _HAS_QUICK_FORM)
    return {scalar for scalar in candidates if scalar not in hidden or _is_safe(scalar)}
