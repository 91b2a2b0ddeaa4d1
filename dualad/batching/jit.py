"""`jit`: a function traced once, and replayed at one point a call.

Each path through its branches is a trace of its own, whose status says whether a point took it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dualad.batching.arguments import Arguments, Role
from dualad.batching.fingerprint import Snapshot, fingerprint
from dualad.batching.kernels import require_fit
from dualad.batching.traces import Trace, trace
from dualad.core.levels import inside_transform
from dualad.core.trees import LEAF, Tree, flatten
from dualad.core.values import FLOAT64
from dualad.core.watching import WATCHING_ALL
from dualad.errors import DeviceError, NeedsNumbersError, warn
from dualad.frontend.boundary import require_callable
from dualad.frontend.convert import as_array, holds_values
from dualad.graph.paths import EXPLICIT_FORMS, TooManyPaths
from dualad.lowering.python import as_function, is_straight
from dualad.opencl import platforms
from dualad.opencl.devices import NUMPY, choose, resolve
from dualad.opencl.shortcuts import quick_scalars
from dualad.rules.floats import TROUBLE

_ATOMS = frozenset({int, bool, str, type(None)})
_FLOATING = frozenset({np.ndarray, np.memmap, np.float32, np.float64})
_MOST_PATHS, _MOST_FORMS = 32, 16
#: What a call costs, in operations of a kernel: a Python operation, a launch, and a NumPy call
_PYTHON, _LAUNCH, _NUMPY = 30, 15_000, 4_000
#: NumPy does this many operations in the time of one of a kernel at one point.
_NUMPY_SPEED = 3


class _Replay:
    """Runs one trace by the quickest means. It gives None if the point needs something else."""

    def __init__(self, own: Trace, guarded: bool) -> None:
        self._trace = own
        nodes = [own.graph.nodes[i] for i in own.graph.outputs]
        self._forms = [(node.shape, node.dtype) for node in nodes]
        self._run: Callable[[Sequence[Any]], list[Any]] = self._on_numpy
        try:
            program = own.program
        except DeviceError:
            return
        straight = is_straight(program) and program.real == FLOAT64
        numpy = _NUMPY * len(own.graph.nodes) + program.work / _NUMPY_SPEED
        if straight:
            self._function = as_function(program, quick_scalars(program, careful=False))
            self._numbers, self._run = [number for number, _ in program.points], self._on_python
        other = _PYTHON * program.work if straight else numpy
        looped = bool(program.locals)  # a loop may end far short of its most rounds
        # One of several paths is seldom worth a compiler's time.
        if looped or (_LAUNCH + program.work) * (10 if guarded else 1) < other:
            self._use_kernel()

    def _use_kernel(self) -> None:
        try:
            device = choose("cpu" if (request := resolve("auto")) in ("auto", "gpu") else request)
            if device is not NUMPY:
                from dualad.opencl.single import Single

                require_fit(self._trace.program)
                self._kernel = Single(device._runtime(), self._trace.program)
                self._otherwise, self._run = self._run, self._on_kernel
        except DeviceError:  # it is only slower without
            pass

    def _on_python(self, points: Sequence[Any]) -> list[Any]:
        given = [
            [x] if type(x) is float else x.ravel().tolist()
            for x in map(points.__getitem__, self._numbers)
        ]
        try:
            *lists, _ = self._function(*given)
        except TROUBLE:
            return self._on_numpy(points)
        if math.isnan(sum(map(sum, lists))):  # perhaps a zero had to win
            return self._on_numpy(points)
        return [
            np.array(x, dtype).reshape(shape) if shape else dtype.type(x[0])
            for x, (shape, dtype) in zip(lists, self._forms)  # noqa: B905
        ]

    def _on_kernel(self, points: Sequence[Any]) -> list[Any]:
        if platforms.is_forked():
            return self._otherwise(points)
        flat = iter(self._kernel(points))
        return [
            np.empty(shape, dtype)
            if 0 in shape
            else next(flat).reshape(shape).astype(dtype, copy=False)[()]
            for shape, dtype in self._forms
        ]

    def _on_numpy(self, points: Sequence[Any]) -> list[Any]:
        return [y[0] for y in self._trace.engine.run([np.asarray(x)[None] for x in points], [])]

    def __call__(self, points: Sequence[Any]) -> tuple[Any] | None:
        own, outputs = self._trace, self._run(points)
        if own.has_status and outputs[-1]:
            return None
        return (own.tree.build(own.leaves(outputs)),)


class _Form:
    """The replays for one form of arguments, for as long as nothing else changes."""

    def __init__(self) -> None:
        self.replays: list[_Replay] = []
        self.snapshot: Snapshot | None = None
        #: Set once no more is traced, and the function itself takes whatever is left
        self.is_closed = False
        #: The user's line at the last branch that was traced
        self.line = ""

    def holds(self, function: Any, others: list[Any]) -> bool:
        assert self.snapshot is not None
        return (
            fingerprint((function, others)) == self.snapshot.tokens
            if others
            else self.snapshot.holds()
        )


class Jitted:
    """What `jit` returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        require_callable(function, "jit")
        self._function = function
        self._forms: dict[Hashable, _Form] = {}
        self._warned = False

    def __reduce__(self) -> Any:
        return Jitted, (self._function,)

    def __repr__(self) -> str:
        return f"jit({getattr(self._function, '__name__', None) or self._function!r})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves: Any = args
        key: list[Any] = [None]
        if kwargs or not all([type(x) is np.ndarray or type(x) is float for x in args]):  # noqa: C419
            leaves, key[0] = flatten((args, kwargs))
            leaves = [as_array(x) if _is_real_list(x) else x for x in leaves]
        points, others = [], []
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
            tree = key[0] or Tree(tuple, (), (Tree(tuple, (), (LEAF,) * len(args)), Tree(dict)))
            replay = self._extend(form, leaves, points, others, tree)
            self._forms = dict([*self._forms.items()][-_MOST_FORMS:]) | {signature: form}
            if replay and (result := replay(points)) is not None:
                return result[0]
        return self._function(*args, **kwargs)

    def _extend(
        self, form: _Form, leaves: Any, points: list[Any], others: list[Any], tree: Tree
    ) -> Any:
        """Trace the path that this point takes, if that can be of use."""
        roles = [Role.POINT if any(x is p for p in points) else Role.STATIC for x in leaves]
        rows = [
            np.asarray(x)[None] if r is Role.POINT else x
            for x, r in zip(leaves, roles, strict=True)
        ]
        single = all(type(x) is float or x.dtype == np.float32 for x in points)
        single = single and any(type(x) is not float for x in points)
        real, replay = np.dtype(np.float32) if single else FLOAT64, None
        try:
            if len(form.replays) >= _MOST_PATHS:
                raise TooManyPaths(form.line)
            if fingerprint((self._function, others)) is None:
                self._warn(
                    "it reads something whose changes cannot be seen, such as a random generator"
                )
            else:
                own = trace(self._function, Arguments(rows, roles, tree, real, False))
                if not own.captures and not own.graph.intervals:
                    replay, form.line = _Replay(own, guarded=bool(form.replays)), own.last_line
        except TooManyPaths as error:
            self._warn(f"this branch gives too many paths:{error.line}\n{EXPLICIT_FORMS}")
        except NeedsNumbersError as error:
            self._warn(str(error).partition("\n")[0])
        form.replays = [replay, *form.replays] if replay else form.replays
        form.is_closed = replay is None
        form.snapshot = Snapshot((self._function, others))
        return replay

    def _warn(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            warn(f"jit is calling the function itself, which is no faster: {reason}")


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
