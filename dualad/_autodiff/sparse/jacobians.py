"""`sparse_jacobian` and `sparse_hessian`.

Each call records the function once. If the recording has the structure of an earlier one, its
pattern and colouring serve again. A tangent for each colour is then pushed through the recording,
and a cotangent for each colour of the long rows is pulled back.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap
from dualad._array.boundary import require_callable
from dualad._array.wrappers import AfterSelf, Wrapper, name_of, transform
from dualad._autodiff.sparse.colouring import Colouring, coloured
from dualad._autodiff.sparse.pattern import Structure, pattern_of, structure_of
from dualad._autodiff.sparse.program import Program
from dualad._autodiff.transforms.dense import from_axes, from_parts, size_of, spans
from dualad._autodiff.transforms.jacobians import Argnums, Jacobian, grad
from dualad._autodiff.transforms.passes import reverse
from dualad._core.tracebacks import entry_point
from dualad._core.values import (
    Number,
    Shape,
    Traced,
    Value,
    dtype_of,
    is_complex,
    is_tracer,
    primal,
    shape_of,
)
from dualad._rules.integers import cast_to
from dualad._rules.structure import concatenate, full, reshape, take
from dualad.errors import LostDerivativeError, explain, needs_numbers

#: The structures that a function remembers: one for each way through its branches
_REMEMBERED = 4
#: The most elements in a typical tangent, so that it stays in the cache, and in all that are alive
_WIDEST, _ALIVE = 1 << 16, 1 << 25


class _Plan(NamedTuple):
    structure: Structure
    last_uses: list[list[int]]
    #: A `csr_array` with the pattern
    template: Any
    #: The directions in one pass
    width: int
    by_columns: Colouring
    by_rows: Colouring


def _make_plan(program: Program, structure: Structure) -> _Plan:
    last_uses = program.last_uses()
    pattern = pattern_of(structure, program.inputs, last_uses)
    typical = 1 + sum(map(math.prod, program.shapes)) // (1 + len(program.shapes))
    width = max(1, min(_WIDEST // typical, _ALIVE // max(program.most_alive(last_uses), 1)))
    # SuperLU takes only 32-bit indices.
    kind = np.int32 if max(pattern.nnz, *pattern.shape) < 2**31 else np.int64
    template = pattern.copy()
    template.indices, template.indptr = pattern.indices.astype(kind), pattern.indptr.astype(kind)
    return _Plan(structure, last_uses, template, width, *coloured(pattern, width))


class _Mode(NamedTuple):
    """`run` gives the derivatives of the numbers `read`, from seeds for those `seeded`."""

    run: Callable[[list[Number], Shape], Sequence[Number | None]]
    seeded: Sequence[Number]
    read: Sequence[Number]
    #: A complex number needs this second seed; `combine` joins the two results.
    turn: complex
    combine: Callable[[Number, Number, Number, Number], Number]

    def along(self, chosen: Any) -> Sequence[Number | None]:
        """`chosen` has a row for each direction, and a column for each seeded element."""
        lead = chosen.shape[:1]
        seeds = [
            chosen[:, span].astype(dtype_of(x)).reshape(lead + shape_of(x))
            for x, span in zip(self.seeded, spans(self.seeded), strict=True)
        ]
        results = self.run(seeds, lead)
        if not is_complex(seeds[0]):
            return results
        turned = self.run([seed * self.turn for seed in seeds], lead)
        return [
            a if a is None or b is None else self.combine(seeds[0], x, a, b)
            for x, a, b in zip(self.read, results, turned, strict=True)
        ]

    def traced(self, colouring: Colouring, width: int, count: int) -> Iterator[tuple[Any, Number]]:
        """As `fill` for tracers: for each block, which of the `count` entries it has, and those."""
        for colours, entries, places in colouring.blocks:
            rows = []
            for first in range(0, len(colours), width):
                own = np.array(colours[first : first + width], np.int32)[:, None]
                pairs = zip(self.read, self.along(colouring.colours == own), strict=True)
                parts = [
                    full(0, (len(own), x.size), x) if y is None else reshape(y, (len(own), x.size))
                    for x, y in pairs
                ]
                rows.append(concatenate(parts, -1))
            yield np.arange(count)[entries], take(concatenate(rows, -2), places)

    def fill(self, data: Any, colouring: Colouring, width: int) -> None:
        for colours, entries, places in colouring.blocks:
            compressed = np.empty((len(colours), size_of(self.read)), data.dtype)
            for first in range(0, len(colours), width):
                own = np.array(colours[first : first + width], np.int32)[:, None]
                results = self.along(colouring.colours == own)
                for span, result in zip(spans(self.read), results, strict=True):
                    rows = compressed[first : first + width, span]
                    rows[...] = 0 if result is None else np.asarray(result).reshape(rows.shape)
            if type(entries) is slice:
                compressed.take(places, out=data, mode="clip")  # "raise" would make a copy.
            else:
                data[entries] = compressed.take(places)


@dataclass
class TracedMatrix:
    """What a sparse transform gives while `jit` traces it."""

    _is_pytree = True
    data: Any
    plan: _Plan = field(metadata={"static": True})


def finished(x: Any) -> Any:
    """A part of a result of `jit`, which is SciPy's array if it was a `TracedMatrix`."""
    return _matrix(x.data, x.plan) if type(x) is TracedMatrix else x


