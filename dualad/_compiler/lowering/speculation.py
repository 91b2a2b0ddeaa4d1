"""Which operations a program may do in their speculative form.

Letting an exact zero win in every product, and reducing huge arguments of sin and cos, would slow
every point for the sake of a few. Their speculative forms are either right or NaN. So a kernel uses
them wherever a NaN is sure to reach an output, and the launcher runs the rows that came out NaN
again, in an exact kernel that is built only if it is needed.
"""

from __future__ import annotations

import math

from dualad._compiler.lowering.program import If, Memory, Program, Repeat, Scalar, statements
from dualad._rules.chain import Trait


def _is_safe(scalar: Scalar) -> bool:
    """Whether it is a product with a factor that is neither zero, infinite nor NaN."""
    constants = (arg.data for arg in scalar.args if arg.name == "constant")
    return scalar.name == "strong_multiply" and any(math.isfinite(c) and c for c in constants)


def starts_exact(program: Program) -> bool:
    """With `where` it does: a discarded side is so often NaN that a rerun would be the rule."""
    if program.intervals:  # they have no speculative forms
        return True
    if any(x.name == "where" and x.dtype.kind == "f" for x in program.scalars):
        return True
    return all(map(_is_safe, speculative_scalars(program, exact=False)))


def speculative_scalars(program: Program, exact: bool) -> set[Scalar]:
    """In an `exact` kernel, only those whose two forms give the same."""
    candidates = [x for x in program.scalars if Trait.SPECULATIVE in x.traits]
    if exact or not candidates:
        return set(filter(_is_safe, candidates))
    hidden = _hidden(program)
    return {scalar for scalar in candidates if scalar not in hidden or _is_safe(scalar)}


def _hidden(program: Program) -> set[Scalar]:
    """The operations whose NaN could be lost, as it is in a comparison."""
    hidden: set[Scalar] = set()
    regions = (x for x in statements(program.body) if isinstance(x, Repeat | If))
    memories: set[Memory | None] = {region.condition for region in regions}
    while True:
        count = len(memories)
        for scalar in reversed(program.scalars):
            if scalar.reads and scalar in hidden:
                memories.add(scalar.data.memory)
            if scalar.writes:
                hidden.update(scalar.args if scalar.data.memory in memories else ())
            elif scalar in hidden or Trait.KEEPS_NAN not in scalar.traits:
                hidden.update(scalar.args)
        if len(memories) == count or not program.has_regions:  # a loop reads what it writes later
            return hidden
