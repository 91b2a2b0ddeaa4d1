"""The form of kernel that suits a device."""

from __future__ import annotations

import os
from typing import NamedTuple

import numpy as np

from dualad._compiler.lowering.program import Program, Scalar
from dualad._compiler.opencl.devices import Device

#: With fewer operations than this for each step of its longest chain, a core waits on latency.
_ENOUGH_PARALLELISM = 8


class Target(NamedTuple):
    #: "cpu": vector types over rows in place. "gpu": a point for each work-item, over columns.
    shape: str
    #: Whether one register holds eight doubles
    wide: bool

    def lanes(self, program: Program) -> int:
        """How many points a work-item computes at once."""
        if self.shape == "gpu":
            return 1
        # Two registers a value give the core a second chain of dependencies to work on.
        doubled = self.wide and (program.intervals or _waits_on_latency(program))
        return 16 if doubled or program.real == np.float32 else 8


def _waits_on_latency(program: Program) -> bool:
    """Only with narrow rows: wider ones cost more to transpose by 16 than that would gain."""
    depths: dict[Scalar, int] = {}
    for scalar in program.scalars:
        depths[scalar] = 1 + max((depths[arg] for arg in scalar.args), default=0)
    narrow = all(memory.size < 8 for memory in (*program.outputs, *program.memories("point")))
    return narrow and len(depths) < _ENOUGH_PARALLELISM * max(depths.values(), default=1)


def target_for(device: Device) -> Target:
    shape = os.environ.get("DUALAD_KERNEL_SHAPE") or ("gpu" if device.kind == "gpu" else "cpu")
    if shape not in ("cpu", "gpu"):
        raise ValueError(f"DUALAD_KERNEL_SHAPE must be 'cpu' or 'gpu', not {shape!r}")
    return Target(shape, device.kind == "cpu" and device._handle.native_vector_width_double >= 8)
