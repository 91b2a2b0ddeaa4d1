"""`TracedSparse`: a sparse matrix whose entries are traced, and whose pattern is plain.

It is a list of *places*, which are flat positions in the dense matrix, and a vector of entries.
Each operation works out a new pattern with NumPy, and then moves and multiplies the entries with
ordinary primitives. So there is no derivative rule here, and every mode and domain can run it.

SciPy drops many entries that come out as zero. A traced zero may have a derivative, so it stays.
"""

from __future__ import annotations

import copy
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as theirs

from dualad._adapt.mirrors import MIRRORS, resolved
from dualad._array.array import Array, wrap_writable
from dualad._array.callers import is_sparse_product
from dualad._array.convert import as_array, holds_values
from dualad._core.values import Handle, Shape, Value, unwrap
from dualad._numpy.composing import constant, has_numbers, numbers_of
from dualad._rules.elementwise import ELEMENTWISE
from dualad._rules.structure import SCATTER, TAKE, Positions, take
from dualad.errors import NonSmoothError, explain, lost, no_rule
from dualad.scipy.sparse._dense import TracedMatrix, like_result
from dualad.scipy.sparse._products import LARGE, PRODUCT, constant_matrix

FORMATS = "bsr", "coo", "csc", "csr", "dia", "dok", "lil"
#: SciPy's classes, by format and by whether they are the old ones, for which `*` is `@`
CLASSES = {
    (name, is_old): getattr(theirs, f"{name}_{'matrix' if is_old else 'array'}")
    for name in FORMATS
    for is_old in (False, True)
}
#: The elementwise functions that keep zeros, and so are methods
_UNARY = """arcsin arcsinh arctan arctanh ceil conj conjugate deg2rad expm1 floor log1p rad2deg rint
    sign sin sinh sqrt tan tanh trunc""".split()
_OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "matmul": "matmul"}
_OPERATORS |= {"divide": "truediv"}


def is_matrix(x: Any) -> bool:
    """Whether `x` is a sparse matrix, SciPy's or ours."""
    return isinstance(x, TracedSparse) or theirs.issparse(x)


def has_traced(x: Any) -> bool:
    """Whether `x` is or holds a traced number or matrix. A handle of a plain array is neither."""
    if is_matrix(x):
        return isinstance(x, TracedSparse) or _written_data(x) is not None
    if isinstance(x, list | tuple):
        return any(map(has_traced, x))
    if isinstance(x, dict):
        return any(map(has_traced, x.values()))
    if isinstance(x, np.ndarray):
        return x.dtype == object and any(map(has_traced, x.flat))
    return isinstance(unwrap(x), Value)


def _written_data(x: Any) -> Any:
    """The `data` of one of SciPy's matrices, if adapted code has written traced values there."""
    data = vars(x).get("data")
    data = resolved(data) if MIRRORS and type(data) is np.ndarray else data
    return data if isinstance(data, Handle) else None


def dense(x: Any) -> Any:
    """`x` as an array that can take traced values."""
    if is_matrix(x):
        x = x.toarray()
    return wrap_writable(as_array(np.asarray(x) if isinstance(x, np.matrix) else x))


def lifted(x: Any) -> TracedSparse:
    """One of SciPy's matrices as ours."""
    if isinstance(x, TracedSparse):
        return x
    kind = CLASSES[x.format, isinstance(x, theirs.spmatrix)]
    if (data := _written_data(x)) is not None:
        numbering, model = Numbering(), object.__new__(kind)
        vars(model).update(vars(x), data=numbering.numbers(data).reshape(data.shape))
        return numbering.resolved(model, has_spares=False)
    entries = copy.copy(x).tocoo()  # SciPy notes things on `x`, which a trace takes for effects.
    return TracedSparse(kind, x.shape, flat(entries.coords, x.shape), entries.data.copy())


def flat(coords: Any, shape: Shape) -> Any:
    return functools.reduce(
        lambda total, axis: total * shape[axis] + coords[axis],
        range(1, len(shape)),
        coords[0].astype(np.int64),
    )


def picked(x: Any, positions: Any) -> Any:
    """The elements of `x` at flat positions, which are known to be in range."""
    return wrap_writable(take(as_array(x), positions))


