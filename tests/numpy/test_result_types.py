"""Under `batch`, NumPy's functions of whole numbers, Booleans and float32 give NumPy's results."""

import ast
import warnings

import numpy as np
import pytest

import dualad as ad
from array_cases import EXPRESSIONS, ON_FLOATS, TYPED, function
from dualad._array.registry import UFUNCS
from oracles import assert_close

rng = np.random.default_rng(0)
SMALL = rng.integers(1, 9, (2, 3, 4))
ROWS = {
    "int8": np.concatenate([rng.integers(-128, 128, (2, 3, 4)) | 1, SMALL]).astype(np.int8),
    "uint8": rng.integers(1, 256, (3, 3, 4)).astype(np.uint8),
    "int64": SMALL,
    "huge": rng.integers(-(2**62), 2**62, (2, 3, 4)),
    "bool": rng.random((3, 3, 4)) < 0.6,
    # Their products are exact, so a sum's order does not show in a later result of float64.
    "float32": (rng.permutation(np.arange(65, 192, 2))[:36] / 128).reshape(3, 3, 4).astype("f4"),
}
#: The calls that are not compared, by how they begin
LEFT_OUT = (
    "np.partition(",  # NumPy leaves the order on either side open
    "np.geomspace(-x",  # the ends differ in sign
    "np.gradient(x, x[0, 0]",  # the spacing may be zero
    "np.gradient(x[0], np.cumsum(",  # and so may these steps
    "np.imag(np.tanh(",  # the power magnifies rounding
    "M.T.dot(x[0])",  # a plain array's method takes its own elements as Python's floats
)
#: The calls that run row by row for some of these types
BY_ROWS = ("np.unwrap(", "np.pad(x[0], 9")


def calls_in(node):
    """Each call and matrix product that involves `x`, since a sum would hide their types."""
    is_call = isinstance(node, ast.Call) or isinstance(getattr(node, "op", None), ast.MatMult)
    if is_call and any(getattr(part, "id", None) == "x" for part in ast.walk(node)):
        yield ast.unparse(node)
    if not isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp):
        for child in ast.iter_child_nodes(node):
            yield from calls_in(child)


def ufunc_calls():
    for name in UFUNCS:
        ufunc = getattr(np, name, None)
        if isinstance(ufunc, np.ufunc) and not ufunc.signature:
            others = [", x[0]", ", 3"] if ufunc.nin == 2 else [""]
            yield from (f"np.{name}(x{other})" for other in others)


CALLS = [call for text in EXPRESSIONS + ON_FLOATS + TYPED for call in calls_in(ast.parse(text))]
CALLS = sorted({call for call in (*CALLS, *ufunc_calls()) if not call.startswith(LEFT_OUT)})


def leaves(y):
    return tuple(z for part in y for z in leaves(part)) if isinstance(y, tuple | list) else (y,)


def by_numpy(f, rows):
    """None if NumPy refuses the type, or gives objects."""
    with warnings.catch_warnings(action="ignore"):
        try:
            parts = [np.array(part) for part in zip(*(f(x.copy()) for x in rows), strict=True)]
        except (TypeError, ValueError, ArithmeticError):
            return None
    return parts if all(part.dtype.kind in "biufc" for part in parts) else None


@pytest.mark.parametrize("call", CALLS)
def test_type_and_value(call):
    g, compared = function(call), 0
    for kind, rows in ROWS.items():
        with np.errstate(all="ignore"), warnings.catch_warnings():
            expected = by_numpy(lambda x: leaves(g(x)), rows)
            if expected is None or (kind == "huge" and any(y.dtype.kind in "fc" for y in expected)):
                continue
            if call.startswith(BY_ROWS):
                warnings.simplefilter("ignore")
            results = ad.batch(lambda x: leaves(g(x)), device="numpy")(rows)
        compared += 1
        for got, y in zip(results, expected, strict=True):
            assert (got.dtype, got.shape) == (y.dtype, y.shape), kind
            if y.dtype.kind in "fc":
                tolerance = max(np.finfo(y.dtype).eps * (2 if y.itemsize == 2 else 100), 1e-11)
                scale = max(float(np.max(abs(y), initial=0, where=np.isfinite(y))), 1)
                np.testing.assert_allclose(got, y, tolerance, tolerance * scale, err_msg=kind)
            else:
                np.testing.assert_array_equal(got, y, kind)
    assert compared or call.startswith(("np.asarray(", "np.array(")), "NumPy takes no type"


@pytest.mark.parametrize("ufunc", [np.add, np.multiply])
def test_at_traced_indices(batch, ufunc):
    def f(x, i):
        y = x * x
        ufunc.at(y, i, x[:3])
        return y @ np.arange(1.0, 5)

    g = ad.value_and_grad(f)
    points, indices = (
        ROWS["float32"][:, 0].astype(float),
        np.array([[0, 0, 3], [1, 2, 1], [-1] * 3]),
    )
    compiled = batch(g)
    assert compiled.explain(points, indices).engine != "python"
    values, gradients = compiled(points, indices)
    assert_close(values, list(map(f, points, indices)))
    assert_close(gradients, [g(x, i)[1] for x, i in zip(points, indices, strict=True)])
