"""Which function of the interval domain computes each special function."""

from __future__ import annotations

from functools import partial

from dualad._core.values import Number
from dualad._domains.interval import bessel, special
from dualad._domains.interval.arb import elementwise
from dualad._domains.interval.composed import ENCLOSURES
from dualad._rules.chain import ExtraElementwise, Maths
from dualad._rules.complexes import COMPLEX, IMAG, REAL
from dualad._special import erf, incomplete, others  # noqa: F401 (they fill `s`)
from dualad._special.bessel import SPHERICAL
from dualad._special.declaring import s
from dualad._special.gamma import psi_step

#: Intervals have the derivatives of the beta function and its kin up to this order.
_HIGHEST_ORDER = 64

for _name, _range in (special.RANGES | bessel.RANGES).items():
    ENCLOSURES[getattr(s, _name)] = elementwise(_range)
for _kind, _range in bessel.SPHERICAL_RANGES.items():
    ENCLOSURES[SPHERICAL[_kind]] = elementwise(_range)
for _order in range(_HIGHEST_ORDER):
    ENCLOSURES[psi_step(_order)] = elementwise(partial(special.psi_step, _order))


def _part_of_lambertw(name: str) -> ExtraElementwise:
    """W is complex even for a real argument, and a domain holds its two parts apart."""
    whole, part = s._lambertw, {"real": REAL, "imag": IMAG}[name]

    def slope(m: Maths, z: Number, k: Number, tol: Number, y: Number) -> Number:
        return part(whole.partials[0](m, z, k, tol, whole(z, k, tol)))

    rule = ExtraElementwise(
        whole.name,
        *(slope, None, None),
        evaluate=lambda *args: part(whole.evaluate(*args)),
        verbatim=(1, 2),
    )
    ENCLOSURES[rule] = elementwise(partial(special.lambertw, name))
    return rule


_PARTS = _part_of_lambertw("real"), _part_of_lambertw("imag")
s._lambertw.composite = lambda *args: COMPLEX(*(part(*args[:-1]) for part in _PARTS))
