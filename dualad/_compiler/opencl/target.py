"""The form of kernel that suits a device."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualad._compiler.lowering.program import Block, If, Program, Repeat, Scalar, scalars_of
from dualad._compiler.opencl.devices import Device

#: With fewer operations than the first for each step of its longest chain, a core waits on latency.
#: With more than the second, it lacks registers sooner than work.
_ENOUGH_PARALLELISM, _AMPLE_PARALLELISM = 8, 12
#: A program of fewer operations keeps few values at once, even in four registers each.
_SHORT = 200
#: A work-item's private memory lies on the stack of a thread, and a Mac's have 512 KB in all.
PRIVATE_BYTES, FEWEST_LANES = 1 << 18, 4
_INTERVAL_BYTES = 24
_STAGED = 128  # as in frame_cpu.cl


class Target(NamedTuple):
    #: "cpu": vector types over rows in place. "gpu": a point for each work-item, over columns.
    shape: str
    #: Whether one register holds eight doubles
    wide: bool

    def lanes(self, program: Program) -> int:
        """How many points a work-item computes at once."""
        if self.shape == "gpu":
            return 1
        lanes, size = self._fastest_lanes(program), private_bytes(program)
        while lanes > FEWEST_LANES and lanes * size > PRIVATE_BYTES:
            lanes //= 2
        return lanes

    def keeps_slots(self, program: Program) -> bool:
        """Whether the values of an interval kernel have room in private memory."""
        size = private_bytes(program) + _INTERVAL_BYTES * program.most_live
        return max(self.lanes(program), FEWEST_LANES) * size <= PRIVATE_BYTES

    def _fastest_lanes(self, program: Program) -> int:
        """Each further register for a value gives the core another chain of dependencies."""
        if program.real == np.float32 or program.intervals:
            return 16 if self.wide or not program.intervals else 8
        parallelism = _parallelism(program)
        if not self.wide and parallelism > _AMPLE_PARALLELISM:
            return 4
        # Wider rows cost more to transpose by 16 than that would gain.
        narrow = all(memory.size < 8 for memory in (*program.outputs, *program.memories("point")))
        has_room = self.wide or program.length < _SHORT
        return 16 if narrow and has_room and parallelism < _ENOUGH_PARALLELISM else 8


def private_bytes(program: Program) -> int:
    """For one lane: its rows, its local arrays and, unless they can lie elsewhere, its values."""
    rows = sum(x.size for x in (*program.memories("point"), *program.outputs) if x.size <= _STAGED)
    count = rows + sum(x.size for x in program.memories("local"))
    if program.intervals:
        return _INTERVAL_BYTES * count
    return program.real.itemsize * (count + program.most_live)


def _closed_blocks(block: Block, trips: int) -> Iterator[tuple[int, list[Scalar]]]:
    """How often each runs at most, and its own operations."""
    yield trips, scalars_of(block, closed=False)
    for region in (x for x in block if isinstance(x, Repeat | If)):
        own = region.iteration.extent if isinstance(region, Repeat) else 1
        yield from _closed_blocks(region.body, trips * own)


def _parallelism(program: Program) -> float:
    """That of the block in which most of the work is done."""
    _, scalars = max(_closed_blocks(program.body, 1), key=lambda pair: pair[0] * len(pair[1]))
    depths: dict[Scalar, int] = {}
    for scalar in scalars:
        depths[scalar] = 1 + max((depths[arg] for arg in scalar.args), default=0)
    return len(depths) / max(depths.values(), default=1)


def target_for(device: Device) -> Target:
    shape = os.environ.get("DUALAD_KERNEL_SHAPE") or ("gpu" if device.kind == "gpu" else "cpu")
    if shape not in ("cpu", "gpu"):
        raise ValueError(f"DUALAD_KERNEL_SHAPE must be 'cpu' or 'gpu', not {shape!r}")
    return Target(shape, device.kind == "cpu" and device._handle.native_vector_width_double >= 8)
