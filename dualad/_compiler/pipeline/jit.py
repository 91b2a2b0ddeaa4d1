"""`jit`: a function traced once, and replayed at one point a call.

Each path through its branches is a trace of its own, whose status says whether a point took it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dualad._array.boundary import Transformed, name_of, require_callable
from dualad._array.convert import as_array, holds_values
from dualad._compiler.capture.paths import EXPLICIT_FORMS, TooManyPaths
from dualad._compiler.pipeline.arguments import Arguments, Role
from dualad._compiler.pipeline.replay import Replay
from dualad._compiler.pipeline.traces import Trace, trace
from dualad._compiler.purity.fingerprint import Snapshot, fingerprint, obstacle
from dualad._core.levels import inside_transform
from dualad._core.pytrees import TreeDef, flatten
from dualad._core.values import FLOAT64
from dualad._core.watching import WATCHING_ALL
from dualad.errors import NeedsNumbersError, warn

_ATOMS = frozenset({int, bool, str, type(None)})
_FLOATING = frozenset({np.ndarray, np.memmap, np.float32, np.float64})
_MOST_PATHS, _MOST_FORMS = 32, 16


class _Form:
    """The replays for one form of arguments, for as long as nothing else changes."""

    def __init__(self) -> None:
        #: The one that served last comes first.
        self.replays: list[Replay] = []
        self.snapshot = Snapshot(None)
        #: Set once no more is traced, and the function itself takes whatever is left
        self.is_closed = False
        #: The user's line at the last branch that was traced
        self.line = ""

    def holds(self, function: Any, others: list[Any]) -> bool:
        """Without a fingerprint it is closed and has no replays, so nothing can go stale."""
        if others:
            return fingerprint((function, others)) == self.snapshot.tokens
        return self.snapshot.tokens is None or self.snapshot.holds()


class Jitted(Transformed):
    """What `jit` returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        require_callable(function, "jit")
        self._function = function
        self._forms: dict[Hashable, _Form] = {}
        self._warned = False

    def __reduce__(self) -> Any:
        return Jitted, (self._function,)

    def _around(self, function: Callable[..., Any]) -> Jitted:
        return Jitted(function)

    def __repr__(self) -> str:
        return f"jit({name_of(self._function)})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves: Sequence[Any] = args
        tree = None  # the usual call, with floats and arrays alone, needs none
        if kwargs or not all([type(x) is np.ndarray or type(x) is float for x in args]):  # noqa: C419
            leaves, tree = flatten((args, kwargs))
            leaves = [as_array(x) if _is_real_list(x) else x for x in leaves]
        points, others = [], []
        key: list[Any] = [tree]
        for x in leaves:
            if type(x) is float or (type(x) in _FLOATING and x.dtype.kind == "f"):
                points.append(x)
                key.append(() if isinstance(x, float) else (x.shape, x.dtype))
            elif type(x) in _ATOMS:
                key.append((type(x), x))
            else:
                others.append(x)
                key.append(None)
        traced = inside_transform() or WATCHING_ALL or any(map(holds_values, others))
        if traced or not points:
            return self._function(*args, **kwargs)
        form = self._forms.get(signature := tuple(key))
        if form is None or not form.holds(self._function, others):
            form = _Form()
        for i, replay in enumerate(replays := form.replays):
            if (result := replay(points)) is not None:
                if i:
                    form.replays = [replay, *replays[:i], *replays[i + 1 :]]
                return result[0]
        if not form.is_closed:
            tree = tree or flatten((args, kwargs))[1]
            new = self._extend(form, _one_row(leaves, points, tree), others)
            self._forms = dict([*self._forms.items()][-_MOST_FORMS:]) | {signature: form}
            if new and (result := new(points)) is not None:
                return result[0]
        return self._function(*args, **kwargs)

    def _extend(self, form: _Form, arguments: Arguments, others: list[Any]) -> Replay | None:
        """Add the path that this point takes to `form`, or else close it."""
        read = self._function, others
        own = None if obstacle(read) else self._trace(form, arguments)
        # Taken afterwards, so that what the function itself logs or memoises is no change.
        form.snapshot = Snapshot(read)
        if form.snapshot.tokens is None:
            form.replays, own = [], None
            self._warn(
                "it may read something whose changes cannot be seen, such as a random "
                f"generator, a file or the clock: {obstacle(read)}"
            )
        if own is None or own.captures or own.graph.intervals:
            form.is_closed = True
            return None
        replay = Replay(own, guarded=bool(form.replays))
        form.replays, form.line = [replay, *form.replays], own.last_line
        return replay

    def _trace(self, form: _Form, arguments: Arguments) -> Trace | None:
        try:
            if len(form.replays) >= _MOST_PATHS:
                raise TooManyPaths(form.line)
            return trace(self._function, arguments)
        except TooManyPaths as error:
            self._warn(f"this branch gives too many paths:{error.line}\n{EXPLICIT_FORMS}")
        except NeedsNumbersError as error:
            self._warn(str(error).partition("\n")[0])
        return None

    def _warn(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            warn(f"jit is calling the function itself, which is no faster: {reason}")


def _one_row(leaves: Sequence[Any], points: list[Any], tree: TreeDef) -> Arguments:
    """The arguments of a batch that has just this point."""
    roles = [Role.BATCHED if any(x is point for point in points) else Role.STATIC for x in leaves]
    pairs = zip(leaves, roles, strict=True)
    rows = [np.asarray(x)[None] if role is Role.BATCHED else x for x, role in pairs]
    # As in NumPy, Python's floats take the precision of the arrays beside them.
    single = {x.dtype for x in points if type(x) is not float} == {np.dtype(np.float32)}
    return Arguments(rows, roles, tree, np.dtype(np.float32) if single else FLOAT64, False)


def _is_real_list(x: Any) -> bool:
    return type(x) is list and not holds_values(x) and np.asarray(x).dtype.kind == "f"


def jit(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, traced once and then replayed fast, for many calls at one point each.

    Floats and float arrays are its inputs; any other argument that changes means a new trace. So
    does a change to a global or closure value. Python's `if` and `while` work as they are.

    >>> fast = jit(grad(lambda x: x * x if x > 0 else -x))
    >>> print(fast(3.0), fast(-3.0))
    6.0 -1.0
    """
    return Jitted(f)
