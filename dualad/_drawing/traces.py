"""The forward and reverse traces of the textbooks, as tables."""

from __future__ import annotations

from dualad._core.printing import Table, paragraph
from dualad._drawing.diagram import Box, Diagram
from dualad._drawing.wording import listed


class Traces(str):
    """Plain text that a notebook shows as tables."""

    _html: str

    def _repr_html_(self) -> str:
        return self._html

    def __repr__(self) -> str:
        return str(self)


def _term(partial: str, other: Box, derivative: str) -> str:
    if other.kind == "gap":
        return "..."
    if partial in ("1", "-1"):
        return partial[:-1] + derivative
    return f"{partial or 'J'} * {derivative}"


def _sum(terms: list[str]) -> str:
    return listed(terms, " + ").replace(" + -", " - ") or "0"


def make_traces(diagram: Diagram) -> Traces:
    captions, boxes, arrows = diagram
    pushed: list[list[str]] = [[] for _ in boxes]
    pulled: list[list[str]] = [[] for _ in boxes]
    for source, target, partial in sorted(arrows, key=lambda arrow: arrow.target):
        pushed[target].append(_term(partial, boxes[source], f"{boxes[source].name}'"))
        pulled[source].insert(0, _term(partial, boxes[target], f"bar({boxes[target].name})"))
    forward, reverse = [], []
    for box, before, after in zip(boxes, pushed, pulled, strict=True):
        if box.kind == "gap":
            forward.append(["...", box.name, "", "", ""])
            reverse.append(["...", box.name, ""])
            continue
        operation = (box.formula or "input") + (f", shape {box.shape}" if box.shape else "")
        rule = "seed" if box.kind == "input" else _sum(before)
        forward.append([box.name, operation, box.value, rule, box.tangent])
        reverse.append([box.name, "seed" if box.kind == "output" else _sum(after), box.adjoint])
    tables = [
        Table(
            f"Forward trace, with tangents v' = {captions.tangent}",
            ["v", "operation", "value", "chain rule", "tangent"],
            "<<><>",
            forward,
        ),
        Table(
            f"Reverse trace, with adjoints bar(v) = {captions.adjoint}",
            ["v", "chain rule", "adjoint"],
            "<<>",
            reverse[::-1],
        ),
    ]
    traces = Traces("\n\n".join([captions.title, *(table.text() for table in tables)]))
    traces._html = "\n".join([paragraph(captions.title), *(table.html() for table in tables)])
    return traces
