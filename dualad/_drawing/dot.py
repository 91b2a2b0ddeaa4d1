"""A diagram in Graphviz's language."""

from __future__ import annotations

from dualad._drawing.diagram import Diagram
from dualad._drawing.style import COLOURS, direction, heading, input_count, rows


def _label(*lines: str) -> str:
    """Lines flush left. Graphviz reads backslashes and entities even inside quotes."""
    escaped = (x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in lines)
    return '"' + "".join(f"{line}\\l" for line in escaped) + '"'


def make_dot(diagram: Diagram) -> str:
    title, tangent, adjoint = diagram.captions
    caption = _label(title, f"tangent = {tangent}", f"adjoint = {adjoint}")
    lines = [
        f"graph [label={caption}, labelloc=t, labeljust=l, fontname=monospace];",
        f"rankdir={direction(diagram)};",
        'node [shape=box, style="rounded,filled", fontname=monospace, fontsize=11];',
        "edge [fontname=monospace, fontsize=10];",
    ]
    for i, box in enumerate(diagram.boxes):
        label = _label(heading(box), *(f"{name:7} {text}" for name, text in rows(box).items()))
        fill, outline = COLOURS[box.kind]
        lines.append(f'n{i} [label={label}, fillcolor="{fill}", color="{outline}"];')
    lines.append(f"{{rank=source; {' '.join(f'n{i}' for i in range(input_count(diagram)))}}}")
    for source, target, partial in diagram.arrows:
        lines.append(f"n{source} -> n{target}" + (f' [label="{partial}"];' if partial else ";"))
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
