"""The scalar IR: its text, the work that it does, and the primitives that it covers."""

import textwrap

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.lowering.lower import can_lower
from dualad._compiler.lowering.printer import program_text
from dualad._compiler.lowering.program import PRIMITIVES
from dualad._compiler.opencl.operations import INTERVAL_FILES, POINT_FILES, defined
from dualad._domains.interval.composed import can_enclose, formula_for
from dualad._rules.chain import ELEMENTWISE
from graphs import program_of


def test_a_program_prints_with_its_blocks():
    program = program_of(lambda x, k: np.sum(x * x) + k, np.ones((2, 100)), np.ones(2, np.int8))
    assert program_text(program) == textwrap.dedent("""\
        program(point1: i8[1], point0: f64[100]) -> (output0: f64[1]):
          s0: i8 = point1[0]
          s1: f64 = cast(s0)
          s2: f64 = 0.0
          for i1 in range(100):
            s3: f64 = point0[i1]
            s4: f64 = multiply(s3, s3)
            s2 = accumulate(s2, s4)
          s5: f64 = add(s2, s1)
          output0[0] = s5""")


def smoothed(u):
    def step(i, u):
        u[i] = np.sin(u[i - 1]) * u[i]
        return u

    return ad.fori_loop(1, len(u), step, u).sum()


def branching(u):
    def step(i, u):
        if u[i - 1] > 0.5:
            u[i] = u[i] * u[i - 1]
        return u

    return ad.fori_loop(1, len(u), step, u).sum()


@pytest.mark.parametrize("f", [smoothed, branching])
@pytest.mark.parametrize("transform", [lambda f: f, ad.grad])
def test_writing_one_element_a_round_is_linear_work(f, transform):
    short, long = (program_of(transform(f), np.ones((2, n))) for n in (100, 1000))
    assert long.work < 11 * short.work
    assert long.work < 200 * 1000
    assert long.length == short.length


def test_work_on_shared_data_leaves_the_kernel():
    def f(x, t):
        return x * np.sum(np.exp(t) * np.sin(t))

    assert program_of(f, np.ones(2), np.ones(10_000), in_axes=(0, None)).work < 10


def test_invariant_work_leaves_a_loop_over_an_array():
    program = program_of(lambda x: np.sum(np.exp(x[0]) * x), np.ones((2, 1000)))
    assert "exp" in [getattr(statement, "name", None) for statement in program.body]


def test_the_zeros_of_the_seeds_fold_away():
    def f(x):
        return np.sum(np.sin(x))

    few, many = (program_of(ad.grad(f, mode="forward"), np.ones((2, n))) for n in (5, 20))
    assert many.length <= 4 * few.length


def test_whole_numbers_keep_their_type():
    program = program_of(lambda k: (k * 3) >> 1, np.ones(2, np.int16))
    assert {scalar.dtype for scalar in program.scalars} == {np.dtype(np.int16)}


@pytest.mark.parametrize("name", sorted(PRIMITIVES))
def test_each_primitive_has_a_form_in_kernels(name):
    primitive, forms = PRIMITIVES[name], defined(*POINT_FILES)
    assert can_lower(primitive, intervals=False)
    is_simplified = primitive.formula is not None or name in ("positive", "square", "stop_gradient")
    assert is_simplified or name in forms or f"whole_{name}" in forms


@pytest.mark.parametrize("name", sorted(ELEMENTWISE))
def test_interval_kernels_cover_what_intervals_do(name):
    primitive = ELEMENTWISE[name]
    is_own = name in defined(*INTERVAL_FILES) or name in ("positive", "stop_gradient")
    assert is_own or not can_enclose(primitive) or formula_for(primitive) is not None
