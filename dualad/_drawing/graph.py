"""`graph`, and what it returns.

A run (`recording.py`) becomes nodes (`nodes.py`), and those a diagram of plain text (`diagram.py`),
which `traces.py` shows as tables and `dot.py` writes for Graphviz. The expression has a run of its
own (`symbolic.py`).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._array.boundary import require_callable
from dualad._autodiff.transforms.directional import checked_seeds
from dualad._autodiff.transforms.passes import Problem, flatten_call
from dualad._core.printing import paragraph
from dualad._core.pytrees import TreeDef
from dualad._core.tracebacks import entry_point
from dualad._core.values import Number, is_tracer, lift, shape_of
from dualad._drawing import names
from dualad._drawing.diagram import Captions, make_diagram
from dualad._drawing.dot import make_dot
from dualad._drawing.nodes import make_nodes
from dualad._drawing.recording import Run, glimpse
from dualad._drawing.svg import has_graphviz, make_svg
from dualad._drawing.traces import make_traces
from dualad._drawing.wording import counted, glimpse_text, listed
from dualad.errors import DualadError, needs_numbers

#: The most operations that a picture and a table show
_PICTURE_ROOM, _TABLE_ROOM = 48, 120
_HOW_TO_INSTALL = (
    'It comes with dualad\'s `graph` extra: run `pip install ".[graph]"` in the checkout.'
)
_NO_PICTURE = f"The picture needs pygraphviz 2 or later. {_HOW_TO_INSTALL}"


class _MissingExtraError(DualadError, ImportError):
    pass


class Graph:
    """The Kantorovich graph of a function at a point. `dualad.graph` makes it."""

    def __init__(
        self,
        f: Callable[..., Any],
        problem: Problem,
        arguments: Sequence[str],
        tangents: Any,
        cotangent: Any,
    ) -> None:
        pairs = zip(arguments, problem.tree.children, strict=True)
        inputs = [leaf for name, tree in pairs for leaf in names.leaf_names(name, tree)]
        seeds, moved = _direction(tangents, problem.tree, problem.inputs, inputs, "a tangent")
        run = Run(problem, seeds)
        if any(map(is_tracer, [*problem.inputs, *run.values])):
            raise needs_numbers("graph")
        result, prefix = names.free_name("y out", arguments), names.free_name("v w u", arguments)
        outputs = list(names.leaf_names(result, run.tree))
        seeds, weighed = _direction(cotangent, run.tree, run.values, outputs, "the cotangent")
        recording = run.finish(seeds)
        nodes = make_nodes(recording, inputs, outputs, prefix, _PICTURE_ROOM)
        call = f"{names.function_name(f)}({listed(arguments)})"
        captions = Captions(
            f"{result} = {call}: {counted(len(nodes.operations), 'operation')}",
            f"dv/d{moved}" if tangents is None else f"the derivative of v along {moved}",
            f"d{weighed}/dv" if cotangent is None else f"the gradient in v, weighing {weighed}",
        )
        self._diagram = make_diagram(nodes, captions, _PICTURE_ROOM)
        self._traces = make_traces(make_diagram(nodes, captions, _TABLE_ROOM))
        # `to_sympy` needs only these. The recording, which may be huge, is not kept.
        self._problem, self._names, self._values = problem, inputs, run.values
        self._work = sum(x.size for x in (*recording.inputs, *recording.operations))

    def table(self) -> str:
        """The forward trace, of values and tangents, and the reverse trace, of adjoints."""
        return self._traces

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        return make_dot(self._diagram)

    def to_sympy(self) -> Any:
        """The expression of the path taken, in symbols named after the function's parameters.

        The function is called again, on symbols. An array becomes a `Matrix`, or an `Array`.
        """
        try:
            import sympy  # noqa: F401
        except ImportError:
            raise _MissingExtraError(f"to_sympy needs SymPy. {_HOW_TO_INSTALL}") from None
        from dualad._drawing.symbolic import expression

        return expression(self._problem, self._names, self._values, self._work)

    def _repr_svg_(self) -> str | None:
        return make_svg(self.to_dot()) if has_graphviz() else None

    def _repr_html_(self) -> str | None:
        """There is HTML only if there is no picture, since a notebook would prefer it."""
        return None if has_graphviz() else f"{paragraph(_NO_PICTURE)}\n{self._traces._repr_html_()}"

    def __repr__(self) -> str:
        return str(self._traces) if has_graphviz() else f"{self._traces}\n\n{_NO_PICTURE}"


def _direction(
    given: Any, tree: TreeDef, numbers: Sequence[Number], leaves: Sequence[str], what: str
) -> tuple[list[Number], str]:
    """The seeds of a sweep, and words for them. By default they pick the first element."""
    sizes = [math.prod(shape_of(x)) for x in numbers]
    if given is not None:
        seeds = checked_seeds(given, tree, numbers, what)
        texts = map(glimpse_text, map(glimpse, seeds), sizes)
        return seeds, listed([f"{name}: {text}" for name, text in zip(leaves, texts, strict=True)])
    first = next((i for i, size in enumerate(sizes) if size), None)
    if first is None:
        raise ValueError("graph needs at least one number among the arguments and in the result")
    units = (np.eye(1, size) * (i == first) for i, size in enumerate(sizes))
    seeds = [lift(unit.reshape(shape_of(x)), x) for unit, x in zip(units, numbers, strict=True)]
    return seeds, names.element_name(leaves[first], shape_of(numbers[first]), 0)


def _chosen(args: Sequence[Any], argnums: int | Sequence[int] | None) -> list[int]:
    if argnums is None:
        return [i for i, x in enumerate(args) if not (isinstance(x, str | bool) or callable(x))]
    numbers = list(map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums]))
    if not all(-len(args) <= i < len(args) for i in numbers):
        raise TypeError(f"argnums={argnums!r}, but the call has {len(args)} positional arguments")
    return list(dict.fromkeys(i % len(args) for i in numbers))


@entry_point
def graph(
    f: Callable[..., Any],
    *args: Any,
    argnums: int | Sequence[int] | None = None,
    tangents: Sequence[Any] | None = None,
    cotangent: Any = None,
) -> Graph:
    """The Kantorovich graph of `f(*args)`, with `.table()`, `.to_dot()` and `.to_sympy()`.

    A notebook draws it, with a value, a tangent and an adjoint on each node and a partial
    derivative on each edge.

    Args:
        f: The function to draw.
        args: Its arguments.
        argnums: The positions of the arguments that are inputs. By default, all that are numbers.
        tangents: The direction of the forward sweep, as for `jvp`. By default, the first input.
        cotangent: The seed of the reverse sweep, as for `vjp`. By default, the first output.

    >>> print(graph(lambda x: x * np.sin(x), 2.0).table())
    y = f(x): 2 operations
    <BLANKLINE>
    Forward trace, with tangents v' = dv/dx
    v   operation   value  chain rule              tangent
    --  ---------  ------  ---------------------  --------
    x   input           2  seed                          1
    v1  sin(x)     0.9093  -0.41615 * x'          -0.41615
    v2  x * v1     1.8186  0.9093 * x' + 2 * v1'  0.077004
    y   v2         1.8186  v2'                    0.077004
    <BLANKLINE>
    Reverse trace, with adjoints bar(v) = dy/dv
    v   chain rule                             adjoint
    --  ------------------------------------  --------
    y   seed                                         1
    v2  bar(y)                                       1
    v1  2 * bar(v2)                                  2
    x   0.9093 * bar(v2) - 0.41615 * bar(v1)  0.077004
    """
    require_callable(f, "graph")
    if not args:
        raise ValueError("graph needs at least one number as an argument, as in graph(f, x)")
    if tangents is not None and not isinstance(tangents, tuple | list):
        raise TypeError("tangents is a tuple with one item for each input, as in tangents=(v,)")
    chosen, arguments = _chosen(args, argnums), names.argument_names(f, len(args))

    def function(point: Sequence[Any]) -> Any:
        inputs = dict(zip(chosen, point, strict=True))
        return f(*(inputs.get(i, arg) for i, arg in enumerate(args)))

    problem = flatten_call(function, tuple(args[i] for i in chosen), rest=args)
    return Graph(f, problem, [arguments[i] for i in chosen], tangents, cotangent)
