"""Draws the pictures in docs/pictures, and writes the README's paragraph on speed.

All figures are read from the tables of docs/benchmarks.md, so run this after changing those.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pygraphviz
from matplotlib import rc_context
from matplotlib.figure import Figure

import dualad as ad

ROOT = Path(__file__).resolve().parents[1]
PICTURES = ROOT / "docs" / "pictures"
#: A row or a column of a table: a number for each workload
Series = dict[str, float]


@dataclass(frozen=True)
class Comparison:
    """`theirs` and `ours` name two rows or two columns of times. They are taken from the first
    table that also has `beside` as its title, a row or a column.
    """

    task: str
    peer: str
    theirs: str
    ours: str
    beside: str


#: These repeat another workload in a form that suits dualad better, and so do not count.
VARIANTS = {"mixture, reduce"}
MANY, ONE, BOUNDS = "Many points, with batch", "One point a call", "Guaranteed bounds"
GROUPS = {
    MANY: [
        Comparison("Small functions", "JAX", "JAX", "Intel, auto", "ns a point"),
        Comparison("Small functions", "Dr.Jit", "Dr.Jit", "Intel, auto", "ns a point"),
        Comparison("Branches, loops and solvers", "JAX, rewritten", "JAX, ms", "ms", "accrual"),
    ],
    ONE: [
        Comparison("Whole programs, with jit", "JAX, rewritten", "JAX, ms", "ms", "NumPy calls"),
        Comparison("Small functions, with jit", "num-dual", "num-dual", "jit", "µs a call"),
        Comparison("Small functions, with jit", "CasADi", "CasADi", "jit", "µs a call"),
        Comparison(
            "Small functions, with jit",
            "CasADi's C on raw buffers",
            "the same, by its buffers",
            "jit",
            "µs a call",
        ),
        Comparison("Without jit", "autograd", "autograd", "reverse", "one gradient, ms"),
        Comparison("Without jit", "PyTorch", "PyTorch", "reverse", "one gradient, ms"),
        Comparison("Scalar loops, without jit", "num-dual", "num-dual", "reverse", "cluster, ms"),
        Comparison(
            "ODE fits", "finite differences", "Differences, ms", "Gradient, ms", "robertson"
        ),
    ],
    BOUNDS: [
        Comparison("Gradients over boxes", "codac", "codac, gradient", "Intel, boxes", "ns a box"),
        Comparison("Pavings", "codac", "codac, ms", "dualad, ms", "paving"),
        Comparison(
            "A global minimum", "SciPy's guess", "SciPy's guess, ms", "proof, ms", "minimum"
        ),
        Comparison("With constraints", "MAiNGO, not rigorous", "MAiNGO, ms", "proof, ms", "g06"),
    ],
}


def tables() -> Iterator[dict[str, Series]]:
    """Each table of the benchmarks, as its rows and its columns by name."""
    for text in re.findall(r"(?:^\|.*\n)+", (ROOT / "docs/benchmarks.md").read_text("utf-8"), re.M):
        head, _, *rows = ([x.strip() for x in row.split("|")[1:-1]] for row in text.splitlines())
        table: dict[str, Series] = {name: {} for name in (*head, *(row[0] for row in rows))}
        for name, *cells in rows:
            for column, cell in zip(head[1:], cells, strict=True):
                if re.fullmatch(r"\d[\d,.e+-]*", cell):
                    table[name][column] = table[column][name] = float(cell.replace(",", ""))
        yield table


def series(beside: str, *names: str) -> list[Series]:
    for table in tables():
        if table.keys() >= {beside, *names}:
            return [table[name] for name in names]
    raise LookupError(f"docs/benchmarks.md has no table with {beside!r} and {names}")


def ratios(comparison: Comparison) -> list[float]:
    theirs, ours = series(comparison.beside, comparison.theirs, comparison.ours)
    return [theirs[name] / ours[name] for name in ours if name in theirs and name not in VARIANTS]


def rounded(x: float) -> str:
    """Two digits, since a measurement has no more."""
    return f"{float(f'{x:.2g}'):,g}"


def measured() -> dict[str, dict[str, list[float]]]:
    return {
        group: {f"{c.task}: {c.peer}": ratios(c) for c in comparisons}
        for group, comparisons in GROUPS.items()
    }


def description(groups: dict[str, dict[str, list[float]]]) -> str:
    """What the picture of speed shows, as text. The picture holds it too."""
    rows = (row for group in groups.values() for row in group.items())
    return "; ".join(f"{name} {' '.join(map(rounded, values))}" for name, values in rows)


def draw_speed() -> None:
    groups, ahead, behind = measured(), "#1f6fb2", "#c8501e"
    count = sum(len(rows) + 1 for rows in groups.values())
    figure = Figure(figsize=(8.6, 1.3 + 0.25 * count), layout="constrained")
    axes = figure.add_subplot(xscale="log", ylim=(count - 0.4, -0.6))
    labels: list[str] = []
    for group, rows in groups.items():
        labels.append(group)
        for name, values in rows.items():
            y, mean = len(labels), geometric_mean(values)
            labels.append(name)
            colours = [ahead if value >= 1 else behind for value in values]
            axes.axhline(y, color="0.92", linewidth=0.8, zorder=0.5)
            axes.scatter(values, [y] * len(values), 22, colours, alpha=0.55, linewidths=0)
            axes.scatter([mean], [y], 130, "black", marker="|")
            axes.annotate(
                rounded(mean),
                (1.11, y),
                xycoords=axes.get_yaxis_transform(),
                color=ahead if mean >= 1 else behind,
                ha="right",
                va="center",
                weight="bold",
            )
    axes.annotate("mean", (1.11, 0), xycoords=axes.get_yaxis_transform(), ha="right", va="center")
    axes.set_yticks(range(count), labels)
    for label in axes.get_yticklabels():
        label.set_fontweight("bold" if label.get_text() in groups else "normal")
    axes.axvline(1, color="0.3", linewidth=1)
    axes.text(0.85, 0, "dualad is slower", color=behind, ha="right", va="center")
    axes.text(1.18, 0, "dualad is faster", color=ahead, va="center")
    axes.set_xlim(left=min(0.008, axes.get_xlim()[0]))
    axes.xaxis.set_major_formatter(lambda x, _: rounded(x))
    axes.tick_params(which="both", left=False)
    axes.minorticks_off()
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.set_xlabel(
        "The peer's time over ours, on 2 CPU cores.\nOnly the proofs' times include a first call."
    )
    figure.suptitle(
        "Times as fast as a peer: a dot for each workload, a bar for the geometric mean"
    )
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "dualad"}):
        about = {"Date": None, "Creator": None, "Description": description(groups)}
        figure.savefig(PICTURES / "speed.svg", metadata=about)


def example() -> Any:
    def f(x1: Any, x2: Any) -> Any:
        return np.log(x1) + x1 * x2 - np.sin(x2)

    return ad.graph(f, 2, 5)


def draw_graph() -> None:
    picture = pygraphviz.AGraph(example().to_dot())
    picture.graph_attr.update(rankdir="LR", ranksep=0.2)  # A wide picture suits a page.
    picture.draw(PICTURES / "graph.svg", prog="dot")


def with_speed(readme: str) -> str:
    """The README, with the paragraph that follows its comment about this script written anew."""
    jax, drjit, programs = (rounded(geometric_mean(ratios(c))) for c in GROUPS[MANY])
    ours, jaxs, drjits = (
        f"{rounded(min(times.values()))} to {rounded(max(times.values()))} s"
        for times in series("first call, s", "Intel, auto", "JAX", "Dr.Jit")
    )
    paragraph = (
        f"At many points, gradients of small functions are {jax} times as fast as JAX's and "
        f"{drjit} times as fast as Dr.Jit's. Programs with branches, loops and solvers run "
        f"unedited, {programs} times as fast as their rewrites for JAX. These figures leave out "
        f"the first call, which compiles. For the small functions it takes {ours}, where JAX "
        f"takes {jaxs} and Dr.Jit {drjits}."
    )
    place = r"(<!-- scripts/draw_pictures.py.*\n)(?:.+\n)+"
    (before, comment, after) = re.split(place, readme)
    return f"{before}{comment}{textwrap.fill(paragraph, 100)}\n{after}"


if __name__ == "__main__":
    draw_graph()
    draw_speed()
    path = ROOT / "README.md"
    path.write_text(with_speed(path.read_text("utf-8")), "utf-8")
