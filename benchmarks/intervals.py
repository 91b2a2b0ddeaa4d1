"""Gradients over boxes: interval kernels beside point kernels, codac, mpmath and Arb."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import codac
import flint
import mpmath
import numpy as np

import dualad as ad
from timing import best_of, mean_ratio, print_table, run_workloads, seconds
from workloads import NUMPY, WORKLOADS, lotka_volterra, lotka_volterra_step

WIDTH = 1e-6
#: The peers take one box a call, and get this many.
PEER_BOXES = 16
CODAC = "codac, gradient"


def codac_orbit() -> Callable[[Any], Any]:
    """Lotka-Volterra's gradient by the chain rule over its steps.

    codac copies shared terms, so it does not finish building the 20 steps as one function.
    """
    s = codac.VectorVar(6)
    rates = [s[i] for i in range(2, 6)]
    step = codac.AnalyticFunction([s], [*lotka_volterra_step(s[0], s[1], rates), *rates])
    end = codac.AnalyticFunction([s], s[0] * s[0] + s[1] * s[1])
    seed = codac.IntervalMatrix(codac.Matrix(np.eye(6, 4, -2).tolist()))

    def diff(box: Any) -> Any:
        state, jacobian = codac.cart_prod(codac.Interval(1), codac.Interval(0.5), box), seed
        for _ in range(20):
            jacobian, state = step.diff(state) * jacobian, step.eval(codac.EvalMode.NATURAL, state)
        return end.diff(state) * jacobian

    return diff


def codac_gradient(f: Callable[..., Any], lo: Any) -> tuple[Callable[[], Any], bool]:
    """What is timed, and whether it is `f` itself: codac has no erf, so tanh stands in."""
    stood_in = []

    def erf(x: Any) -> Any:
        stood_in.append(x)
        return codac.tanh(x)

    m = SimpleNamespace(**{name: getattr(codac, name, erf) for name in vars(NUMPY)})
    x = codac.VectorVar(lo.shape[1])
    diff = codac_orbit() if f is lotka_volterra else codac.AnalyticFunction([x], f(x, m)).diff
    boxes = [codac.IntervalVector([[a, a + WIDTH] for a in row]) for row in lo.tolist()]
    return lambda: [diff(box) for box in boxes], not stood_in


def values_only(f: Callable[..., Any], lo: Any) -> dict[str, Callable[[], Any]]:
    """These libraries have no derivatives, so they compute less than the others do."""
    iv = mpmath.iv

    def erf(x: Any) -> Any:  # mpmath.iv has none that works; the function is monotone
        return iv.mpf([mpmath.erf(float(x.a)), mpmath.erf(float(x.b))])

    by_mpmath = SimpleNamespace(**{name: getattr(iv, name) for name in vars(NUMPY)} | {"erf": erf})
    by_arb = SimpleNamespace(**{name: getattr(flint.arb, name) for name in vars(NUMPY)})
    intervals = [[iv.mpf([a, a + WIDTH]) for a in row] for row in lo.tolist()]
    balls = [[flint.arb(a + WIDTH / 2, WIDTH / 2) for a in row] for row in lo.tolist()]
    return {
        "mpmath.iv, value only": lambda: [f(x, by_mpmath) for x in intervals],
        "Arb, value only": lambda: [f(x, by_arb) for x in balls],
    }


def width_ratio(ours: Any, theirs: list[Any]) -> float:
    """Our widths over codac's, after checking that the enclosures overlap."""
    ends = [[(row(0, j).lb(), row(0, j).ub()) for j in range(ours.shape[1])] for row in theirs]
    other = ad.Interval(*np.moveaxis(np.array(ends), -1, 0))
    assert not np.any((ours & other).is_empty)
    return statistics.geometric_mean((ours.width / other.width).ravel())


def measure(f: Callable[..., Any], lo: Any, rounds: int) -> list[dict[str, float]]:
    """Nanoseconds a box, seconds for the first call, and widths relative to codac's."""
    boxes, few = ad.Interval(lo, lo + WIDTH), lo[:PEER_BOXES]
    by_codac, same_function = codac_gradient(f, few)
    peers = {CODAC: by_codac, **values_only(f, few)}
    ours: dict[str, Callable[[], Any]] = {}
    first, widths = {}, {}
    for device in ad.devices():
        for kind, given in (("points", lo + WIDTH / 2), ("boxes", boxes)):
            name = f"{device.platform}, {kind}"
            ours[name] = partial(ad.batch(ad.value_and_grad(f), device=device), given)
            first[name] = seconds(ours[name])
        assert ours[f"{device.platform}, points"]()[1] in ours[name]()[1]
    for mode in ("forward", "reverse"):
        gradients = ad.batch(ad.grad(f, mode=mode))(boxes[:PEER_BOXES])
        widths[mode] = width_ratio(gradients, peers[CODAC]()) if same_function else np.nan
    times = best_of(ours | peers, rounds)
    each = {name: time / len(lo if name in ours else few) * 1e9 for name, time in times.items()}
    return [each, first, widths]


def main() -> None:
    packages = "pyopencl", "codac", "mpmath", "python-flint"
    titles = "ns a box", "first call, s", "width / codac's"
    times, first, _ = run_workloads(__doc__, packages, WORKLOADS, titles, measure)
    ratios = {}
    for device in ad.devices():
        points, boxes = (f"{device.platform}, {kind}" for kind in ("points", "boxes"))
        ratios[device.platform] = [
            mean_ratio(times[CODAC], times[boxes]),
            mean_ratio(times[boxes], times[points]),
            mean_ratio(first[boxes], first[points]),
            max(a / b for a, b in zip(first[boxes], first[points], strict=True)),
        ]
    columns = ["times as fast as codac", "cost / points", "first call / points", "the same, worst"]
    print_table("geometric mean", columns, ratios)


if __name__ == "__main__":
    main()
