"""Which operations a program may do in their speculative form.

Letting an exact zero win in every product, and reducing huge arguments of sin and cos, would slow
every point for the sake of a few. Their speculative forms are either right or NaN. So a kernel uses
them wherever a NaN that matters is sure to reach an output, and the launcher runs the rows that
came out NaN again, in an exact kernel that is built only if it is needed.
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
    """Whether speculation would change nothing. Intervals have no speculative forms."""
    return program.intervals or all(map(_is_safe, speculative_scalars(program, exact=False)))


def speculative_scalars(program: Program, exact: bool) -> set[Scalar]:
    """In an `exact` kernel, only those whose two forms give the same."""
    candidates = [x for x in program.scalars if Trait.SPECULATIVE in x.traits]
    if exact or not candidates:
        return set(filter(_is_safe, candidates))
    excluded = _hidden(program) | _masked(program)
    return {scalar for scalar in candidates if scalar not in excluded or _is_safe(scalar)}


def _hidden(program: Program) -> set[Scalar]:
    """The operations whose NaN could be lost, as it is in a comparison.

    A side of `where` loses it only in the rows that do not use that side.
    """
    hidden: set[Scalar] = set()
    regions = (x for x in statements(program.body) if isinstance(x, Repeat | If))
    memories: set[Memory | None] = {region.condition for region in regions}
    while True:
        count = len(memories)
        for scalar in reversed(program.scalars):
            if scalar.reads and scalar in hidden:
                memories.add(scalar.data.memory)
            if scalar.writes:
                hidden.update(scalar.args if scalar.data.memory in memories else scalar.args[:-1])
            elif scalar in hidden:
                hidden.update(scalar.args)
            elif Trait.KEEPS_NAN not in scalar.traits:
                hidden.update(scalar.args[: 1 if scalar.name == "where" else None])
        if len(memories) == count or not program.has_regions:  # a loop reads what it writes later
            return hidden


def _masked(program: Program) -> set[Scalar]:
    """The derivatives that are zero in the rows which do not take their side of a branch.

    Such a side is so often NaN in those rows that a second run would be the rule. They are not
    followed through memory, or the `max` that ends a long payoff would make all of it exact.
    """
    masked: set[Scalar] = set()
    for scalar in program.scalars:
        if _is_masked(scalar, masked):
            masked.add(scalar)
    return masked


def _is_masked(scalar: Scalar, masked: set[Scalar]) -> bool:
    if scalar.name == "where":
        return any(x in masked or (x.name == "constant" and not x.data) for x in scalar.args[1:])
    if scalar.name in ("accumulate", "reduce"):
        return masked.issuperset(scalar.args)
    return scalar.name in ("strong_multiply", "negative") and not masked.isdisjoint(scalar.args)
