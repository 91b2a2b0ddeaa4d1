"""Minima under constraints: known answers, degenerate problems, and sampled feasible points."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from constrained_problems import CONSTRAINED
from dualad import Interval, verified
from formulas import covers, expressions, function_of, sampled

SQUARE = [(-2, 2)] * 2


def at_least_0(g):
    return {"type": "ineq", "fun": g}


def zero(h):
    return {"type": "eq", "fun": h}


def minimize(f, box, *constraints, tol=1e-9, **options):
    return verified.minimize(f, box, tol, constraints=constraints, device="numpy", **options)


@pytest.mark.parametrize("name", CONSTRAINED)
def test_known_constrained_minima(name):
    problem = CONSTRAINED[name]
    found = minimize(problem.f, problem.box, *problem.constraints, tol=1e-6)
    assert found.success, found.message
    assert problem.fmin in found.fun
    assert found.fun.width <= 1e-6 * max(1, abs(float(problem.fmin)))
    assert covers(found.boxes, problem.x, 1e-13)
    assert all(g(Interval(found.x)).hi <= 0 for g in problem.inequalities)
    assert all(abs(h(found.x)) < 1e-7 for h in problem.equalities)


def test_constraints_on_every_engine(batch):
    problem, device = CONSTRAINED["g11"], batch.keywords["device"]
    found = verified.minimize(
        problem.f, problem.box, constraints=problem.constraints, device=device
    )
    assert found.success
    assert 0.75 in found.fun
    assert covers(found.boxes, [-problem.x[0], 0.5], 1e-15)


def _two_pieces(x):
    return x[0] - 1 if x[0] > 0 else -1.5 - x[0]


@pytest.mark.parametrize(
    ("f", "constraints", "minimum", "minimisers"),
    [
        # The objective is monotonic everywhere, and has no stationary point.
        (lambda x: x[0] + x[1], [at_least_0(lambda x: 2 - x @ x)], -2, [[-1, -1]]),
        # It is concave, and its lowest points are infeasible.
        (lambda x: -(x @ x), [at_least_0(lambda x: 1 - abs(x))], -2, [[1, 1], [-1, 1]]),
        # The feasible set has two parts, or is a tiny disc that no sample hits.
        (lambda x: x @ x - x[0] / 2, [at_least_0(lambda x: x[0] ** 2 - 1)], 0.5, [[1, 0]]),
        (lambda x: x[0], [at_least_0(lambda x: 2**-40 - sum((x - 1.5) ** 2))], 1.5 - 2**-20, []),
        # A point where a constraint is undefined is not feasible.
        (lambda x: x[0] + x[1] ** 2, [at_least_0(lambda x: np.sqrt(x[0] - 1) + 1)], 1, [[1, 0]]),
        (lambda x: x[0] + x[1] ** 2, [at_least_0(lambda x: np.log(x[0]))], 1, [[1, 0]]),
        # A constraint jumps, or branches.
        (lambda x: x[0] + x[1] ** 2, [at_least_0(lambda x: np.floor(x[0]) - 0.5)], 1, [[1, 0]]),
        (lambda x: x @ x, [at_least_0(_two_pieces)], 1, [[1, 0]]),
        # At the cusp there are no multipliers.
        (lambda x: -x[0], [at_least_0(lambda x: [(1 - x[0]) ** 3 - x[1], x[1]])], -1, [[1, 0]]),
        # Equalities: on the domain's corner, as many as unknowns, repeated, and with a kink.
        (lambda x: x[0], [zero(lambda x: x[0] - x[1])], -2, [[-2, -2]]),
        (lambda x: x[0], [zero(lambda x: [x @ x - 2, x[0] - x[1]])], -1, [[-1, -1]]),
        (lambda x: x @ x, [zero(lambda x: x[0] + x[1] - 1)] * 2, 0.5, [[0.5, 0.5]]),
        (lambda x: abs(x[0] - 0.5) + x[1] / 4, [zero(lambda x: x[1] - x[0] ** 2)], 1 / 16, []),
        (lambda x: x[0], [zero(lambda x: x @ x)], 0, [[0, 0]]),
        # A constraint that always holds, or has no elements, changes nothing.
        (lambda x: x @ x + 1, [at_least_0(lambda x: 1.0), zero(lambda x: x[:0])], 1, [[0, 0]]),
    ],
)  # fmt: skip
def test_constraints_that_are_built_to_fool(f, constraints, minimum, minimisers):
    found = minimize(f, SQUARE, *constraints, tol=1e-6)
    assert found.success, found.message
    assert minimum in found.fun
    assert all(covers(found.boxes, x) for x in minimisers)


def test_thousands_of_constraints():
    angles = np.linspace(0, 2 * np.pi, 4001)
    polygon = at_least_0(lambda x: 1 - x[0] * np.cos(angles) - x[1] * np.sin(angles))
    found = minimize(lambda x: (x[0] - 2) ** 2 + x[1] ** 2, SQUARE, polygon, tol=1e-6)
    assert found.success
    assert 1 in found.fun


def test_scipys_forms():
    optimize, sparse = pytest.importorskip("scipy.optimize"), pytest.importorskip("scipy.sparse")
    line = np.array([[1.0, 1.0]])
    for constraints in [
        {"type": "INEQ", "fun": lambda x, c: x[0] + x[1] - c, "args": (1,), "jac": None},
        optimize.LinearConstraint(line, 1, 3),
        [optimize.LinearConstraint(sparse.csr_array(line), 1, 1)],
        (optimize.NonlinearConstraint(lambda x: [x[0] + x[1], x[0]], [1, -np.inf], np.inf),),
    ]:
        found = verified.minimize(lambda x: x @ x, SQUARE, constraints=constraints, device="numpy")
        assert found.success
        assert 0.5 in found.fun
    bounded = optimize.NonlinearConstraint(np.exp, 1, 2)
    assert 0 in minimize(lambda x: x, Interval(-1, 1), bounded).fun


@pytest.mark.parametrize(
    "constraints",
    [
        [at_least_0(lambda x: x[0] - 3)],
        [at_least_0(lambda x: 1 - x @ x), at_least_0(lambda x: x[0] + x[1] - 1.4143)],
        [zero(lambda x: x[0] - x[1]), zero(lambda x: x[0] - x[1] - 1e-9)],
        [zero(lambda x: np.where(x[0] > 0.3, 1.0, 2.0))],
        [at_least_0(lambda x: np.log(x[0] - 5))],
        [at_least_0(lambda x: -1)],
    ],
)
def test_an_infeasible_problem_says_so(constraints):
    found = minimize(lambda x: x[0], SQUARE, *constraints)
    assert found.fun.is_empty
    assert "infeasible" in found.message
    assert (found.success, found.boxes.shape) == (False, (0, 2))


@pytest.mark.parametrize(
    "h",
    [
        lambda x: np.where(x[0] > 0.3, x[0] - 0.3 + 1e-13, x[0] - 0.3 - 1e-13),
        lambda x: x[0] * x[0] - 0.6 * x[0] + Interval("0.09") + 1e-15,
    ],
)
def test_a_near_miss_is_no_feasible_point(h):
    assert not minimize(lambda x: x[0], [(0, 1)], zero(h), max_boxes=500).fun.hi < math.inf


def test_a_feasible_set_without_room_gets_its_lower_bound_and_says_so():
    ring = at_least_0(lambda x: x @ x - 1), at_least_0(lambda x: 1 - x @ x)
    found = minimize(lambda x: x[0] + x[1], SQUARE, *ring, tol=1e-6)
    assert not found.success
    assert "could not be proved feasible" in found.message
    assert -math.sqrt(2) - 1e-6 < found.fun.lo < -math.sqrt(2)


def _transport(demands, **options):
    """The last demand follows from the supplies and the other demands, or contradicts them."""
    costs = np.array([[1, 4, 2], [3, 1, 5]])
    supplies = zero(lambda x: 3 * x.reshape(2, 3).sum(axis=1) - [4, 5])
    met = zero(lambda x: 3 * x.reshape(2, 3).sum(axis=0) - demands)
    return minimize(lambda x: costs.ravel() @ x, [(0, 9)] * 6, supplies, met, tol=1e-6, **options)


def test_linear_equalities_may_follow_from_each_other():
    found = _transport([2, 4, 3])
    assert found.success
    assert Fraction(1 + 2 * 3 + 3 + 4, 3) in found.fun
    assert not -math.inf < _transport([2, 4, math.nextafter(3, 4)], max_boxes=200).fun.hi < math.inf


def test_decimal_ends_and_fixed_sides_under_an_equality():
    box = [("0.1", "1"), ("0.3", "0.3"), (0.5, 0.5), (-3, 3)]
    found = minimize(lambda x: x[3], box, zero(lambda x: x[3] - x[0] - x[1] - x[2]))
    assert found.success
    assert Fraction(9, 10) in found.fun


@settings(max_examples=25)
@given(expressions, expressions, st.sampled_from([-0.2, 0.1, 0.5]))
def test_no_sampled_feasible_point_lies_below(objective, constraint, level):
    f, g = function_of(objective), function_of(f"{constraint} - {level}")
    (_, heights), (_, sides) = sampled(f), sampled(g)
    feasible = heights.hi[heights.is_continuous & sides.is_continuous & (sides.lo >= 0)]
    found = minimize(f, [(-1, 1)] * 2, at_least_0(g), tol=1e-4, max_boxes=300)
    assert found.fun.lo <= np.min(feasible, initial=math.inf)
    if found.fun.hi < math.inf and not found.fun.is_empty:
        assert g(Interval(found.x)).lo >= 0
        assert f(Interval(found.x)).hi <= found.fun.hi


@settings(max_examples=25)
@given(expressions, st.sampled_from(["x[0] ** 2", "np.sin(3 * x[0])", "abs(x[0]) - 0.5"]))
def test_an_equality_agrees_with_its_substitution(objective, curve):
    f, height = function_of(objective), function_of(curve)
    try:
        free = minimize(
            lambda x: f(np.stack([x[0], height(x)])), [(-1, 1)], tol=1e-4, max_boxes=300
        )
    except ValueError:  # it is defined nowhere
        return
    on_curve = zero(lambda x: x[1] - height(x))
    found = minimize(f, [(-1, 1)] * 2, on_curve, tol=1e-4, max_boxes=300)
    assert found.fun.lo <= free.fun.hi or free.fun.hi == math.inf
    assert found.fun.is_empty or found.fun.hi >= free.fun.lo


@pytest.mark.parametrize(
    ("constraint", "error", "message"),
    [
        ({"type": "leq", "fun": np.sum}, ValueError, "'ineq' or 'eq', not 'leq'"),
        ({"fun": np.sum}, ValueError, "'ineq' or 'eq'"),
        ({"type": "eq"}, TypeError, "must be a function"),
        ({"type": "eq", "fun": np.sum, "arg": 1}, ValueError, "unknown key 'arg'"),
        (np.sum, TypeError, "NonlinearConstraint"),
        ("eq", TypeError, "NonlinearConstraint"),
        (zero(lambda x: None), TypeError, "must return numbers"),
        (at_least_0(lambda x: x[0] > 1), TypeError, "a truth value"),
    ],
)
def test_bad_constraints(constraint, error, message):
    with pytest.raises(error, match=message):
        verified.minimize(np.sum, SQUARE, constraints=constraint, device="numpy")


def test_bad_bounds_of_constraints():
    optimize = pytest.importorskip("scipy.optimize")
    for constraint, message in [
        (optimize.LinearConstraint(np.ones((1, 3)), 0, 1), r"\(1, 3\) does not fit 2 unknowns"),
        (optimize.LinearConstraint([[1, np.nan]], 0, 1), "finite"),
        (optimize.NonlinearConstraint(np.sin, [0, 0, 0], 1), "does not fit its bounds"),
        (optimize.NonlinearConstraint(np.sum, 1, 0), "no number lies between"),
        (optimize.NonlinearConstraint(np.sum, np.nan, 0), "no number lies between"),
    ]:
        with pytest.raises(ValueError, match=message):
            minimize(np.sum, SQUARE, constraint)
