"""What the graphs of one capture have in common: that of the function, and those of its regions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

from dualad._core.values import Number, Primitive


class ConvertedFlow(Protocol):
    """What the paths need of the branches and loops that `syntax` is in the middle of."""

    def tests(self, paths: object) -> list[Number]:
        """What holds for the rows of that graph for which the code now runs."""

    def before_fork(self, paths: object) -> None: ...
    def before_primitive(self, primitive: Primitive) -> None: ...
    def before_text(self) -> None: ...


@dataclass
class CaptureState:
    #: Whether the function runs under `adapt`, so that the user's arrays take traced indices
    is_adapted: bool = False
    #: Whether it is a whole program at one point, and not the row of a batch
    is_at_one_point: bool = False
    #: Whether the user has asked, by `checkpoint`, that memory be saved
    has_checkpoints: bool = False
    #: Set when Python or NumPy wants a tracer as a plain index, which `adapt` may spare
    wants_adapt: bool = False
    #: How often the numbers of a tracer were refused. NumPy replaces the error that says so.
    refusals: int = 0
    #: For the name of each primitive, the user's line at which it first came up
    lines: dict[str, str] = field(default_factory=dict)
    #: For each explicit loop that had to be unrolled, the reason, with the user's line
    unrolled: dict[str, None] = field(default_factory=dict)
    #: The most rows of a batch that the function calls
    batch_rows: int = 0
    #: The user's line at which the graph became long
    long_at: str = ""
    #: The user's line of a `while` that a box may fail to leave
    endless: str = ""
    #: Set while the user's function runs
    flow: ConvertedFlow | None = None
