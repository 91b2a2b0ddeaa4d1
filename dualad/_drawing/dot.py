"""A diagram in Graphviz's language."""

from __future__ import annotations

from collections import Counter

from dualad._drawing.diagram import Box, Diagram

#: The fill and the outline of each kind of box
_COLOURS = {
    "input": ("#e6f4ea", "#4c9a63"),
    "operation": ("#f6f8fa", "#8c959f"),
    "output": ("#fff4d6", "#bf8700"),
    "gap": ("#ffffff", "#8c959f"),
}
_MOST_COLUMNS = 4


def _label(*lines: str) -> str:
    """The lines are set flush left. Graphviz reads backslashes and entities even inside quotes."""
    escaped = (x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in lines)
    return '"' + "".join(f"{line}\\l" for line in escaped) + '"'


def _box_label(box: Box) -> str:
    heading = f"{box.name} = {box.formula}" if box.formula else box.name
    rows = {"shape": box.shape, "value": box.value, "tangent": box.tangent, "adjoint": box.adjoint}
    return _label(heading, *(f"{name:7} {text}" for name, text in rows.items() if text))


def _direction(diagram: Diagram) -> str:
    """Left to right if that fits a page or is the narrower way, else top to bottom."""
    ranks = [0] * len(diagram.boxes)
    for source, target, _ in sorted(diagram.arrows):
        ranks[target] = max(ranks[target], ranks[source] + 1)
    widths = Counter(ranks).values()
    return "LR" if len(widths) <= max(_MOST_COLUMNS, 0.7 * max(widths, default=0)) else "TB"


def make_dot(diagram: Diagram) -> str:
    title, tangent, adjoint = diagram.captions
    caption = _label(
        title,
        f"tangent = {tangent}",
        f"adjoint = {adjoint}",
        "Each edge has its partial derivative.",
        " ",
    )
    lines = [
        f"graph [label={caption}, labelloc=t, labeljust=l, fontname=monospace, fontsize=11];",
        # The two limits bound the time that Graphviz spends on a crowded graph.
        f"rankdir={_direction(diagram)}; ranksep=0.3; pad=0.2; nslimit=8; mclimit=2;",
        'node [shape=box, style="rounded,filled", fontname=monospace, fontsize=10];',
        'edge [color="#59636e", arrowsize=0.7, fontname=monospace, fontsize=10];',
    ]
    for i, box in enumerate(diagram.boxes):
        fill, outline = _COLOURS[box.kind]
        dashed = ', style="rounded,dashed"' * (box.kind == "gap")
        lines.append(
            f'n{i} [label={_box_label(box)}, fillcolor="{fill}", color="{outline}"{dashed}];'
        )
    # The first rank has the inputs, and the gap among them if there is one.
    inputs = max(i for i, box in enumerate(diagram.boxes, 1) if box.kind == "input")
    lines.append(f"{{rank=source; {' '.join(f'n{i}' for i in range(inputs))}}}")
    for source, target, partial in diagram.arrows:
        lines.append(f"n{source} -> n{target}" + (f' [label="{partial}"];' if partial else ";"))
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
