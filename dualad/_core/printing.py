"""Tables that read well in a terminal and in a notebook, and arrays whose columns line up."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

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


def indented(head: str, text: str) -> str:
    """`head + text`, with the later lines of `text` moved as far as the first."""
    return head + textwrap.indent(text, " " * len(head)).lstrip()


def call_text(name: str, *arguments: str) -> str:
    """`name(a, b)`, or with `b` under `a` where one line will not do."""
    line = f"{name}({', '.join(arguments)})"
    if "\n" not in line and len(line) <= _LINE:
        return line
    return indented(f"{name}(", ",\n".join(arguments) + ")")


def array_text(shape: tuple[int, ...], element: Callable[[int], str]) -> str:
    """An array as NumPy lays it out. `element` gives the text at a flat position."""
    positions, widths = np.arange(math.prod(shape)).reshape(shape), [0]

    def laid_out(width: int) -> str:
        def cell(position: Any) -> str:
            widths.append(len(text := element(position)))
            return text.rjust(width)

        return np.array2string(positions, separator=", ", formatter={"int": cell})

    text = laid_out(0)
    has_columns = "\n" in text and 3 * max(widths) <= _LINE
    return laid_out(max(widths)) if has_columns else text
