"""Random functions of two unknowns, with kinks, jumps, poles and gaps, for the tests of proofs."""

import numpy as np
from hypothesis import strategies as st

import dualad as ad

_FORMS = [
    "np.sin(5 * {})", "abs({})", "np.floor(3 * {})", "np.sqrt({})", "({})**2", "np.exp(-({})**2)",
    "({} + {})", "({} - {})", "({} * {})", "({} / (0.3 + {}))", "np.where({} > 0.1, {}, 0.2)",
    "np.log({})", "np.sum(x * {})", "np.minimum({}, {})", "np.cos(4 * {})", "({})**3", "({})**1.5",
]  # fmt: skip
expressions = st.recursive(
    st.sampled_from(["x[0]", "x[1]", "(x[0] - 0.3)"]),
    lambda inner: st.builds(str.format, st.sampled_from(_FORMS), inner, inner),
    max_leaves=5,
)


def function_of(text):
    return eval(f"lambda x: {text}")


def sampled(f):
    """Random points of [-1, 1] x [-1, 1] and those of a grid, and enclosures of `f` there."""
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 9)] * 2), -1).reshape(-1, 2)
    points = np.vstack([np.random.default_rng(0).uniform(-1, 1, (1000, 2)), grid])
    return points, ad.batch(f, device="numpy")(ad.Interval(points))


def covers(boxes, point, slack=0.0):
    return bool(np.all((boxes.lo - slack <= point) & (point <= boxes.hi + slack), axis=1).any())
