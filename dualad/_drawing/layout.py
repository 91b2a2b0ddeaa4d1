"""Places for boxes and arrows, from Graphviz.

It is given sizes and no text. So it loads no fonts, which a machine may lack and about which its
bundled libraries print warnings, and no name of a user passes through it.
"""

from __future__ import annotations

import json
import threading
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

#: In points; y runs downward.
Point: TypeAlias = tuple[float, float]

_INCH = 72
_lock = threading.Lock()  # Graphviz keeps its state in globals


class Route(NamedTuple):
    #: The control points of a chain of cubic curves, which ends at the base of the arrowhead
    curve: list[Point]
    tip: Point
    label: Point | None


class Layout(NamedTuple):
    size: Point
    centres: list[Point]
    routes: list[Route]


def lay_out(
    sizes: Sequence[Point],
    links: Sequence[tuple[int, int, Point | None]],
    direction: str,
    inputs: int,
) -> Layout:
    """A link has two ends and the size of its label. The first `inputs` boxes line up in order."""
    import pygraphviz

    crowd = max(Counter(target for _, target, _ in links).values(), default=0)
    gap = min(0.35 + 0.6 * max(crowd - 2, 0), 1.6)  # edges that fan in need room for their labels
    lines = [
        f"rankdir={direction}; nodesep=0.25; ranksep={gap:.2f}; nslimit=8; mclimit=2;",
        'node [shape=box, fixedsize=true, label=""]; edge [arrowsize=0.7];',
        *(
            f"{i} [width={w / _INCH:.3f}, height={h / _INCH:.3f}];"
            for i, (w, h) in enumerate(sizes)
        ),
        f"{{rank=source; edge [style=invis]; {' -> '.join(map(str, range(inputs)))}}}",
    ]
    for i, (source, target, size) in enumerate(links):
        label = ""
        if size is not None:
            table = f'<table fixedsize="true" width="{size[0]:.0f}" height="{size[1]:.0f}">'
            label = f", label=<{table}<tr><td></td></tr></table>>"
        lines.append(f"{source} -> {target} [id={i}{label}];")
    with _lock:
        graph = pygraphviz.AGraph(string="digraph {\n" + "\n".join(lines) + "\n}")
        placed = json.loads(graph.draw(format="json0", prog="dot"))
        graph.close()
    width, height = map(float, placed["bb"].split(",")[2:])

    def point(text: str) -> Point:
        x, y = map(float, text.removeprefix("e,").split(","))
        return x, height - y

    routes, visible = [], (edge for edge in placed.get("edges", []) if edge.get("id"))
    for edge in sorted(visible, key=lambda edge: int(edge["id"])):
        tip, *curve = map(point, edge["pos"].split())
        routes.append(Route(curve, tip, point(edge["lp"]) if "lp" in edge else None))
    centres = [point(box["pos"]) for box in placed["objects"] if "pos" in box]
    return Layout((width, height), centres, routes)
