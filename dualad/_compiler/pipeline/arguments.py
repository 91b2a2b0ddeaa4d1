"""Sorting the arguments of a call into points, shared data and static values."""

from __future__ import annotations

import enum
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dualad._array.array import wrap
from dualad._array.convert import as_array, as_inexact
from dualad._compiler.ir.float_errors import raising_errors
from dualad._compiler.ir.graph import Var
from dualad._compiler.ir.promotion import supported
from dualad._compiler.pipeline.resident import is_pyopencl, taken
from dualad._core.instances import is_dataclass
from dualad._core.pytrees import LEAF, TreeDef, flatten, flatten_all, flatten_numbers
from dualad._core.values import (
    FLOAT64,
    Handle,
    Number,
    Remote,
    Value,
    common_domain,
    defensive_copy,
    on_host,
    primal,
)
from dualad._domains.interval.interval import Interval
from dualad._rules.structure import permute


class Role(enum.Enum):
    BATCHED = enum.auto()  # one row for each point
    UNIFORM = enum.auto()  # real numbers for all points: an argument of the kernel
    STATIC = enum.auto()  # anything else, such as a count or an index array: part of the trace


class Arguments(NamedTuple):
    """The leaves of `(args, kwargs)`. A point leaf has its rows along the first axis."""

    leaves: list[Any]
    roles: list[Role]
    tree: TreeDef
    intervals: bool
    #: The positions of the leaves that were Python's floats
    weak: frozenset[int] = frozenset()
    #: Whether they are those of a whole program, which `jit` runs
    is_one_point: bool = False

    def having(self, role: Role) -> list[Any]:
        return [leaf for leaf, own in zip(self.leaves, self.roles, strict=True) if own is role]

    @property
    def static(self) -> list[Any]:
        """All that the function can read of its arguments, but for the operands."""
        return self.having(Role.STATIC) + self.tree.constants()

    @property
    def operands(self) -> list[Number]:
        """The leaves that are inputs of the graph."""
        return [
            x for x, role in zip(self.leaves, self.roles, strict=True) if role is not Role.STATIC
        ]

    @property
    def types(self) -> list[Var]:
        """The type of each operand at one point. Beside intervals or `mpf`s, floats are doubles."""
        is_exact, types = self.intervals or common_domain(self.leaves) is not None, []
        for x, role in zip(self.leaves, self.roles, strict=True):
            if role is not Role.STATIC:
                keeps = "b" if self.intervals else "biu" if is_exact else "biuf"
                dtype = supported(x.dtype, False) if x.dtype.kind in keeps else FLOAT64
                types.append(Var(x.shape[role is Role.BATCHED :], dtype))
        return types

    def rebuilt(self, leaves: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """`(args, kwargs)` for the function, with these leaves. It may write to its own copies."""
        return self.tree.unflatten(wrap(defensive_copy(x)) for x in leaves)

    def with_points(self, points: Iterable[Any]) -> list[Any]:
        """The leaves for one row, with the shared ones as the caller gave them."""
        own, leaves = iter(points), list(self.leaves)
        for k, role in enumerate(self.roles):
            if role is Role.BATCHED:
                leaves[k] = next(own)
            elif k in self.weak:
                leaves[k] = float(leaves[k])
        return leaves

    @property
    def rows(self) -> Any:
        return self.leaves[self.roles.index(Role.BATCHED)].shape[0]

    @property
    def in_axes(self) -> Any:
        """For the positional arguments as they are now."""
        return self.tree.unflatten(0 if role is Role.BATCHED else None for role in self.roles)[0]

    def on_host(self) -> Arguments:
        return self._replace(leaves=list(map(on_host, self.leaves)))

    def at(self, rows: Any) -> Arguments:
        pairs = zip(map(on_host, self.leaves), self.roles, strict=True)
        return self._replace(
            leaves=[as_array(wrap(x)[rows]) if r is Role.BATCHED else x for x, r in pairs]
        )

    @property
    def signature(self) -> Hashable:
        """All that a trace depends on, apart from the function and the static values."""
        types = tuple((var.shape, var.dtype) for var in self.types)
        boxes = tuple(map(is_given_interval, self.leaves)) if self.intervals else None
        return self.tree, tuple(self.roles), types, self.weak, boxes, raising_errors()

    def with_real_points(self) -> Arguments | None:
        """With floats for the points that are integers, or None if none are."""
        pairs = zip(self.leaves, self.roles, strict=True)
        changed = [role is Role.BATCHED and x.dtype.kind in "iu" for x, role in pairs]
        leaves = [
            as_inexact(on_host(x)) if ours else x
            for x, ours in zip(self.leaves, changed, strict=True)
        ]
        return self._replace(leaves=leaves) if any(changed) else None

    def without_shared(self) -> Arguments:
        """With the plain shared data as a part of the trace."""
        return self._replace(
            roles=[
                Role.STATIC if r is Role.UNIFORM and not isinstance(x, Value | Remote) else r
                for x, r in zip(self.leaves, self.roles, strict=True)
            ]
        )


def is_given_interval(x: Any) -> bool:
    """Whether it is an interval that the user made, and so stands for no whole number."""
    return isinstance(under := primal(x), Interval) and not under._may_be_whole


def one_point(leaves: Sequence[Any], is_point: Sequence[bool], tree: TreeDef) -> Arguments:
    """The arguments of a batch that has one row, for `jit`."""
    rows = [np.asarray(x)[None] if own else x for x, own in zip(leaves, is_point, strict=True)]
    weak = frozenset(k for k, x in enumerate(leaves) if type(x) is float)
    return Arguments(
        rows, [Role.BATCHED if own else Role.STATIC for own in is_point], tree, False, weak, True
    )


def check_axes(in_axes: Any) -> None:
    for axis in flatten_all(in_axes)[0]:
        if is_dataclass(axis):  # Its text and its functions stand for themselves.
            check_axes(tuple(flatten_numbers((0, axis))[0]))
        elif isinstance(axis, bool) or not isinstance(axis, int | np.integer):
            raise TypeError(f"in_axes must be made of ints and None, not {axis!r}")


def sort_arguments(args: tuple[Any, ...], kwargs: dict[str, Any], in_axes: Any) -> Arguments:
    if isinstance(in_axes, tuple | list) and len(in_axes) != len(args):
        raise ValueError(
            f"in_axes needs an entry for each positional argument: it has {len(in_axes)}, and the "
            f"call has {len(args)}. The entry for an argument that all points share is None"
        )
    if isinstance(in_axes, dict):
        raise TypeError("in_axes has one entry for each argument: wrap the dict in a tuple")
    leaves: list[Any] = []
    roles: list[Role] = []
    weak: set[int] = set()

    def walk(pytree: Any, axes: Any) -> TreeDef:
        if isinstance(axes, dict | tuple | list) or is_dataclass(axes):
            take_apart = flatten_numbers if is_dataclass(pytree) else flatten
            outline = take_apart(pytree, lambda items: items is not pytree)[1]
            outline = outline._replace(children=(LEAF,) * len(outline.children))
            what = "this part of in_axes"
            pairs = zip(outline.leaves_of(pytree, what), outline.leaves_of(axes, what), strict=True)
            if outline.kind is None:
                raise ValueError(f"in_axes has {axes!r} for an argument that is one array")
            return outline._replace(children=tuple(walk(*pair) for pair in pairs))
        # A batched list is a list of points, even if they are arrays.
        axes = axes if isinstance(axes, int | np.integer) else None
        own, tree = flatten(pytree) if axes is None else flatten_numbers(pytree, lambda _: True)
        for leaf in own:
            weak.update([len(leaves)] if type(leaf) is float else ())
            leaf, role = _shared(leaf) if axes is None else (_point(leaf, axes), Role.BATCHED)
            leaves.append(leaf)
            roles.append(role)
        return tree

    tree = TreeDef(tuple, (), (walk(args, in_axes), walk(kwargs, None)))
    points = [leaf for leaf, role in zip(leaves, roles, strict=True) if role is Role.BATCHED]
    intervals = isinstance(common_domain(leaves), Interval)
    arguments = Arguments(leaves, roles, tree, intervals, frozenset(weak))
    lengths = set(map(_length, points))
    if len(lengths) != 1 or None in lengths:
        raise ValueError(_without_rows(arguments, in_axes, list(kwargs)))
    return arguments


def _length(point: Number) -> int | str | None:
    """Dask gives an unknown length as NaN, which is not equal to itself."""
    return None if not point.shape else "nan" if math.isnan(point.shape[0]) else point.shape[0]


def _points_by_argument(arguments: Arguments) -> list[tuple[int, Number]]:
    """Each batched leaf, with the position of the argument that holds it."""
    positional, _ = arguments.tree.children
    owners = [i for i, tree in enumerate(positional.children) for _ in range(_leaf_count(tree))]
    triples = zip(owners, arguments.leaves, arguments.roles, strict=False)
    return [(i, leaf) for i, leaf, role in triples if role is Role.BATCHED]


def _leaf_count(tree: TreeDef) -> int:
    return 1 if tree == LEAF else sum(map(_leaf_count, tree.children))


def _without_rows(arguments: Arguments, in_axes: Any, keywords: list[str]) -> str:
    """Why these arguments form no batch, and the `in_axes` with which they would."""
    lengths = [(i, _length(leaf)) for i, leaf in _points_by_argument(arguments)]
    if not lengths:
        advice = f". A keyword argument, as `{keywords[0]}` is here, is shared" if keywords else ""
        return f"batch needs at least one positional argument with an axis of points{advice}"
    rows = next((n for _, n in lengths if n is not None), None)
    if rows is None:
        return "batch needs an axis of points, but was given only scalars. Call the function itself"
    odd = [(i, n) for i, n in lengths if n != rows]
    if odd[0][1] is None:
        problem = (
            f"a batched argument needs an axis of points, but argument {odd[0][0]} has a scalar"
        )
    else:
        found = ", ".join(
            f"{n} in argument {i}" for i, n in dict.fromkeys(lengths) if n is not None
        )
        problem = f"the batched arguments have different lengths: {found}"
    count, shared = len(arguments.tree.children[0].children), {i for i, _ in odd}
    if any(i in shared and n == rows for i, n in lengths):
        return f"{problem}. To share a part of it among all points, give that None in in_axes"
    given = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * count
    axes = tuple(None if i in shared else axis for i, axis in enumerate(given))
    return f"{problem}. To share an argument among all points, give it None: in_axes={axes}"


def describe_rows(arguments: Arguments, args: tuple[Any, ...], name: str) -> str:
    """For an error in the function called `name`: what it got of the call's `args`."""
    shapes = [
        f"argument {i} has shape {args[i].shape}, so one row has shape {leaf.shape[1:]}"
        if hasattr(args[i], "shape")
        else f"argument {i} has {leaf.shape[0]} rows of shape {leaf.shape[1:]}"
        for i, leaf in _points_by_argument(arguments)
    ]
    return f"batch gives {name} one row at a time: {'; '.join(dict.fromkeys(shapes))}."


def is_lazy(x: Any) -> bool:
    return hasattr(type(x), "__dask_graph__") and hasattr(type(x), "chunks")


def _point(leaf: Any, axis: int) -> Number:
    array: Any = taken(leaf) if is_pyopencl(leaf) else leaf if is_lazy(leaf) else as_array(leaf)
    if not array.ndim:
        return array  # The caller refuses it, and knows which argument it is.
    if array.dtype.kind == "c":
        raise TypeError("batch takes real numbers, not complex ones")
    axis = normalize_axis_index(axis, array.ndim, "in_axes")
    order = [axis, *(i for i in range(array.ndim) if i != axis)]
    return (
        array.transpose(order)
        if is_lazy(array) or isinstance(array, Remote)
        else permute(array, order)
    )


def _shared(leaf: Any) -> tuple[Any, Role]:
    if is_pyopencl(leaf):
        return (
            (x, Role.UNIFORM) if (x := taken(leaf)).dtype.kind == "f" else (on_host(x), Role.STATIC)
        )
    numeric = (
        isinstance(leaf, float | list | Value | Handle)
        or hasattr(leaf, "__array__")
        or hasattr(leaf, "_mpf_")
    )
    if numeric and not hasattr(leaf, "iloc") and not is_lazy(leaf):
        try:
            array = as_array(leaf)
        except TypeError:
            return leaf, Role.STATIC
        if array.dtype.kind == "f":
            return array, Role.UNIFORM
    return leaf, Role.STATIC
