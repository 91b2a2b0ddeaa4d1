"""The arithmetic of balls in exact rationals, and each bound against sampled feasible points."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dualad.verified._balls import Ball
from dualad.verified._boxes import Boxes
from dualad.verified._programs import solve_program
from dualad.verified._relaxation import Quadratic, linear_program_bound, quadratic_bound

exact = np.frompyfunc(Fraction, 1, 1)
seeds = st.integers(0, 2**32)


@settings(max_examples=60)
@given(seeds, st.sampled_from([1, 1e-160, 1e-310, 1e150]), st.sampled_from([0, 1e-17, 1e-3, 2]))
@np.errstate(all="ignore")
def test_balls_hold_the_exact_results(seed, size, spread):
    rng = np.random.default_rng(seed)
    mids = rng.normal(size=(2, 4, 4)) * [[[size]], [[rng.choice([size, 1])]]]
    ends = [Boxes(x - spread * abs(x), x + spread * abs(x)) for x in mids]
    a, b = (Ball.around(x) if spread else Ball(x.lo) for x in ends)
    x, y = (exact(np.where(rng.random((4, 4)) < 0.5, *own)) for own in ends)
    for ball, truth in [
        (a + b, x + y),
        (a - b, x - y),
        (a * b, x * y),
        (a @ b, x @ y),
        (a.sum(), x.sum(1)),
    ]:
        assert np.all((exact(ball.lo) <= truth) & (truth <= exact(ball.hi)))
        assert np.all(abs(truth) <= exact(ball.size))


@settings(max_examples=40)
@given(seeds, st.integers(1, 4), st.sampled_from([0, 0.05]), st.booleans())
@np.errstate(all="ignore")
def test_no_bound_cuts_off_a_feasible_point(seed, n, spread, convex):
    """Each box has a quadratic objective, inequality and equality, which a chosen point meets."""
    rng, count = np.random.default_rng(seed), 200
    d = np.clip(rng.normal(size=(count, n)), -1, 1)
    slopes, hessians = rng.normal(size=(count, 3, n)), rng.normal(size=(count, 3, n, n))
    hessians = hessians @ hessians.swapaxes(2, 3) if convex else hessians + hessians.swapaxes(2, 3)
    hessians[:, 1:] *= 0.02
    slopes[::2, 0] = -np.einsum("kij,kj->ki", hessians[::2, 0], d[::2])  # so that bounds are sharp
    values = -np.einsum("kcn,kn->kc", slopes, d) - np.einsum("kcij,ki,kj->kc", hessians, d, d) / 2
    shift = spread * rng.uniform(-1, 1, hessians.shape)
    form = Quadratic(
        Ball(values, np.full(values.shape, 1e-13)),
        Ball(slopes),
        Ball(hessians + shift, np.full(shift.shape, spread + 1e-14)),
    )
    lower, upper, highest = np.array([-np.inf, 0]), np.zeros(2), np.zeros(count)
    linear = form.linear()
    bands = linear.bands(np.append(-np.inf, lower), np.append(np.inf, upper))
    first, multipliers, _ = linear_program_bound(linear, bands, highest)
    plain = form.lagrangian(multipliers * rng.choice([-1, 0, 1], (count, 1)), lower, upper)
    stiff = plain.augmented(linear.slopes[:, 1:], bands.at(np.s_[:, 1:]))
    for low, kept in first, quadratic_bound(plain, highest), quadratic_bound(stiff, highest):
        assert np.all(low <= 0)
        assert np.all((kept.lo <= d) & (d <= kept.hi))
    if convex and not spread:
        assert np.nanmax(quadratic_bound(plain, highest).low) > -1e-9


def test_linear_programs_agree_with_scipy():
    linprog, rng = pytest.importorskip("scipy.optimize").linprog, np.random.default_rng(0)
    gradient, rows = rng.normal(size=(10, 5)), rng.normal(size=(10, 3, 5))
    upper = rng.uniform(size=(10, 3))
    found = solve_program(None, gradient, rows, upper - np.inf, upper, 30, 1e-10)
    for k in range(10):
        known = linprog(gradient[k], rows[k], upper[k], bounds=(-1, 1))
        np.testing.assert_allclose(found.d[k], known.x, atol=1e-6)
        np.testing.assert_allclose(found.multipliers[k], -known.ineqlin.marginals, atol=1e-6)
