"""Prints opencl_kernels/coefficients.cl: Chebyshev fits for the functions of vector_math.cl."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import mpmath

mp = mpmath.mp.clone()
mp.dps = 60


def _erfcx(a: Any) -> Any:
    return mp.exp(a * a) * mp.erfc(a)


def _scaled_erfc(t: Any) -> Any:
    a = 4 * (1 + t) / (1 - t)
    return (a + 4) * _erfcx(a)


#: name: (what the polynomial in z approximates, that function, the range of z, the degree)
FITS: dict[str, tuple[str, Callable[[Any], Any], tuple[float, float], int]] = {
    "EXP": ("(exp(z) - 1 - z) / z^2", lambda z: mp.hyp1f1(1, 3, z) / 2, (-0.35, 0.35), 10),
    "LOG": (
        "2 (atanh(s) / s - 1) / z, for z = s^2",
        lambda z: 2 * mp.hyp2f1(1, 1.5, 2.5, z) / 3,
        (0, 0.0295),
        7,
    ),
    "SIN": (
        "(sin(r) / r - 1) / z, for z = r^2",
        lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
        (0, 0.62),
        6,
    ),
    "COS": ("(cos(r) - 1) / z, for z = r^2", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, (0, 0.62), 6),
    "ERF": (
        "erf(r) / r - 1, for z = r^2",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        (0, 1),
        12,
    ),
    "ERF_TAIL": (
        "exp(a^2) erfc(a), for z = (a - 2) / (a + 4)",
        lambda z: _erfcx((2 + 4 * z) / (1 - z)),
        (-0.2, 0.4),
        14,
    ),
    "ERFC": ("(a + 4) exp(a^2) erfc(a), for z = (a - 4) / (a + 4)", _scaled_erfc, (-1, 0.75), 22),
}


def lines() -> Iterator[str]:
    yield "/* Written by scripts/fit_polynomials.py. The lowest power comes first. */"
    for name, (meaning, function, (low, high), degree) in FITS.items():
        fit, error = mp.chebyfit(function, [low, high], degree + 1, error=True)
        yield f"\n/* {meaning} in [{low}, {high}], to {float(error):.0e} before rounding */"
        yield f"__constant double {name}_FIT[] = {{"
        body = ", ".join(float(c).hex() for c in reversed(fit))
        yield from textwrap.wrap(
            body, 100, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
        )
        yield "};"


if __name__ == "__main__":
    print("\n".join(lines()))