def summed_into(terms: Any, positions: Any, size: int) -> Any:
    """Add the elements along the last axis of `terms` to `size` zeros, at `positions`."""
    return wrap_writable(SCATTER(as_array(terms), positions.shape, (size,), Positions(positions)))


def _is_scalar(x: Any) -> bool:
    return not is_matrix(x) and not np.ndim(dense(x))


def _model(x: Any) -> Any:
    """`x` with ones for entries. On those SciPy shows the class, shape and order of its result."""
    if is_matrix(x):
        return (ours := lifted(x))._with_plain(np.ones(len(ours._places)))
    ones = np.ones(dense(x).shape)[()]
    return ones.view(np.matrix) if isinstance(x, np.matrix | TracedMatrix) else ones


class Numbering:
    """Lets SciPy itself rearrange traced entries: it is given their serial numbers instead.

    That is right for any routine that only places entries, and never adds two of them.
    """

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._count = 0

    def __call__(self, x: Any) -> Any:
        """`x` with a number from 1 on for each entry. Plain zeros of an array stay zeros."""
        if x is None:
            return None
        if isinstance(x, list | tuple):
            return list(map(self, x))
        if isinstance(x, np.ndarray) and x.dtype == object and any(map(is_matrix, x.flat)):
            return self(x.tolist())
        if is_matrix(x):
            ours = lifted(x)
            if len((summed := ours._summed())._places) < len(ours._places):
                ours = summed
            return ours._with_plain(self.numbers(ours._entries))
        x = dense(x)
        numbers = self.numbers(x).reshape(x.shape)
        return (numbers if has_traced(x) else np.where(numbers_of(x) == 0, 0.0, numbers))[()]

    def numbers(self, x: Any) -> Any:
        self._parts.append(np.ravel(x))
        self._count += x.size
        return np.arange(self._count - x.size, self._count) + 1.0

    def resolved(self, found: Any, has_spares: bool = True) -> Any:
        """What SciPy made of the numbers, with the entries that they stand for."""
        pool = np.concatenate(self._parts) if len(self._parts) > 1 else self._parts[0]
        if theirs.issparse(found):
            pattern = lifted(found)
            numbers = numbers_of(pattern._entries).astype(np.intp)
            places, entries = pattern._places[numbers > 0], picked(pool, numbers[numbers > 0] - 1)
            return TracedSparse(pattern._kind, found.shape, places, entries, has_spares)
        padded = np.concatenate([np.zeros(1, pool.dtype), pool])
        return like_result(found, picked(padded, np.asarray(found, np.intp)))


