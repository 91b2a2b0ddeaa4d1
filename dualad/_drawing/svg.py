"""The SVG picture of a DOT text, drawn by the Graphviz in pygraphviz's wheels.

Graphviz runs in a process of its own. It keeps its state in globals, and its font libraries print
warnings to the standard error stream, which a notebook would show beside the picture.
"""

from __future__ import annotations

import subprocess
import sys

_DRAW = """
import sys
sys.path[:] = sys.argv[1:]
import pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format="svg", prog="dot"))
"""


def has_graphviz() -> bool:
    try:
        import pygraphviz
    except ImportError:
        return False
    return int(pygraphviz.__version__.partition(".")[0]) >= 2  # Earlier ones bring no Graphviz.


def make_svg(dot: str) -> str:
    command = [sys.executable, "-c", _DRAW, *map(str, sys.path)]
    done = subprocess.run(command, input=dot.encode(), capture_output=True)
    if done.returncode:
        raise RuntimeError(f"Graphviz failed: {done.stderr.decode(errors='replace')}")
    svg = done.stdout.decode()
    return svg[svg.index("<svg") :]
