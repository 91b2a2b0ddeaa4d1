"""What newer versions of Python compile differently. CI runs these on the newest."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import pytest

import dualad as ad

X = np.array([[0.5, 2.0], [1.5, -1.0]])


def first_two(items):
    return math.sin(items[0]) * items[1]


def of_generators(x):
    is_inside = all(v > 0 for v in x) or any(v > 9 for v in x)
    return first_two(tuple(v for v in x)) * (2.0 if is_inside else 1.0) + len(list(v for v in x))  # noqa: C400


@pytest.mark.parametrize("compiled", [lambda f: f, ad.jit])
def test_built_ins_of_a_generator(compiled):
    slopes = [[4 * math.cos(0.5), 2 * math.sin(0.5)], [-math.cos(1.5), math.sin(1.5)]]
    g = ad.grad(ad.adapt(of_generators))
    np.testing.assert_allclose(list(map(compiled(g), X)), slopes)
    np.testing.assert_allclose(ad.batch(g, device="numpy")(X), slopes)


class Spring(NamedTuple):
    stiffness: float
    rest: "float" = 1.0


@dataclasses.dataclass
class Damper:
    gain: float


class Plain:
    gain: float = 5.0


def test_classes_with_annotations_keep_a_trace():
    runs, spring, damper = [], Spring(3.0), Damper(2.0)

    def force(x: float) -> float:
        runs.append(None)
        return spring.stiffness * (x - Spring(1.0).rest) * damper.gain * Plain().gain

    fast = ad.jit(force)
    assert (fast(2.0), fast(3.0), len(runs)) == (30, 60, 1)
    assert Spring.__annotations__.keys() == {"stiffness", "rest"}
    assert fast(4.0) == 90


def test_comprehensions_and_annotations_in_converted_code():
    def f(x: "np.ndarray") -> float:
        def scaled(v: float, by: float = 2.0) -> float:
            return v * by if v > 1 else v

        total: float = 0.0
        for k in range(40):
            v = k
            terms = [scaled(v) for v in x]
            if terms[0] > terms[1]:
                total += terms[0] + v
        return total

    g = ad.batch(f, device="numpy")
    np.testing.assert_allclose(g(X), list(map(f, X)))
    assert g.explain(X)._trace.count == 1
    assert "unrolled" not in g.explain(X).reason
