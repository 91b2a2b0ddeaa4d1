"""`Tracer`: the domain whose arithmetic adds nodes to a graph.

The modes run over tracers as over any number, so a graph holds no calculus: a traced gradient is
just more nodes. A region has a builder of its own, which captures the tracers of outer graphs.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from dualad._array.protocol import ARITHMETIC, COMPARISONS, UNARY, ArrayLike
from dualad._compiler.ir import float_errors, peepholes, python_scalars
from dualad._compiler.ir.builder import Control, GraphBuilder, recording
from dualad._compiler.ir.control import CALL, Call, from_real_parts, real_parts
from dualad._compiler.ir.graph import CONSTANT, Graph, Var
from dualad._compiler.ir.promotion import INT64, DType, Kind, common_dtype, resolve, supported
from dualad._compiler.ir.routines import ROUTINE, Routine, packed_shape
from dualad._core.values import (
    FLOAT64,
    Number,
    Primitive,
    Shape,
    Traced,
    Value,
    dtype_of,
    is_complex,
    shape_of,
    unwrap,
)
from dualad._domains import complex_pairs
from dualad._domains.interval.interval import Interval, ends_of, make_interval
from dualad._domains.interval.literals import are_doubles
from dualad._rules.chain import Elementwise, ExtraElementwise
from dualad._rules.contractions import Product
from dualad._rules.elementwise import TO_SINGLE, m
from dualad._rules.integers import INTEGER_POWER, Cast, cast_to
from dualad._rules.sequences import CUMSUM
from dualad._rules.structure import SUM, Linear, broadcast, reshape, slice_axis, unstretched
from dualad.errors import needs_numbers

#: At one point, a library takes the matrices and the sequences that are longer than this.
_LONGEST_COMPOSED = 8
_PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float}
_CASTS: dict[Primitive, Cast] = {m.whole: cast_to(INT64), TO_SINGLE: cast_to(np.dtype(np.float32))}


def kind_of(x: Any) -> Kind:
    if type(x) is PythonScalar:
        return _PYTHON_TYPES[x.dtype.kind]
    return type(x) if type(x) in (bool, int, float, complex) else dtype_of(x)


def variable(builder: GraphBuilder, x: Number | float, dtype: DType | None = None) -> Var:
    """`x` as a variable of this graph, cast to `dtype` if that is given."""
    if isinstance(x, Tracer) and x._builder is not builder:
        value = x._builder.value_of(x._var)
        x = x if value is None else value  # so that a region can fold it
    if not isinstance(x, Value):
        return _constant(builder, x, dtype)
    if isinstance(x, Tracer) and x._builder is builder:
        var = x._var
    else:
        var = builder.constant(x) if isinstance(x, Interval) else builder.capture(x)
    if dtype is None or dtype == var.dtype:
        return var
    if (value := builder.value_of(var)) is not None:
        return _constant(builder, value, dtype)
    if type(x) is PythonScalar and dtype.kind in "iu":  # NumPy refuses one that does not fit
        _require_fit(x, dtype)
    return builder.emit(cast_to(dtype), (var,), None, [Var(var.shape, dtype)])[0]


def _constant(builder: GraphBuilder, x: Any, dtype: DType | None) -> Var:
    dtype = supported(dtype_of(x), builder.intervals) if dtype is None else dtype
    if builder.intervals and not are_doubles(np.asarray(x)):
        return builder.constant(make_interval(ends_of(x)))
    with np.errstate(all="ignore"):
        array = np.asarray(x, dtype) if type(x) is int else np.asarray(x)
        if 0 not in array.strides or array.size < 2:
            return builder.constant(array.astype(dtype, copy=False))
    stored = Tracer(builder, builder.constant(np.array(unstretched(array), dtype)))
    return variable(builder, broadcast(stored, array.shape))


def _require_fit(x: Tracer, dtype: DType) -> None:
    (low, high), limits = x._bounds(), np.iinfo(dtype)
    if low < limits.min:
        x._require(m.greater_equal(x, limits.min))
    if high > limits.max:
        x._require(m.less_equal(x, limits.max))


def tracer(builder: GraphBuilder, x: Number | float, dtype: DType | None = None) -> Tracer:
    return Tracer(builder, variable(builder, x, dtype))


def record(
    builder: GraphBuilder, primitive: Primitive, args: Sequence[Var], params: Any, result: Var
) -> Tracer:
    """Add a node with one result, whose operands have their types already."""
    known = peepholes.rewritten(builder, primitive, args)
    return Tracer(builder, known or builder.emit(primitive, args, params, [result])[0])


def _control() -> Control:
    """Assertions belong to the innermost graph, which knows the whole path that leads to them."""
    builder = recording.get()
    return Control() if builder is None else builder.control


def _suits_library(primitive: Primitive, args: Sequence[Number]) -> bool:
    is_long = args[0].shape[-1] > _LONGEST_COMPOSED and all(x.size for x in args)
    is_inexact = any(dtype_of(x).kind in "fc" for x in args)
    return primitive.traceable and is_inexact and (is_long or primitive.composite is None)


def _all(condition: Number) -> Number:
    return unwrap(np.all(condition)) if shape_of(condition) else condition


class Tracer(Traced, ArrayLike):
    """A number that stands for a variable: what a function sees while it is traced."""

    __slots__ = ("_builder", "_level", "_var")

    def __init__(self, builder: GraphBuilder, var: Var) -> None:
        self._builder, self._level, self._var = builder, builder.level, var

    @property
    def shape(self) -> Shape:
        return self._var.shape

    @property
    def dtype(self) -> DType:
        return self._var.dtype

    @property
    def _encloses(self) -> bool:  # type: ignore[override]
        return self._builder.intervals

    @property
    def _may_be_whole(self) -> bool:  # type: ignore[override]
        """False for the elements of an interval that the user gave."""
        builder, var = self._builder, self._var
        while (node := builder.producer(var)) is not None and node.primitive is not CONSTANT:
            if not isinstance(node.primitive, Linear) or node.primitive is SUM:
                return True
            var = node.args[0]
        source = builder.captured.get(var) if node is None else node.params
        if isinstance(source, Value):
            return source._may_be_whole
        return builder.intervals and var not in builder.given

    @property
    def _is_at_one_point(self) -> bool:
        return self._builder.control.is_at_one_point and not self._builder.intervals

    @property
    def _is_loop_index(self) -> bool:
        builder = self._builder
        is_unknown = builder.control.is_region and builder.value_of(self._var) is None
        return is_unknown and self._is_at_one_point and not self.shape and self.dtype == INT64

    def _by_host(self, name: str, function: Callable[..., Any], args: Sequence[Number]) -> Number:
        builder = self._builder
        operands = [variable(builder, x) for x in args]
        with np.errstate(all="ignore"):
            like = np.asarray(function(*(builder.control.example(x)[()] for x in operands)))
        if like.dtype.kind not in "biuf":
            raise needs_numbers(name)

        def evaluate(*numbers: Any) -> Any:
            result = np.asarray(function(*numbers))
            if (result.shape, result.dtype) != (like.shape, like.dtype):
                raise ValueError(f"{name} has given a result of another form")
            return result[()]

        routine = Routine(Primitive(name, evaluate), None, (False,) * len(args), False)
        return record(builder, ROUTINE, operands, routine, Var(like.shape, like.dtype))

    def _note_checkpoint(self) -> None:
        self._builder.control.note_checkpoint()

    def _afresh(self) -> AbstractContextManager[None]:
        return self._builder.afresh()

    def _identity(self) -> Hashable:
        return type(self) is PythonScalar, self._var

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        primitive = _CASTS.get(primitive, primitive)
        if isinstance(primitive, Cast):
            return self._cast(args[0], primitive.dtype)
        has_formula = isinstance(primitive, ExtraElementwise) and primitive.formula is not None
        is_native = primitive is INTEGER_POWER or (
            primitive is CUMSUM and dtype_of(args[0]).kind == "f" and not self._encloses
        )
        if primitive.has_library and self._is_at_one_point and _suits_library(primitive, args):
            return self._call(primitive, args, params, is_routine=True)
        if has_formula or (primitive.composite is not None and not is_native):
            return self._call(primitive, args, params)
        if not complex_pairs.concerns(primitive, args):
            return self._record(primitive, args, params)
        if (result := complex_pairs.apply(primitive, args, params, self._real(args))) is None:
            raise needs_numbers(f"{primitive.name} of complex numbers")
        return result

    def _real(self, operands: Sequence[Number]) -> Tracer:
        """A tracer with the precision that an inexact function of `operands` has."""
        dtype = np.finfo(common_dtype([*map(kind_of, operands), float])).dtype
        return tracer(self._builder, 0.0, supported(dtype, self._builder.intervals))

    def _cast(self, x: Number, dtype: DType) -> Tracer:
        builder = self._builder
        x = x._as_numpy() if isinstance(x, Traced) else x
        result = tracer(builder, x, supported(dtype, builder.intervals))
        self._require_no_wrap(result)
        return result

    def _require_no_wrap(self, result: Tracer) -> None:
        """Over intervals, integers are real numbers that cannot wrap."""
        dtype = result.dtype
        if self._builder.intervals and dtype.kind in "iu" and dtype != INT64:
            limits, x = np.iinfo(dtype), self._constant(result)
            self._require(m.logical_and(m.less_equal(limits.min, x), m.less(x, limits.max + 1.0)))

    def _record(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Tracer:
        builder = self._builder
        if not primitive.traceable:
            raise needs_numbers(primitive.name)
        dtypes, dtype = resolve(primitive, builder.intervals, *map(kind_of, args))
        if dtype.kind == "c":
            raise needs_numbers(f"{primitive.name} with a complex result")
        if dtype.kind == "b" and isinstance(primitive, Elementwise):
            primitive = primitive.on_conditions()
        shape = primitive.result_shape(list(map(shape_of, args)), params)
        operands = [variable(builder, x, own) for x, own in zip(args, dtypes, strict=True)]
        if (folded := self._folded(primitive, operands, Var(shape, dtype))) is not None:
            return folded
        builder.control.note(primitive)
        result = record(builder, primitive, operands, params, Var(shape, dtype))
        if isinstance(primitive, Elementwise | Product) or primitive is SUM:
            self._require_no_wrap(result)
            if dtype.kind != "b" and (errors := float_errors.watched_errors()):
                given = [Tracer(builder, x) for x in operands]
                float_errors.check_result(primitive, given, result, errors)
        self._check_success(primitive, result)
        return result

    def _folded(self, primitive: Primitive, args: Sequence[Var], result: Var) -> Tracer | None:
        """The exact operations on known scalars, so that a rule's `v - 1 + 1` is `v` again."""
        builder = self._builder
        if result.shape or not isinstance(primitive, Elementwise):
            return None
        values = list(map(builder.value_of, args))
        if primitive in (m.logical_and, m.logical_or) and args[0].dtype.kind == "b":
            for value, own, other in zip(values, args, args[::-1], strict=True):
                if value is not None:
                    return Tracer(builder, other if value == (primitive is m.logical_and) else own)
        is_exact = result.dtype.kind != "f" or primitive in (m.add, m.subtract)
        if any(x is None for x in values) or not is_exact:
            return None
        if builder.intervals and result.dtype.kind != "b":
            return None
        with np.errstate(all="ignore"):
            return tracer(builder, primitive.evaluate(*values), result.dtype)

    def _routine(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        dtype = primitive.result_dtype(list(map(dtype_of, args)))
        routine = Routine(primitive, params, tuple(map(is_complex, args)), dtype.kind == "c")
        shape = primitive.result_shape(list(map(shape_of, args)), params)
        real = np.finfo(dtype).dtype if routine.gives_complex else dtype
        parts = [variable(self._builder, x) for x in real_parts(args)]
        result = record(
            self._builder, ROUTINE, parts, routine, Var(packed_shape(shape, routine), real)
        )
        if not routine.gives_complex:
            return result
        return from_real_parts(
            [reshape(slice_axis(result, 0, slice(k, k + 1)), shape) for k in (0, 1)], [True]
        )[0]

    def _call(
        self, primitive: Primitive, args: Sequence[Number], params: Any, is_routine: bool = False
    ) -> Number:
        """Trace what `primitive` is composed of, and fold that into one node with its rule."""
        builder, like = self._builder, self._real(args)
        builder.control.note(primitive)
        operands = [self._admitted(x) for x in args]
        if is_routine:
            result = self._routine(primitive, operands, params)
        elif primitive.composite is None:
            assert isinstance(primitive, Elementwise)
            result = primitive.expand(operands, like)
        else:
            result = unwrap(primitive.composite(*operands, params))
        if isinstance(primitive, Linear):  # it is two moves, whose rules together are its own
            return result
        parts = real_parts([result])
        # A composite may bring in constants of double precision, which NumPy's own has not.
        dtype = like.dtype if isinstance(primitive, Elementwise) or primitive.raises else None
        outputs = [variable(builder, x, dtype) for x in parts]
        given = [variable(builder, x) for x in real_parts(operands)]
        body = builder.extract(outputs, set(given))
        given += [var for var in body.inputs if var not in given]
        inputs = [var.fresh() if var in given[:k] else var for k, var in enumerate(given)]
        region = Graph(inputs, body.nodes, outputs, builder.intervals)
        call = Call((region,), primitive, params, tuple(map(is_complex, operands)))
        results = builder.emit(CALL, given, call, [var.fresh() for var in outputs])
        parts = [Tracer(builder, var) for var in results]
        for part in parts:
            self._check_success(primitive, part)
        return from_real_parts(parts, [is_complex(result)])[0]

    def _check_success(self, primitive: Primitive, result: Number) -> None:
        """A graph cannot raise, so a failed factorisation shows as NaN or infinity."""
        if primitive.raises is not None:
            self._raise_unless(m.isfinite(result), primitive.raises(f"{primitive.name} failed"))

    def _constant(self, plain: Number) -> Number:
        if is_complex(plain):
            return complex_pairs.paired(plain, self)
        return tracer(self._builder, plain, self.dtype if self.dtype.kind == "f" else FLOAT64)

    def _admitted(self, x: Number) -> Number:
        if is_complex(x):
            is_ours = isinstance(x, Value) and x._level is self._level
            return x if is_ours else complex_pairs.paired(x, self._real([x]))
        result = tracer(self._builder, x)
        return result._as_python() if isinstance(kind_of(x), type) else result

    def _as_python(self, bounds: tuple[int, int] | None = None) -> Traced:
        dtype = np.dtype(_PYTHON_TYPES[self.dtype.kind])
        if self.dtype == np.uint64:
            self._require(m.less(self, 2**63))
        return PythonScalar(self._builder, variable(self._builder, self, dtype), bounds)

    def _bounds(self) -> tuple[int, int]:
        if (value := self._builder.value_of(self._var)) is not None and self.size:
            return int(value.min()), int(value.max())
        if self.dtype.kind == "b":
            return 0, 1
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max

    def _distance_from(self, other: Number) -> int | None:
        if not isinstance(other, Tracer) or not self.dtype == other.dtype == INT64:
            return None
        own, theirs = (python_scalars.affine_form(x._builder, x._var) for x in (self, other))
        own.subtract(theirs)
        constant = own.pop(None, 0)
        return None if any(own.values()) else constant

    def _is_same_number(self, other: Number) -> bool:
        """Interval parameters with equal ends share a variable, though they need not be equal."""
        if not isinstance(other, Tracer) or other._var is not self._var:
            return False
        sources = self._builder.extract([self._var])
        constants = (node.params for node in sources.walk() if node.primitive is CONSTANT)
        is_captured = any(var in self._builder.captured for var in sources.inputs)
        return not (is_captured or any(isinstance(x, Value) for x in constants))

    def _require(self, condition: Number) -> None:
        with np.errstate(all="ignore"):
            _control().require(_all(condition))

    def _raise_unless(self, condition: Number, error: Exception) -> None:
        with np.errstate(all="ignore"):
            condition = _all(condition)
        _control().raise_unless(condition, error)

    def _may_fork(self) -> Number:
        """Each path sees one smooth piece, and only where they are joined does a jump show."""
        taken = _control().condition()
        return m.logical_and(taken, m.logical_not(taken))

    def _numbers(self, as_index: bool) -> Any:
        if (value := self._builder.value_of(self._var)) is not None:
            return value.copy()
        return self._builder.control.numbers(self, as_index)

    def _plain(self) -> Any:
        if self.dtype.kind == "f":
            raise needs_numbers("A search or a test that reads real numbers")
        return self._numbers(as_index=False)

    def _as_index(self) -> Any:
        return self._numbers(as_index=True) if self.dtype.kind in "iu" else self._plain()

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError("only a whole number can be an index")
        return int(self._as_index())

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError("the truth value of an array is ambiguous: use np.any or np.all")
        self._level.require_alive()
        test = reshape(self if self.dtype.kind == "b" else m.not_equal(self, 0), ())
        assert isinstance(test, Tracer)
        value = self._builder.value_of(test._var)
        return self._builder.control.decide(test) if value is None else bool(value)

    def __repr__(self) -> str:
        self._builder.control.note_text()
        return f"<traced {self.dtype}{list(self.shape)}>"


class PythonScalar(Tracer):
    """A tracer of a Python `bool`, `int` or `float`. `python_scalars.py` has its operators."""

    __slots__ = ("_range",)

    def __init__(self, builder: GraphBuilder, var: Var, bounds: tuple[int, int] | None) -> None:
        super().__init__(builder, var)
        self._range = bounds

    def _as_numpy(self) -> Tracer:
        return Tracer(self._builder, self._var)

    def _bounds(self) -> tuple[int, int]:
        return self._range or super()._bounds()

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __index__(self) -> int:
        return int(bool(self)) if self.dtype.kind == "b" else super().__index__()


def _python_operator(special: str, name: str, is_reflected: bool) -> Callable[..., Any]:
    numpys = getattr(Tracer, special)

    def method(self: PythonScalar, *others: Any) -> Any:
        if not all(type(x) in (PythonScalar, bool, int, float) for x in others):
            return numpys(self, *others)
        return python_scalars.operate(
            name, self, [*others, self] if is_reflected else [self, *others]
        )

    return method


for _symbol, _name in (ARITHMETIC | COMPARISONS | UNARY).items():
    for _prefix in ("", "r") if _symbol in ARITHMETIC else ("",):
        _special = f"__{_prefix}{_symbol}__"
        setattr(PythonScalar, _special, _python_operator(_special, _name, bool(_prefix)))
numbers.Number.register(Tracer)  # for np.isscalar
