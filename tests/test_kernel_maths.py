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