class TracedSparse:
    """Stands for a matrix of SciPy's class `_kind`. Its entries are in that format's order."""

    __array_priority__ = 10.1
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, kind: Any, shape: Shape, places: Any, entries: Any, has_spares: bool = False
    ) -> None:
        self._kind, self._shape = kind, tuple(map(int, shape))
        self._known_places, self._store = places, wrap_writable(entries)
        #: Whether it may hold zeros that SciPy would have dropped
        self._has_spares = has_spares
        #: While it is read and written by elements: the position in `_store` of each place.
        #: `_store` then has room to grow.
        self._table: dict[int, int] | None = None
        #: The places for which coordinates were last computed, and those
        self._unravelled: tuple[Any, Any] = None, None

    # What it is

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._store.dtype

    @property
    def format(self) -> str:
        return self._kind.__name__[:3]

    @property
    def _is_old(self) -> bool:
        return issubclass(self._kind, theirs.spmatrix)

    def _sort_written(self) -> None:
        """Put the entries that were written into the format's order."""
        if self._table is not None and len(self._table) > len(self._known_places):
            self._known_places = np.fromiter(self._table, np.int64, len(self._table))
            self._store, self._table = self._store[: len(self._table)], None
            self.sum_duplicates()

    @property
    def _places(self) -> Any:
        self._sort_written()
        return self._known_places

    @property
    def _entries(self) -> Any:
        self._sort_written()
        return self._store

    @property
    def _coords(self) -> tuple[Any, ...]:
        places = self._places
        if self._unravelled[0] is not places:
            if self.ndim == 2:  # This is several times as quick.
                rows = places // max(self._shape[1], 1)
                self._unravelled = places, (rows, places - rows * self._shape[1])
            else:
                self._unravelled = places, np.unravel_index(places, self._shape)
        return self._unravelled[1]

    def _with(self, entries: Any) -> TracedSparse:
        return TracedSparse(self._kind, self._shape, self._places, entries, self._has_spares)

    def _with_plain(self, entries: Any) -> Any:
        """SciPy's matrix with this pattern and those plain entries."""
        if self.format in ("csc", "csr"):
            return self._kind((entries, *self._compressed()), shape=self._shape)
        made = CLASSES["coo", self._is_old]((entries, self._coords), shape=self._shape, copy=True)
        return made.asformat(self.format)

    def _plain(self) -> Any:
        """SciPy's matrix with these values, and no derivatives."""
        return self._with_plain(np.array(numbers_of(self._entries)))

    def _settled(self, settle: Callable[[Any], Any]) -> Any:
        """What an object keeps of this matrix when a transform ends."""
        entries = settle(self._entries)
        return self._with_plain(entries) if type(entries) is np.ndarray else self._with(entries)

    def _become(self, other: TracedSparse) -> None:
        self.__dict__.update(vars(other))

    def _summed(self, kind: Any = None) -> TracedSparse:
        """As a matrix of `kind`, with each place once and in order."""
        kind = kind or self._kind
        places = keys = self._places
        entries = self._entries
        if kind.__name__.startswith("csc"):
            keys = flat(self._coords[::-1], self._shape[::-1])
        if np.any(keys[1:] <= keys[:-1]):
            distinct, positions = np.unique(keys, return_inverse=True)
            places = np.empty_like(distinct)
            places[positions] = self._places
            entries = summed_into(entries, positions, len(places))
        return TracedSparse(kind, self._shape, places, entries, self._has_spares)

    def _like(self, model: Any, places: Any, terms: Any) -> TracedSparse:
        """The sum of `terms` at `places`, in the class, shape and order of `model`."""
        kind, wanted = type(model), lifted(model)._places
        order = np.argsort(wanted, kind="stable")
        if len(wanted) and model.format in ("coo", "csc", "csr") and np.all(np.diff(wanted[order])):
            positions = order[np.minimum(np.searchsorted(wanted[order], places), len(wanted) - 1)]
            if np.array_equal(wanted[positions], places):
                entries = summed_into(terms, positions, len(wanted))
                return TracedSparse(kind, model.shape, wanted, entries, True)
        return TracedSparse(kind, model.shape, places, terms, True)._summed()

    def _rearranged(self, function: Callable[[Any], Any]) -> Any:
        numbering = Numbering()
        return numbering.resolved(function(numbering(self)), self._has_spares)

    # How it is stored

    def _stored(self, name: str, formats: str = "coo csc csr") -> TracedSparse:
        """Itself, if `name` would show the same entries as it does in SciPy."""
        if self.format not in formats:
            raise no_rule(f"`.{name}` of a traced {self._kind.__name__} (convert it first)")
        if self._has_spares and np.any(constant(self._entries) == 0):
            raise NonSmoothError(
                explain(
                    f"`.{name}` depends on which entries are stored. SciPy may drop this matrix's "
                    "zeros, but a traced zero can have a derivative.",
                    "Build the matrix from (data, (row, col)), which keeps zeros, or use its "
                    "arithmetic and indexing instead.",
                )
            )
        return self

    @property
    def data(self) -> Any:
        return self._stored("data")._entries

    @data.setter
    def data(self, entries: Any) -> None:
        entries = dense(entries)
        if entries.shape != self._stored("data")._places.shape:
            raise no_rule("giving a traced sparse matrix `.data` of another length")
        self._store, self._has_spares = entries, False

    def _index(self, index: Any) -> Any:
        """A write would not reach the pattern, so none is allowed."""
        index = index.astype(np.int32 if max(*self._shape, len(self._places)) < 2**31 else np.int64)
        index.flags.writeable = False
        return index

    @property
    def coords(self) -> tuple[Any, ...]:
        return tuple(map(self._index, self._stored("coords", "coo")._coords))

    row = property(lambda self: self.coords[-2])
    col = property(lambda self: self.coords[-1])

    def _compressed(self) -> tuple[Any, Any]:
        if self.ndim == 1:
            return self._places.copy(), np.array([0, len(self._places)])
        axis = int(self.format == "csc")
        starts = np.searchsorted(self._coords[axis], np.arange(self._shape[axis] + 1))
        return self._coords[1 - axis].copy(), starts

    @property
    def indices(self) -> Any:
        return self._index(self._stored("indices", "csc csr")._compressed()[0])

    @property
    def indptr(self) -> Any:
        return self._index(self._stored("indptr", "csc csr")._compressed()[1])

    @property
    def nnz(self) -> int:
        is_exact = not self._has_spares
        return len(self._places) if is_exact else int(np.count_nonzero(numbers_of(self._entries)))

    size = nnz

    def getnnz(self, axis: Any = None) -> Any:
        return self.nnz if axis is None else self.tocsr()._stored("getnnz")._plain().getnnz(axis)

    def sum_duplicates(self) -> None:
        self._become(self._summed())

    def sort_indices(self) -> None:
        if len(np.unique(self._places)) < len(self._places):
            raise no_rule("sort_indices of a traced sparse matrix with duplicates")
        self.sum_duplicates()

    def eliminate_zeros(self) -> None:
        self._has_spares = True

    # Conversions

    def asformat(self, format: str | None, copy: bool = False) -> TracedSparse:
        if format is None or format == self.format:
            return self.copy() if copy else self
        if format == "array":
            return self.toarray()
        if format not in FORMATS:
            raise ValueError(f"Format {format} is unknown.")
        kind = CLASSES[format, self._is_old]
        if format == "coo":
            result = TracedSparse(kind, self._shape, self._places, self._entries, self._has_spares)
        else:
            result = self._summed(kind)
        result._has_spares |= self.format in ("bsr", "dia", "dok", "lil")
        return result.copy()

    def copy(self) -> TracedSparse:
        return self._with(self._entries.copy())

    def __copy__(self) -> TracedSparse:
        return self._with(self._entries)

    def __deepcopy__(self, memo: Any) -> TracedSparse:
        return self.copy()

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> TracedSparse:
        if np.dtype(dtype) == self.dtype:
            return self.copy() if copy else self
        return (ours := self._summed())._with(ours._entries.astype(dtype))

    def asfptype(self) -> TracedSparse:
        return self

    def toarray(self, order: Any = None) -> Any:
        whole = summed_into(self._entries, self._places, math.prod(self._shape))
        return whole.reshape(self._shape)

    def todense(self, order: Any = None) -> Any:
        return TracedMatrix(self.toarray()) if self._is_old else self.toarray()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if is_sparse_product():
            return np.array(None)
        raise lost(
            "A routine needs the plain numbers of a traced sparse matrix, which drops derivatives.",
            "import it from dualad.scipy.sparse. For a dense array, call the matrix's toarray().",
        )

    # Rearrangements

    def transpose(self, axes: Any = None, copy: bool = False) -> TracedSparse:
        if axes is not None and tuple(axes) != tuple(range(self.ndim))[::-1]:
            return self._rearranged(lambda a: a.transpose(axes))
        turned = {"csr": "csc", "csc": "csr"} if self.ndim == 2 else {}
        kind, shape = CLASSES[turned.get(self.format, self.format), self._is_old], self._shape[::-1]
        places = flat(self._coords[::-1], shape)
        result = TracedSparse(kind, shape, places, self._entries, self._has_spares)
        return result.copy() if copy or self.format in ("bsr", "dia", "dok", "lil") else result

    T = property(transpose)

    def getH(self) -> TracedSparse:
        return self.transpose().conj()

    def resize(self, *shape: Any) -> None:
        self._become(self._rearranged(lambda a: (a.resize(*shape), a)[1]))

    def __iter__(self) -> Iterator[Any]:
        rows = self if self.format in ("csr", "lil", "dok") else self.tocsr()
        return (rows[i] for i in range(self._shape[0]))

    def _located(self, key: Any) -> Any:
        """The places that `key` names, in the shape that NumPy gives them."""
        if type(key) is tuple and len(key) == 2 == self.ndim:
            (i, j), (m, n) = key, self._shape
            if type(i) is type(j) is int and 0 <= i < m and 0 <= j < n:
                return np.int64(i * n + j)
        grids = np.indices(self._shape, sparse=True)
        return flat([np.broadcast_to(grid, self._shape)[key] for grid in grids], self._shape)

    def _positions(self) -> dict[int, int]:
        if self._table is None:
            self.sum_duplicates()
            self._table = dict(zip(self._known_places.tolist(), itertools.count()))
        return self._table

    def __getitem__(self, key: Any) -> Any:
        key = _plain_key(key)
        is_pair = type(key) is tuple and len(key) == self.ndim
        is_assembled = self.format in ("dok", "lil") or self._table is not None
        if is_pair and is_assembled and all(isinstance(i, int | np.integer) for i in key):
            position = self._positions().get(int(self._located(key)))
            return self.dtype.type(0) if position is None else self._store[position]
        if is_pair and is_assembled and all(np.ndim(i) == 2 for i in key):  # as from `np.ix_`
            places, table = self._located(key), self._positions()
            positions = np.array([table.get(p, -1) for p in places.ravel().tolist()], np.intp)
            (found,) = np.nonzero(positions >= 0)
            entries = self._store[positions[found]]
            return TracedSparse(self._kind, places.shape, found, entries, True)
        return self._rearranged(lambda a: a[key])

    def __setitem__(self, key: Any, item: Any) -> None:
        if self.format in ("bsr", "dia"):
            raise TypeError(f"a {self._kind.__name__} does not support item assignment")
        self._write(self._located(_plain_key(key)), dense(item))

    def _write(self, places: Any, values: Any) -> None:
        table = self._positions()
        self._has_spares = True
        if not places.ndim and not values.ndim:
            position = table.setdefault(int(places), len(table))
            self._make_room()
            self._store[position] = values
            return
        if values.size == places.size and np.squeeze(values).shape == np.squeeze(places).shape:
            values = values.reshape(places.shape)
        places, values = np.ravel(places), np.ravel(np.broadcast_to(values, places.shape))
        if not has_traced(values):  # Zeros need no new entries, as in `a[rows, :] = 0`.
            is_needed = numbers_of(values) != 0
            is_needed = np.isin(places, np.concatenate([places[is_needed], list(table)]))
            places, values = places[is_needed], values[is_needed]
        positions = [table.setdefault(place, len(table)) for place in places.tolist()]
        self._make_room()
        self._store[np.array(positions, np.intp)] = values

    def _make_room(self) -> None:
        needed = len(self._positions())
        if needed > len(self._store):
            self._store = np.concatenate([self._store, np.zeros(needed, self.dtype)])

    def setdiag(self, values: Any, k: int = 0) -> None:
        (m, n), values = self._shape, dense(values)
        if not -m < k < n:
            raise ValueError("k exceeds array dimensions")
        rows = np.arange(max(-k, 0), min(m, n - k))[: len(values) if values.ndim else None]
        self._write(rows * (n + 1) + k, values[: len(rows)] if values.ndim else values)

    # Reductions

    def sum(self, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
        if out is not None:
            raise no_rule("`out` in the sum of a traced sparse matrix")
        model = _model(self).sum(axis)
        if not np.ndim(model):
            return np.sum(self._entries, dtype=dtype)
        axes = np.atleast_1d(axis) % self.ndim
        kept = [i for i in range(self.ndim) if i not in axes]
        places = flat([self._coords[i] for i in kept], tuple(self._shape[i] for i in kept))
        total = summed_into(self._entries, places, model.size)
        return like_result(model, total if dtype is None else total.astype(dtype))

    def mean(self, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
        total = self.sum(axis, dtype, out)
        return total / (math.prod(self._shape) // total.size)

    def trace(self, offset: int = 0) -> Any:
        return np.sum(self.diagonal(offset))

    def _extreme(self, function: Any, axis: Any = None) -> Any:
        entries = self._summed()._entries
        if axis is None:
            zeros = np.zeros(int(len(entries) < math.prod(self._shape)), self.dtype)
            return function(np.concatenate([entries, zeros]))
        model = getattr(_model(self), function.__name__)(axis)
        found = function(self.toarray(), axis)
        return self._like(model, np.arange(found.size), found) if is_matrix(model) else found

    max = functools.partialmethod(_extreme, np.max)
    min = functools.partialmethod(_extreme, np.min)

    # Arithmetic

    def _mapped(self, function: Callable[[Any], Any]) -> TracedSparse:
        return (ours := self._summed())._with(function(ours._entries))

    real = property(lambda self: self._with(np.real(self._entries).copy()))
    imag = property(lambda self: self._with(np.imag(self._entries).copy()))

    def __neg__(self) -> TracedSparse:
        return self._with(-self._entries)

    def __abs__(self) -> TracedSparse:
        return self._mapped(abs)

    def power(self, n: Any, dtype: Any = None) -> TracedSparse:
        if not _is_scalar(n) or n == 0:
            raise NotImplementedError("the power of a sparse matrix must be a nonzero scalar")
        ours = self if n > 0 else self._stored("power", " ".join(FORMATS))
        return ours._mapped(lambda x: (x if dtype is None else x.astype(dtype)) ** n)

    def _sum(self, other: Any, combine: Any, is_reflected: bool) -> Any:
        pair = (other, self) if is_reflected else (self, other)
        if _is_scalar(other) and not has_traced(other) and other == 0:
            return -self if is_reflected and combine is operator.sub else self.copy()
        model = operator.add(*map(_model, pair))
        if not is_matrix(other):
            return like_result(model, combine(*map(dense, pair)))
        a, b = map(lifted, pair)
        terms = np.concatenate([a._entries, combine(0, b._entries)])
        return self._like(model, np.concatenate([a._places, b._places]), terms)

    __add__ = functools.partialmethod(_sum, combine=operator.add, is_reflected=False)
    __radd__ = functools.partialmethod(_sum, combine=operator.add, is_reflected=True)
    __sub__ = functools.partialmethod(_sum, combine=operator.sub, is_reflected=False)
    __rsub__ = functools.partialmethod(_sum, combine=operator.sub, is_reflected=True)

    def _stretched(self, shape: Shape) -> TracedSparse:
        """Broadcast to `shape`, with each place once."""
        ours = self._summed()
        if shape == self._shape:
            return ours
        own = (1,) * (len(shape) - self.ndim) + self._shape
        repeats = tuple(n if k == 1 else 1 for n, k in zip(shape, own, strict=True))
        offsets = flat(np.indices(repeats), shape).ravel()
        places = flat(np.unravel_index(ours._places, own), shape)[:, None] + offsets
        entries = np.repeat(ours._entries, len(offsets))
        return TracedSparse(self._kind, shape, places.ravel(), entries, True)

    def _by_dense(self, other: Any, combine: Any, model: Any) -> Any:
        ours = self._stretched(model.shape)
        factors = np.broadcast_to(dense(other), model.shape)[ours._coords]
        result = self._like(model, ours._places, combine(ours._entries, factors))
        result._has_spares = self._has_spares
        return result

    def multiply(self, other: Any) -> Any:
        if _is_scalar(other):
            return self._with(self._entries * other)
        model = _model(self).multiply(_model(other))
        if not is_matrix(other):
            return self._by_dense(other, operator.mul, model)
        a, b = self._stretched(model.shape), lifted(other)._stretched(model.shape)
        places, i, j = np.intersect1d(a._places, b._places, True, return_indices=True)
        return self._like(model, places, picked(a._entries, i) * picked(b._entries, j))

    def __truediv__(self, other: Any) -> Any:
        if _is_scalar(other):
            return self._with(self._entries / other)
        model = _model(self) / _model(other)
        if is_matrix(model):
            return self._by_dense(other, operator.truediv, model)
        with np.errstate(all="ignore"):
            return like_result(model, dense(self) / dense(other))

    def _pairwise(self, function: Any, other: Any) -> Any:
        """`maximum` and `minimum`."""
        if _is_scalar(other) and not has_traced(other) and function(0, other) == 0:
            ours, model = self._summed(), getattr(_model(self), function.__name__)(other)
            return self._like(model, ours._places, function(ours._entries, other))
        model = getattr(_model(self), function.__name__)(_model(other))
        if not is_matrix(other):
            found = function(self.toarray(), dense(other))
            if not is_matrix(model):
                return like_result(model, found)
            return self._like(model, np.arange(found.size), found.ravel())
        pair = self, lifted(other)
        places = np.union1d(*(x._places for x in pair))
        sides = (summed_into(x._entries, places.searchsorted(x._places), len(places)) for x in pair)
        return self._like(model, places, function(*sides))

    maximum = functools.partialmethod(_pairwise, np.maximum)
    minimum = functools.partialmethod(_pairwise, np.minimum)

    def _as_2d(self, is_column: bool) -> TracedSparse:
        if self.ndim > 2:
            raise no_rule("a product of traced sparse arrays with more than two axes")
        if self.ndim == 2:
            return self
        shape = (*self._shape, 1)[:: 1 if is_column else -1]
        return TracedSparse(theirs.coo_array, shape, self._places, self._entries)

    def _times_dense(self, other: Any) -> Any:
        x, matrix = dense(other), self._as_2d(is_column=False)
        if x.ndim not in (1, 2) or len(x) != self._shape[-1]:
            raise ValueError(f"matmul: dimension mismatch between {self._shape} and {x.shape}")
        rows, columns = matrix._coords
        factors = TAKE(as_array(x.T), x.shape[:1], columns.shape, Positions(columns))
        result = summed_into(
            ELEMENTWISE["multiply"](factors, as_array(self._entries)), rows, matrix._shape[0]
        ).T
        result = result if self.ndim == 2 else result[0]
        return TracedMatrix(result) if isinstance(other, np.matrix | TracedMatrix) else result

    def __matmul__(self, other: Any) -> Any:
        if _is_scalar(other):
            raise ValueError("Scalar operands are not allowed, use '*' instead")
        if not is_matrix(other):
            return self._times_dense(other)
        model = _model(self) @ _model(other)
        a = self._as_2d(False)._summed(theirs.csr_array)
        b = lifted(other)._as_2d(True)._summed(theirs.csr_array)
        # Each entry of `a` meets the run of entries of `b` that make up one row.
        (rows, inner), (b_rows, columns) = a._coords, b._coords
        starts = np.searchsorted(b_rows, np.arange(b._shape[0] + 1))
        counts = np.diff(starts)[inner]
        i = np.repeat(np.arange(len(inner)), counts)
        j = np.arange(len(i)) + np.repeat(starts[inner] - np.cumsum(counts) + counts, counts)
        terms = picked(a._entries, i) * picked(b._entries, j)
        if not is_matrix(model):
            return np.sum(terms)
        return self._like(model, rows[i] * b._shape[1] + columns[j], terms)

    def __rmatmul__(self, other: Any) -> Any:
        if is_matrix(other):
            return lifted(other) @ self
        other = other if isinstance(other, np.matrix | TracedMatrix) else dense(other)
        return (self.T @ other.T).T

    def dot(self, other: Any) -> Any:
        return self.multiply(other) if _is_scalar(other) else self @ other

    def __mul__(self, other: Any) -> Any:
        return self.dot(other) if self._is_old else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        if is_matrix(other):
            return lifted(other) * self
        is_product = self._is_old and not _is_scalar(other)
        return self.__rmatmul__(other) if is_product else self.multiply(other)

    def __pow__(self, n: Any) -> TracedSparse:
        return matrix_power(self, n) if self._is_old else self.power(n)

    def __imul__(self, other: Any) -> Any:
        if not _is_scalar(other):
            return NotImplemented
        self._entries[...] = self._entries * other
        return self

    def __itruediv__(self, other: Any) -> Any:
        if not _is_scalar(other):
            return NotImplemented
        self._entries[...] = self._entries / other
        return self

    def _update(self, other: Any, combine: Any) -> Any:
        """Only the format `lil` adds in place."""
        if self.format != "lil":
            return NotImplemented
        total = combine(self, other)
        if not is_matrix(total):
            total = dense(total).ravel()
            total = TracedSparse(self._kind, self._shape, np.arange(total.size), total, True)
        self._become(total._summed(self._kind))
        return self

    __iadd__ = functools.partialmethod(_update, combine=operator.add)
    __isub__ = functools.partialmethod(_update, combine=operator.sub)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or kwargs:
            raise no_rule(f"this form of numpy.{name} for a traced sparse matrix")
        return applied(name, *inputs)

    # What has no derivative, or no rule

    def __bool__(self) -> bool:
        return bool(self._plain())

    def __len__(self) -> int:
        raise TypeError("sparse array length is ambiguous; use getnnz() or shape[0]")

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(self._kind, name):
            raise no_rule(f"`.{name}` of a traced {self._kind.__name__}")
        raise AttributeError(f"a traced sparse matrix has no attribute {name!r}")

    def __repr__(self) -> str:
        count = len(self._places)
        return f"<traced {self._kind.__name__} of shape {self._shape} with {count} stored elements>"


def _plain_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_plain_key, key))
    if theirs.issparse(key):
        return key.toarray()
    return np.asarray(numbers_of(key)) if holds_values(key) else key


def _converting(format: str) -> Callable[..., TracedSparse]:
    if format == "bsr":
        return lambda self, blocksize=None, copy=False: self.asformat(format, copy)
    return lambda self, copy=False: self.asformat(format, copy)


def _elementwise(name: str) -> Callable[..., TracedSparse]:
    return lambda self, copy=True: self._mapped(getattr(np, name))


def _by_numbering(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: self._rearranged(
        lambda a: getattr(a, name)(*args, **options)
    )


def _on_values(name: str) -> Callable[..., Any]:
    """A method whose result is made of truth values or indices."""

    def method(*args: Any, **options: Any) -> Any:
        own, *rest = (
            x._plain() if isinstance(x, TracedSparse) else numbers_of(x) if holds_values(x) else x
            for x in args
        )
        return getattr(own, name)(*rest, **options)

    return method


for _name in FORMATS:
    setattr(TracedSparse, f"to{_name}", _converting(_name))
for _name in _UNARY:
    setattr(TracedSparse, _name, _elementwise(_name))
for _name in ("diagonal", "getcol", "getrow", "reshape"):
    setattr(TracedSparse, _name, _by_numbering(_name))
for (
    _name
) in "argmax argmin count_nonzero nonzero __eq__ __ne__ __lt__ __le__ __gt__ __ge__".split():
    setattr(TracedSparse, _name, _on_values(_name))


def matrix_power(a: TracedSparse, power: Any) -> TracedSparse:
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise TypeError("sparse matrix is not square")
    if operator.index(power) < 0:
        raise ValueError("exponent must be >= 0")
    if power < 2:
        return a.copy() if power else lifted(theirs.eye_array(a.shape[0], dtype=a.dtype))
    half = matrix_power(a @ a, power // 2)
    return half @ a if power % 2 else half


def quick_product(a: Any, b: Any) -> Any:
    """`a @ b`, if one is a large plain matrix and the other an array of floats; otherwise None."""
    matrix, x = (a, b) if theirs.issparse(a) else (b, a)
    if not theirs.issparse(matrix) or type(x) is not Array or not has_numbers(x):
        return None
    if matrix.ndim != 2 or x.ndim not in (1, 2) or matrix.nnz < LARGE or has_traced(matrix):
        return None
    if a.shape[-1] != b.shape[0]:
        return None
    if (copy := constant_matrix(matrix if x is b else matrix.T)) is None:
        return None
    product = wrap_writable(PRODUCT.bind((x.T if x is b else x,), copy))
    return product.T if x is b else product


def applied(name: str, *inputs: Any) -> Any:
    """The ufunc `name`, with a sparse matrix or a `TracedMatrix` among its operands."""
    is_old = any(isinstance(x, theirs.spmatrix) for x in inputs)
    is_product = name == "matmul" or (name == "multiply" and is_old)
    if is_product and (product := quick_product(*inputs)) is not None:
        return product
    inputs = tuple(lifted(x) if is_matrix(x) else x for x in inputs)
    if name in (*_UNARY, "absolute", "negative"):
        return inputs[0]._mapped(getattr(np, name))
    if name in _OPERATORS:
        a, b = inputs
        if isinstance(a, TracedSparse | TracedMatrix):
            return getattr(a, f"__{_OPERATORS[name]}__")(b)
        if reflected := getattr(b, f"__r{_OPERATORS[name]}__", None):
            return reflected(a)
    raise no_rule(f"numpy.{name} of a traced value and a sparse matrix or np.matrix")
