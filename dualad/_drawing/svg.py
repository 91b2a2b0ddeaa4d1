"""A diagram as an SVG picture. It lies on its own paper, and so reads on any background."""

from __future__ import annotations

import math
import unicodedata
from xml.etree.ElementTree import Element, SubElement, tostring

from dualad._drawing.diagram import Box, Diagram
from dualad._drawing.layout import Point, Route, lay_out
from dualad._drawing.style import (
    COLOURS,
    FAINT,
    INK,
    INKS,
    PAPER,
    direction,
    heading,
    input_count,
    rows,
)

_FONT = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
#: The font's size, the most that a character of such a font advances, and the line's height
_SIZE, _ADVANCE, _LINE = 12, 7.3, 15
_PADDING, _MARGIN = 8, 16
#: Where the numbers start, after "tangent"
_TAB = 8 * _ADVANCE


def _width(text: str) -> float:
    return _ADVANCE * sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _add(parent: Element, tag: str, text: str | None = None, **attributes: str | float) -> Element:
    child = SubElement(parent, tag)
    child.text = text
    for name, value in attributes.items():
        child.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.1f}")
    return child


def _size(box: Box) -> Point:
    texts = rows(box).values()
    width = max([_width(heading(box)), *(_TAB + _width(text) for text in texts)])
    return width + 2 * _PADDING, _LINE * (1 + len(texts)) + (15 if texts else 10)


def _draw_box(parent: Element, box: Box, centre: Point) -> None:
    width, height = _size(box)
    x, y = centre[0] - width / 2, centre[1] - height / 2
    fill, outline = COLOURS[box.kind]
    group = _add(parent, "g")
    frame = _add(group, "rect", x=x, y=y, width=width, height=height, rx=7, fill=fill)
    frame.set("stroke", outline)
    _add(group, "text", heading(box), x=x + _PADDING, y=y + 16.5, font_weight="bold")
    if box.kind == "gap":
        frame.set("stroke-dasharray", "4 3")
        return
    _add(group, "line", x1=x, x2=x + width, y1=y + 23, y2=y + 23, stroke=outline, opacity=0.4)
    for i, (label, text) in enumerate(rows(box).items()):
        baseline = y + 37 + i * _LINE
        _add(group, "text", label, x=x + _PADDING, y=baseline, fill=INKS[label], opacity=0.8)
        _add(group, "text", text, x=x + _PADDING + _TAB, y=baseline, fill=INKS[label])


def _draw_arrow(parent: Element, route: Route, at_gap: bool) -> None:
    start, *controls = (f"{x:.1f},{y:.1f}" for x, y in route.curve)
    line = _add(parent, "path", d=f"M{start}C{' '.join(controls)}", fill="none", stroke=FAINT)
    if at_gap:
        line.set("stroke-dasharray", "4 3")
    (x, y), tip = route.curve[-1], route.tip
    angle = math.atan2(tip[1] - y, tip[0] - x)
    dx, dy = 3.2 * math.sin(angle), -3.2 * math.cos(angle)
    corners = " ".join(f"{a:.1f},{b:.1f}" for a, b in [(x + dx, y + dy), tip, (x - dx, y - dy)])
    _add(parent, "polygon", points=corners, fill=FAINT)


def make_svg(diagram: Diagram) -> str:
    captions, boxes, arrows = diagram
    links = [(a, b, (_width(text) + 8, _LINE) if text else None) for a, b, text in arrows]
    layout = lay_out(list(map(_size, boxes)), links, direction(diagram), input_count(diagram))
    legend = [
        (captions.title, INK),
        (f"tangent = {captions.tangent}", INKS["tangent"]),
        (f"adjoint = {captions.adjoint}", INKS["adjoint"]),
        ("Each edge has its partial derivative.", FAINT),
    ]
    inner = max(layout.size[0], *(_width(text) for text, _ in legend))
    top = 2 * _MARGIN + len(legend) * _LINE
    width, height = math.ceil(inner + 2 * _MARGIN), math.ceil(top + layout.size[1] + _MARGIN)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    svg.attrib |= {"width": str(width), "height": str(height)}
    _add(svg, "title", captions.title)
    _add(svg, "rect", width=width, height=height, rx=10, fill=PAPER)
    page = _add(svg, "g", font_family=_FONT, font_size=_SIZE, fill=INK)
    for i, (text, colour) in enumerate(legend):
        weight = "normal" if i else "bold"
        baseline = _MARGIN + 11 + i * _LINE
        _add(page, "text", text, x=_MARGIN, y=baseline, fill=colour, font_weight=weight)
    picture = _add(page, "g", transform=f"translate({(width - layout.size[0]) / 2:.1f} {top})")
    for arrow, route in zip(arrows, layout.routes, strict=True):
        _draw_arrow(picture, route, "gap" in (boxes[arrow.source].kind, boxes[arrow.target].kind))
    for arrow, route in zip(arrows, layout.routes, strict=True):
        if route.label is not None:
            x, y = route.label
            _add(picture, "text", arrow.partial, x=x, y=y + 4, text_anchor="middle")
    for box, centre in zip(boxes, layout.centres, strict=True):
        _draw_box(picture, box, centre)
    return tostring(svg, encoding="unicode")
