"""The ITF1788 suite for IEEE 1788, as scalars, as arrays and in batches."""

import functools
import operator

import numpy as np
import pytest

from dualad import Interval
from interval_oracle import ulps
from oracles import shared_data

ARITHMETIC = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "sqrt": np.sqrt},
    **{"recip": np.reciprocal, "sqr": np.square},
}
EXACT = {
    **{"neg": np.negative, "abs": np.abs, "min": np.minimum, "max": np.maximum},
    **{name: getattr(np, name) for name in ("sign", "floor", "ceil", "trunc")},
}
ELEMENTARY = {
    **{
        name: getattr(np, name)
        for name in "exp exp2 log log2 log10 sin cos tan sinh cosh tanh".split()
    },
    **{
        name: getattr(np, f"arc{name[1:]}")
        for name in "asin acos atan atan2 asinh acosh atanh".split()
    },
    "pow": np.power,
    "exp10": lambda x: 10.0**x,
}
OPERATIONS = ARITHMETIC | EXACT | ELEMENTARY | {"fma": lambda a, b, c: a * b + c}
SETS = {"intersection": operator.and_, "convexHull": operator.or_}
QUERIES = {
    "isEmpty": lambda x: x.is_empty,
    "equal": lambda a, b: a.equals(b),
    "subset": lambda a, b: b.contains(a),
    "disjoint": lambda a, b: (a & b).is_empty,
    "mid": lambda x: x.mid,
    "rad": lambda x: x.rad,
    "wid": lambda x: x.width,
}


def read(item):
    if item == "empty":
        return Interval.empty()
    if isinstance(item, list):
        return Interval(*map(float.fromhex, item))
    return float.fromhex(item) if isinstance(item, str) else item


@functools.cache
def cases(name):
    rows = [row for row in shared_data("data/itf1788.jsonl") if row["op"] == name]
    assert rows
    return [([read(arg) for arg in row["args"]], read(row["result"][0])) for row in rows]


def columns(rows):
    return [np.stack(column) for column in zip(*(args for args, _ in rows), strict=True)]


def check(name, rows, results, in_kernel=False):
    bound = 0 if name in EXACT or name in SETS else 2 * in_kernel if name in ARITHMETIC else 32
    for (args, tightest), got in zip(rows, results, strict=True):
        message = f"{name}{args} is {got}, tightest {tightest}"
        assert got.contains(tightest), message
        assert got.is_empty == tightest.is_empty, message
        if name != "fma" and not got.is_empty:  # we have no fused form, so it only has to enclose
            assert max(ulps(got.lo, tightest.lo), ulps(got.hi, tightest.hi)) <= bound, message


@pytest.mark.parametrize("name", OPERATIONS | SETS)
def test_scalars_and_arrays(name):
    function, rows = (OPERATIONS | SETS)[name], cases(name)
    check(name, rows, [function(*args) for args, _ in rows])
    check(name, rows, function(*columns(rows)))


@pytest.mark.parametrize("name", QUERIES)
def test_queries(name):
    expected = [result for _, result in cases(name)]
    np.testing.assert_array_equal([QUERIES[name](*args) for args, _ in cases(name)], expected)
    np.testing.assert_array_equal(QUERIES[name](*columns(cases(name))), expected)


@pytest.mark.parametrize("group", range(5))
def test_in_batch(batch, group):
    names = list(OPERATIONS)[group::5]
    length = max(len(cases(name)) for name in names)
    inputs = [tuple(x[np.arange(length) % len(x)] for x in columns(cases(name))) for name in names]
    run = batch(lambda *xs: tuple(OPERATIONS[n](*x) for n, x in zip(names, xs, strict=True)))
    for name, results in zip(names, run(*inputs), strict=True):
        check(name, cases(name), results[: len(cases(name))], run.device.kind != "numpy")


def test_integer_powers(batch):
    rows = cases("pown")
    check("pown", rows, [x**k for (x, k), _ in rows])
    bases, exponents = np.stack([x for (x, _), _ in rows]), np.array([k for (_, k), _ in rows])
    check("pown", rows, bases**exponents)
    check("pown", rows, batch(operator.pow)(bases, exponents))
    distinct = sorted(set(exponents.tolist()))
    table = batch(lambda x: [x**k for k in distinct])(bases)
    check("pown", rows, table[np.arange(len(rows)), np.searchsorted(distinct, exponents)])
