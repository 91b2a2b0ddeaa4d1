"""What the DOT text and the SVG picture share: colours, the lines of a box, and the direction."""

from __future__ import annotations

from collections import Counter

from dualad._drawing.diagram import Box, Diagram

INK, FAINT, PAPER = "#1f2328", "#59636e", "#ffffff"
#: The fill and the outline of each kind of box
COLOURS = {
    "input": ("#e6f4ea", "#4c9a63"),
    "operation": ("#f6f8fa", "#8c959f"),
    "output": ("#fff4d6", "#bf8700"),
    "gap": (PAPER, "#8c959f"),
}
INKS = {"shape": FAINT, "value": INK, "tangent": "#0b5cc4", "adjoint": "#b3361b"}
_MOST_COLUMNS = 4


def heading(box: Box) -> str:
    return f"{box.name} = {box.formula}" if box.formula else box.name


def rows(box: Box) -> dict[str, str]:
    return {label: text for label in INKS if (text := getattr(box, label))}


def input_count(diagram: Diagram) -> int:
    """How many boxes the first rank has: the inputs, and the gap among them."""
    return max(i for i, box in enumerate(diagram.boxes, 1) if box.kind == "input")


def direction(diagram: Diagram) -> str:
    """Left to right if that fits a page or is the narrower way, else top to bottom."""
    ranks = [0] * len(diagram.boxes)
    for source, target, _ in sorted(diagram.arrows):
        ranks[target] = max(ranks[target], ranks[source] + 1)
    widths = Counter(ranks).values()
    return "LR" if len(widths) <= max(_MOST_COLUMNS, 0.7 * max(widths, default=0)) else "TB"
