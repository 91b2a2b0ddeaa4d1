"""`sparse_jacobian` and `sparse_hessian`.

Each call records the function once. If the recording has the structure of an earlier one, its
pattern and colouring serve again. A tangent for each colour is then pushed through the recording,
and a cotangent for each colour of the long rows is pulled back.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad.core.values import Number, Value, bottom, dtype_of, is_complex, shape_of
from dualad.errors import LostDerivativeError, explain
from dualad.frontend.boundary import require_callable
from dualad.sparsity.colouring import Colouring, coloured
from dualad.sparsity.links import Indices
from dualad.sparsity.pattern import Structure, pattern_of, structure_of
from dualad.sparsity.program import Program
from dualad.transforms.dense import from_axes, from_parts, size_of
from dualad.transforms.jacobians import Argnums, Jacobian, grad
from dualad.transforms.passes import reverse

#: The structures that a function remembers: one for each way through its branches
_REMEMBERED = 4
#: The most elements in one tangent, so that it stays in the cache, and in all that are alive
_WIDEST, _ALIVE = 1 << 16, 1 << 25


class _Plan(NamedTuple):
    structure: Structure
    last_uses: list[list[int]]
    indices: Indices
    starts: Indices
    by_columns: Colouring
    by_rows: Colouring


def _planned(program: Program, structure: Structure) -> _Plan:
    last_uses = program.last_uses()
    pattern = pattern_of(structure, program.inputs, last_uses)
    largest = max([1, *map(math.prod, program.shapes)])
    width = max(1, min(_WIDEST // largest, _ALIVE // max(program.most_alive(last_uses), 1)))
    # SuperLU takes only 32-bit indices.
    kind = np.int32 if max(pattern.nnz, *pattern.shape) < 2**31 else np.int64
    indices, starts = pattern.indices.astype(kind), pattern.indptr.astype(kind)
    return _Plan(structure, last_uses, indices, starts, *coloured(pattern, width))


def _seeds(chosen: Any, numbers: Sequence[Number], turn: complex) -> list[Number]:
    """`chosen` has a row for each direction, and a column for each element of the `numbers`."""
    ends = itertools.pairwise(itertools.accumulate((size_of([x]) for x in numbers), initial=0))
    seeds = [
        chosen[:, start:stop].astype(dtype_of(x)).reshape(len(chosen), *shape_of(x))
        for x, (start, stop) in zip(numbers, ends, strict=True)
    ]
    return seeds if turn == 1 else [seed * (turn if is_complex(seed) else 0) for seed in seeds]


def _fill(
    data: Any,
    colouring: Colouring,
    run: Callable[[list[Number], int], Sequence[Number]],
    seeded: Sequence[Number],
    read: Sequence[Number],
    turn: complex,
    combine: Callable[[Number, Number, Number, Number], Number],
) -> None:
    """Put into `data` what `run` gives for the numbers `read`, from seeds for those `seeded`."""
    for colours, entries, places in colouring.blocks:
        chosen, width = colouring.colours == colours[:, None], len(colours)
        results = run(_seeds(chosen, seeded, 1), width)
        if is_complex(seeded[0]):
            turned = run(_seeds(chosen, seeded, turn), width)
            results = [
                a if a is None else combine(seeded[0], x, a, b)
                for x, a, b in zip(read, results, turned, strict=True)
            ]
        flat = [
            np.zeros((width, np.size(x))) if a is None else np.reshape(a, (width, np.size(x)))
            for x, a in zip(read, results, strict=True)
        ]
        data[entries] = (flat[0] if len(flat) == 1 else np.concatenate(flat, 1)).take(places)


def _require_floats(numbers: Sequence[Number], name: str) -> None:
    for x in numbers:
        if isinstance(x, Value):
            is_traced = bottom(x) is not x or getattr(x, "_is_symbol", False)
            what = "derivatives or a batch's points" if is_traced else "intervals or mpf numbers"
            raise LostDerivativeError(
                explain(
                    f"{name} returns a scipy.sparse array, which cannot hold {what}.",
                    f"Use dualad.{name.removeprefix('sparse_')}, or its products with vectors: "
                    "dualad.jvp, dualad.vjp or dualad.hvp.",
                )
            )
    if len(set(map(is_complex, numbers))) > 1:
        raise TypeError(f"{name} takes real or complex numbers on each side, but not a mixture")


class _Sparse:
    def __init__(self, name: str, f: Callable[..., Any], argnums: Argnums) -> None:
        require_callable(f, name)
        self._name, self._function, self._argnums = name, f, argnums
        inner = grad(f, argnums, mode="reverse") if name == "sparse_hessian" else f
        self._dense = Jacobian(inner, argnums, "reverse", False, scalar=False, with_value=False)
        self._plans: list[_Plan] = []

    def __repr__(self) -> str:
        return f"{self._name}({getattr(self._function, '__name__', None) or self._function!r})"

    def __reduce__(self) -> Any:
        return _Sparse, (self._name, self._function, self._argnums)

    def _plan(self, program: Program, structure: Structure) -> _Plan:
        plans = self._plans
        plan = next((p for p in plans if p.structure == structure), None)
        plan = plan or _planned(program, structure)
        self._plans = [plan, *(p for p in plans if p is not plan)][:_REMEMBERED]
        return plan

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            from scipy.sparse import csr_array
        except ImportError as error:
            raise ImportError(f"{self._name} returns SciPy's arrays: pip install scipy") from error
        problem = self._dense.posed(args, kwargs)
        _require_floats(xs := problem.inputs, self._name)
        outcome, pull = reverse(problem, keep=True)
        _require_floats(ys := outcome.outputs, self._name)
        program = Program(pull)
        plan = self._plan(program, structure_of(program, [size_of([y]) for y in ys]))
        real = np.finfo(np.result_type(np.float16, *map(dtype_of, xs))).dtype
        is_real = not any(map(is_complex, [*xs, *ys]))
        data = np.empty(plan.indices.size, real if is_real else np.result_type(real, 1j))
        push = functools.partial(program.push, last_uses=plan.last_uses)
        _fill(data, plan.by_columns, push, xs, ys, 1j, from_axes)
        _fill(data, plan.by_rows, lambda seeds, width: pull(seeds, (width,)), ys, xs, -1j, _parts)
        arrays = data, plan.indices.copy(), plan.starts.copy()
        return csr_array(arrays, (size_of(ys), size_of(xs)))


def _parts(y: Number, x: Number, of_real: Number, of_imaginary: Number) -> Number:
    return from_parts(x, y, of_real, of_imaginary)


def sparse_jacobian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The Jacobian of `f` as a `scipy.sparse.csr_array` of shape `(y.size, x.size)`.

    The pattern is found automatically. It is structural: an entry that is zero only at this point
    is stored. Keep the returned function, since it reuses pattern and colouring while they hold.

    >>> sparse_jacobian(lambda x: x[1:] * x[:-1])([1, 2, 3]).toarray()
    array([[2., 1., 0.],
           [0., 3., 2.]])
    """
    return _Sparse("sparse_jacobian", f, argnums)


def sparse_hessian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The Hessian of the scalar function `f`, of shape `(x.size, x.size)`: see `sparse_jacobian`.

    >>> sparse_hessian(lambda x: np.sum(x**3))(np.ones(100_000)).nnz
    100000
    """
    return _Sparse("sparse_hessian", f, argnums)
