"""The error bounds that `vector_math.cl` states, against mpmath."""

import mpmath
import numpy as np
import pytest
import scipy.special

import dualad as ad

rng = np.random.default_rng(0)


def spread(low, high):
    return 10.0 ** rng.uniform(low, high, 600) * rng.choice([-1, 1], 600)


def near_multiples_of_half_pi():
    with mpmath.workdps(50):
        return [float(int(k) * mpmath.pi / 2) for k in spread(0, 9.5)]


TRIGONOMETRIC = [
    *rng.uniform(-7, 7, 1500),
    *spread(-320, 300),
    *spread(1, 10),
    *near_multiples_of_half_pi(),
]
ERROR = [*rng.uniform(-6.5, 6.5, 1500), *rng.uniform(-39, 39, 1000), *spread(-300, 2)]
FUNCTIONS = {
    "exp": (2, [*rng.uniform(-1, 1, 1000), *rng.uniform(-746, 709.78, 1500), 709.782712893384]),
    "log": (2, np.abs([*rng.uniform(0.5, 2, 1500), *spread(-323, 308), *(1 + spread(-16, -1))])),
    "sin": (2, TRIGONOMETRIC),
    "cos": (2, TRIGONOMETRIC),
    "erf": (2, ERROR),
    "erfc": (6, ERROR),
    "ndtr": (6, ERROR),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_ulp(device, name, monkeypatch):
    monkeypatch.setenv("DUALAD_KERNEL_SHAPE", "cpu")
    bound, arguments = FUNCTIONS[name]
    results = ad.batch(getattr(np, name, None) or getattr(scipy.special, name), device=device)(
        arguments
    )
    with mpmath.workdps(40):
        for x, y in zip(arguments, results, strict=True):
            exact = getattr(mpmath, name.replace("ndtr", "ncdf"))(mpmath.mpf(float(x)))
            assert abs(float(y) - exact) <= bound * mpmath.mpf(
                float(np.spacing(abs(float(exact))))
            ), x


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_point_does_not_depend_on_its_neighbours(device, dtype, monkeypatch):
    """Some runtimes' vector built-ins do, when ordinary and extreme arguments share a vector."""
    monkeypatch.setenv("DUALAD_KERNEL_SHAPE", "cpu")
    names = """cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh
        tanh arcsinh arccosh arctanh power arctan2 hypot fmod""".split()
    ufuncs, limits, random = (
        [getattr(np, n) for n in names],
        np.finfo(dtype),
        np.random.default_rng(1),
    )
    pool = [
        0,
        1,
        -1,
        2,
        0.5,
        -2.5,
        np.inf,
        -np.inf,
        np.nan,
        limits.max,
        limits.smallest_subnormal,
    ] * 9
    pool += [*random.uniform(-3, 3, 200), *10 ** random.uniform(-37, 38, 100)]
    a, b = random.choice(np.array(pool, dtype), (2, 4096))
    results = ad.batch(lambda a, b: [u(*(a, b)[: u.nin]) for u in ufuncs], device=device)(a, b)
    for ufunc, got in zip(ufuncs, results.T, strict=True):
        with np.errstate(all="ignore"):
            expected = ufunc(*(x.astype(float) for x in (a, b)[: ufunc.nin])).astype(dtype)
        np.testing.assert_allclose(
            got, expected, 20 * limits.eps, limits.tiny, err_msg=ufunc.__name__
        )
