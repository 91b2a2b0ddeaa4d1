"""What the proofs return, and how it prints and plots."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dualad._domains.interval.interval import Interval

_BOXES_SHOWN = 6


def _listed(boxes: Any) -> str:
    count = len(boxes)
    shown = ["  x  ".join(format(side, ".12g") for side in box) for box in boxes[:_BOXES_SHOWN]]
    more = ["..."] * (count > _BOXES_SHOWN)
    return "\n    ".join([f"{count:,} box{'es' * (count != 1)}", *shown, *more])


def _plot(domain: Any, groups: dict[str, Any], ax: Any, marks: bool = True) -> Any:
    """With `marks`, a box is a dot as well as an outline, since it may be smaller than a pixel."""
    if len(domain) > 2:
        raise ValueError(f"plot draws one or two dimensions, not {len(domain)}")
    try:
        from matplotlib import pyplot
        from matplotlib.collections import PolyCollection
    except ImportError as error:
        raise ImportError("plot needs Matplotlib: pip install matplotlib") from error

    if ax is None:
        _, ax = pyplot.subplots(
            figsize=None if len(domain) == 2 else (6.4, 1.6), layout="constrained"
        )
    for i, (label, boxes) in enumerate(groups.items()):
        lo, hi = boxes.lo, boxes.hi
        if len(domain) == 1:
            lo, hi = np.insert(lo, 1, -0.5, axis=1), np.insert(hi, 1, 0.5, axis=1)
        corners = [
            lo,
            np.column_stack([hi[:, 0], lo[:, 1]]),
            hi,
            np.column_stack([lo[:, 0], hi[:, 1]]),
        ]
        outlines = PolyCollection(np.stack(corners, 1), color=f"C{i}", alpha=0.4)
        shown = ax.add_collection(outlines)
        if marks:
            size = 6 if len(lo) < 100 else 1.5
            (shown,) = ax.plot(*(lo / 2 + hi / 2).T, "o", color=f"C{i}", ms=size, clip_on=False)
        shown.set_label(f"{label} ({len(lo):,})")
    ax.set(xlabel="x[0]", xlim=(domain.lo[0], domain.hi[0]))
    if len(domain) == 2:
        ax.set(ylabel="x[1]", ylim=(domain.lo[1], domain.hi[1]))
    else:
        ax.set(ylim=(-1, 1), yticks=[])
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(groups), frameon=False)
    return ax


@dataclass(frozen=True, repr=False, eq=False)
class Minimum:
    #: An `Interval` around the global minimum
    fun: Interval
    #: Of shape (k, n); they cover every global minimiser
    boxes: Interval
    #: The best point found
    x: Any
    success: bool
    message: str
    #: The number of boxes that were evaluated
    nfev: int
    _domain: Any

    def plot(self, ax: Any = None) -> Any:
        """Draw `boxes`, for one or two unknowns. Returns Matplotlib's axes."""
        return _plot(self._domain, {"may hold a minimiser": self.boxes}, ax)

    def __repr__(self) -> str:
        return (
            f"success: {self.success} ({self.message})\nfun: {self.fun}\nx: {self.x}\n"
            f"boxes: {_listed(self.boxes)}"
        )


@dataclass(frozen=True, repr=False, eq=False)
class Roots:
    #: Of shape (k, n); each holds exactly one root
    unique: Interval
    #: The boxes that were left undecided
    unknown: Interval
    success: bool
    message: str
    #: The number of boxes that were evaluated
    nfev: int
    _domain: Any

    def plot(self, ax: Any = None) -> Any:
        """Draw the boxes, for one or two unknowns. Returns Matplotlib's axes."""
        return _plot(self._domain, {"one root": self.unique, "undecided": self.unknown}, ax)

    def __repr__(self) -> str:
        return (
            f"success: {self.success} ({self.message})\nunique: {_listed(self.unique)}\n"
            f"unknown: {_listed(self.unknown)}"
        )


@dataclass(frozen=True, repr=False, eq=False)
class Root:
    #: On success it holds exactly one root. Otherwise it is the whole space.
    box: Interval
    #: Where Newton's method ended
    x: Any
    success: bool
    message: str

    def __repr__(self) -> str:
        return f"success: {self.success} ({self.message})\nbox: {self.box}\nx: {self.x}"


@dataclass(frozen=True, repr=False, eq=False)
class Paving:
    #: Of shape (k, n); each of their points is a solution
    inside: Interval
    #: The boxes that were left undecided
    boundary: Interval
    success: bool
    message: str
    #: The number of boxes that were evaluated
    nfev: int
    _domain: Any

    def plot(self, ax: Any = None) -> Any:
        """Draw the boxes, for one or two unknowns. Returns Matplotlib's axes."""
        groups = {"inside": self.inside, "boundary": self.boundary}
        return _plot(self._domain, groups, ax, marks=False)

    def __repr__(self) -> str:
        return (
            f"success: {self.success} ({self.message})\ninside: {_listed(self.inside)}\n"
            f"boundary: {_listed(self.boundary)}"
        )