def _matrix(data: Any, plan: _Plan) -> Any:
    """SciPy's constructor would check the pattern again, which takes longer than a small kernel."""
    matrix = copy.copy(plan.template)
    matrix.data, matrix.indices, matrix.indptr = data, matrix.indices.copy(), matrix.indptr.copy()
    return matrix


def _require_floats(numbers: Sequence[Number], name: str) -> None:
    for x in numbers:
        if isinstance(x, Value) and not (isinstance(x, Traced) and x._is_at_one_point):
            is_traced = primal(x) is not x or is_tracer(x)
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


@dataclass(unsafe_hash=True, repr=False)
class _Sparse(Wrapper):
    function: Callable[..., Any]
    name: str
    argnums: Argnums
    #: The latest first
    plans: list[_Plan] = field(default_factory=list, compare=False)

    def __post_init__(self) -> None:
        require_callable(self.function, self.name)
        self._dense()  # This checks `argnums`.
        self._take_name(self.function)

    def _as_method(self) -> Wrapper:
        return AfterSelf(self.function, self) if self.argnums == 0 else super()._as_method()

    def __repr__(self) -> str:
        return f"{self.name}({name_of(self.function)})"

    def __reduce__(self) -> Any:
        """The plans are a cache, and are left out."""
        make = sparse_hessian if self.name == "sparse_hessian" else sparse_jacobian
        return make, (self.function, self.argnums)

    def _dense(self) -> Jacobian:
        f, argnums = self.function, self.argnums
        f = grad(f, argnums, mode="reverse") if self.name == "sparse_hessian" else f
        return Jacobian(f, argnums, "reverse", has_aux=False, scalar=False, with_value=False)

    def _plan(self, program: Program, structure: Structure) -> _Plan:
        plans = list(self.plans)
        plan = next((p for p in plans if p.structure == structure), None)
        plan = plan or _make_plan(program, structure)
        self.plans[:] = [plan, *(p for p in plans if p is not plan)][:_REMEMBERED]
        return plan

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            import scipy.sparse  # noqa: F401
        except ImportError as error:
            raise ImportError(f"{self.name} returns SciPy's arrays: pip install scipy") from error
        problem = self._dense()._flatten_call(args, kwargs)
        _require_floats(xs := problem.inputs, self.name)
        outcome, pull = reverse(problem, keep=True)
        _require_floats(ys := outcome.outputs, self.name)
        program = Program(pull)
        plan = self._plan(program, structure_of(program, [size_of([y]) for y in ys]))
        real = np.finfo(np.result_type(np.float16, *map(dtype_of, xs))).dtype
        is_real = not any(map(is_complex, [*xs, *ys]))
        push = functools.partial(program.push, last_uses=plan.last_uses)
        modes = _Mode(push, xs, ys, 1j, from_axes), _Mode(pull, ys, xs, -1j, _parts)
        pairs, count = zip(modes, (plan.by_columns, plan.by_rows), strict=True), plan.template.nnz
        if any(map(is_tracer, [*xs, *ys])):
            if not is_real:
                raise needs_numbers(f"{self.name} of complex numbers")
            blocks = [x for mode, own in pairs for x in mode.traced(own, plan.width, count)]
            entries, parts = zip((np.zeros(0, int), np.zeros(0, real)), *blocks, strict=True)
            found = take(concatenate(parts, -1), np.argsort(np.concatenate(entries)))
            return TracedMatrix(wrap(cast_to(real)(found)), plan)
        data = np.empty(count, real if is_real else np.result_type(real, 1j))
        for mode, colouring in pairs:
            mode.fill(data, colouring, plan.width)
        return _matrix(data, plan)


def _parts(y: Number, x: Number, of_real: Number, of_imaginary: Number) -> Number:
    return from_parts(x, y, of_real, of_imaginary)


@transform
def sparse_jacobian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The Jacobian of `f` as a `scipy.sparse.csr_array` of shape `(y.size, x.size)`.

    The pattern is found automatically. It is structural: an entry that is zero only at this point
    is stored. Keep the returned function, since it reuses pattern and colouring while they hold.

    Args:
        f: A function that returns an array, or a container of arrays.
        argnums: As for `grad`.

    >>> sparse_jacobian(lambda x: x[1:] * x[:-1])([1, 2, 3]).toarray()
    array([[2., 1., 0.],
           [0., 3., 2.]])
    """
    return _Sparse(f, "sparse_jacobian", argnums)


@transform
def sparse_hessian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The Hessian of the scalar function `f`, of shape `(x.size, x.size)`: see `sparse_jacobian`.

    Args:
        f, argnums: As for `grad`.

    >>> sparse_hessian(lambda x: np.sum(x**3))(np.ones(100_000)).nnz
    100000
    """
    return _Sparse(f, "sparse_hessian", argnums)
