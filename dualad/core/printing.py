"""Tables that read well in a terminal and in a notebook, and calls with aligned arguments."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_LINE = 88


class Table(NamedTuple):
    """Cells of plain text. `sides` has a "<" or ">" for each column, as a format does."""

    caption: str
    header: Sequence[str]
    sides: str
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]

        def line(cells: Sequence[str]) -> str:
            triples = zip(cells, self.sides, widths, strict=True)
            return "  ".join(f"{cell:{side}{width}}" for cell, side, width in triples).rstrip()

        rule = ["-" * width for width in widths]
        return "\n".join([self.caption, *map(line, [self.header, rule, *self.rows])])

    def html(self) -> str:
        def cells(tag: str, texts: Sequence[str]) -> Iterator[str]:
            for text, side in zip(texts, self.sides, strict=True):
                style = "text-align:" + ("left" if side == "<" else "right")
                style += ";font-family:monospace" if tag == "td" else ""
                yield f'<{tag} style="{style}">{html.escape(text)}</{tag}>'

        head = "".join(cells("th", self.header))
        body = "\n".join(f"<tr>{''.join(cells('td', row))}</tr>" for row in self.rows)
        return (
            f"{paragraph(self.caption)}\n<table>\n<thead><tr>{head}</tr></thead>\n"
            f"<tbody>\n{body}\n</tbody>\n</table>"
        )


def paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def call_text(name: str, *arguments: str) -> str:
    """`name(a, b)`, or with `b` under `a` where one line will not do. Columns stay aligned."""
    line = f"{name}({', '.join(arguments)})"
    if "\n" not in line and len(line) <= _LINE:
        return line
    margin = " " * (len(name) + 1)
    return f"{name}({textwrap.indent(f',{chr(10)}'.join(arguments), margin).lstrip()})"
