"""Running sums, terms that are added in place, and scratch memory that arrays share."""

from collections import Counter

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.lowering.speculation import speculative_scalars, starts_exact
from dualad._compiler.opencl.signature import Signature
from graphs import program_of

X = np.random.default_rng(0).uniform(0.5, 1.5, (19, 120))
WEIGHTS = np.cos(np.arange(120))


def complex_step(f, x):
    return np.array([f(x + 1e-30j * e).imag * 1e30 for e in np.eye(len(x))])


def operations(program):
    return Counter(scalar.name for scalar in program.scalars)


def shrinking(x):
    x = x[:60] * 1
    for n in range(4):
        x[n + 1 :] *= np.exp(0.01 * np.cumsum(x[n + 1 :] / (1 + x[n + 1 :])))
    return x @ x


RUNNING = {
    "long": lambda x: np.sin(np.cumsum(x * x)) @ WEIGHTS,
    "short": lambda x: np.sin(np.cumsum(x[:7])) @ WEIGHTS[:7],
    "picked": lambda x: np.cumsum(x)[-1] * np.cumsum(x)[::-2].sum() * np.cumsum(x[:9])[3],
    "rows": lambda x: np.sin(np.cumsum(x.reshape(3, 40), 1)).ravel() @ WEIGHTS,
    "columns": lambda x: np.sin(np.cumsum(x.reshape(40, 3), 0)).ravel() @ WEIGHTS,
    "both long": lambda x: np.sum(np.cos(np.cumsum(np.outer(x[:40], x[50:90]), 1))),
    "around a sum": lambda x: np.sum(np.sin(np.outer(np.cumsum(x[:50]), x[:40]).sum(1))),
    "twice": lambda x: np.sum(np.cumsum(np.cumsum(x) * WEIGHTS) ** 2),
    "shrinking": shrinking,
    "stencil": lambda x: np.sum((x[2:] - 2 * x[1:-1] * x[:-2]) ** 2) + x[[3, 3, 7]] @ x[:3],
}


@pytest.mark.parametrize("name", RUNNING)
def test_against_the_complex_step(batch, name):
    f = RUNNING[name]
    values, gradients = batch(ad.value_and_grad(f))(X)
    np.testing.assert_allclose(values, list(map(f, X)), 1e-10, 1e-10)
    np.testing.assert_allclose(gradients[-1], complex_step(f, X[-1]), 1e-8, 1e-8)


def test_a_running_sum_joins_the_loop_that_uses_it():
    program = program_of(RUNNING["long"], X)
    assert (program.loop_count, program.memories("scratch")) == (2, [])


def test_an_elementary_function_of_a_short_array_is_computed_once():
    assert operations(program_of(ad.grad(shrinking), X))["exp"] == 4


def test_dead_arrays_give_their_room_to_later_ones():
    def smoothed(steps):
        def f(x):
            for _ in range(steps):
                x = np.sin(np.roll(x, 1) + x[::-1] + np.roll(x, -1) * x)
            return x

        return Signature(program_of(f, X)).scratch

    assert 0 < smoothed(7) == smoothed(4)


def test_only_the_products_on_a_side_that_may_be_nan_stay_exact():
    def f(x):
        return np.where(x[0] > 1, np.sqrt(x[1] * x[2]), 0.0) + np.exp(x[3] * x[4])

    program = program_of(ad.grad(f), X[:, :5])
    products = {x for x in program.scalars if x.name == "strong_multiply"}
    assert not starts_exact(program)
    assert len(products & speculative_scalars(program, exact=False)) == 2


def test_a_quotient_needs_one_division_for_both_partials():
    program = program_of(ad.grad(lambda x: np.sin(x[0] / x[1])), X[:, :2])
    assert operations(program)["divide"] == 2


def test_the_tangent_of_a_choice_is_one_choice():
    def f(x):
        return np.where(np.any(x > 1), np.sin(x[0]), x[0] * x[1])

    found = operations(program_of(lambda x: ad.jvp(f, (x,), (x,))[1], X[:, :2]))
    assert (found["where"], found["cast"]) == (1, 0)
