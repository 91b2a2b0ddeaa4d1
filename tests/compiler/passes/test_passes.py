"""Each pass, on the graph that it is given: what it takes out, what it puts in, and the values."""

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.ir.control import Failure
from dualad._compiler.passes import prepare
from dualad._compiler.passes.assertions import discharge
from dualad._compiler.passes.branches import guard_loops
from dualad._compiler.passes.expansion import expand_maps, inline_calls, select_short
from dualad._compiler.passes.hoisting import hoist_uniform
from dualad._compiler.passes.masks import mask_loops
from graphs import census, evaluated, graph_of

X = np.array([0.5, 2.0, -3.0])
PASSES = [inline_calls, expand_maps, discharge, mask_loops, select_short, guard_loops]


@pytest.mark.parametrize("rewrite", PASSES)
def test_a_pass_leaves_alone_what_does_not_concern_it(rewrite):
    graph = graph_of(np.sin, X)
    assert rewrite(graph) is graph


def test_calls_are_inlined_inside_loops_too():
    double = ad.primitive(lambda x: 2 * x, partials=[lambda x: 0 * x])
    graph = graph_of(lambda x: ad.fori_loop(0, 3, lambda _, y: double(y), x), X)
    assert (census(graph)["call"], census(inline_calls(graph))["call"]) == (1, 0)
    assert list(evaluated(inline_calls(graph), X)[0]) == list(8 * X)
    assert census(prepare(graph, keep_rules=True))["call"] == 1


def test_a_map_becomes_array_operations_unless_it_is_sequential():
    rows = np.arange(6.0).reshape(2, 3)
    plain = expand_maps(graph_of(ad.batch(np.sin), rows))
    assert not any(node.regions for node in plain.nodes)
    np.testing.assert_array_equal(evaluated(plain, rows)[0], np.sin(rows))
    squares = ad.batch(lambda x: ad.fori_loop(0, 2, lambda _, y: y * y, x))
    looped = expand_maps(graph_of(squares, rows))
    assert (census(looped)["scan"], census(looped)["map"]) == (2, 0)
    np.testing.assert_array_equal(evaluated(looped, rows)[0], rows**4)


def test_assertions_become_a_status():
    def body(_, y):
        if y < 0:
            raise ValueError
        return y - 1

    def f(x):
        return ad.while_loop(lambda y: y > 1, np.square, ad.fori_loop(0, 2, body, x), max_rounds=9)

    points = np.array([2.5, 0.5, 4.0])
    graph = mask_loops(discharge(graph_of(f, points)))
    assert not census(graph)["assert"]
    values, status = evaluated(graph, points)
    assert (values[0], list(status)) == (0.5, [0, Failure.CHECK, Failure.LIMIT])


def test_a_masked_loop_leaves_the_rows_that_have_ended():
    graph = discharge(graph_of(lambda x: ad.while_loop(lambda y: y < 5, lambda y: y + 2, x), X))
    assert census(mask_loops(graph))["where"] > census(graph)["where"]
    assert list(evaluated(mask_loops(graph), X)[0]) == [6.5, 6, 5]


@pytest.mark.parametrize(("length", "is_selected"), [(4, True), (40, False)])
def test_short_arrays_are_indexed_by_selection(length, is_selected):
    def f(x, k):
        x = x.copy()
        x[k] = x[k - 1] * 2
        return x

    rows, places = np.arange(2.0 * length).reshape(2, -1), np.array([0, 3])
    graph = select_short(discharge(graph_of(f, rows, places)))
    counts = census(graph)
    assert (counts["gather"], counts["update"]) == ((0, 0) if is_selected else (1, 1))
    np.testing.assert_array_equal(evaluated(graph, rows, places)[0], list(map(f, rows, places)))


@pytest.mark.parametrize(("rounds", "branches"), [(3, 0), (500, 1)])
def test_a_costly_side_gets_a_real_branch(rounds, branches):
    def f(x):
        return np.where(x > 1, ad.fori_loop(0, rounds, lambda _, y: np.sin(y), x), -x)

    graph = guard_loops(graph_of(f, X))
    assert census(graph)["cond"] == branches
    np.testing.assert_allclose(evaluated(graph, X)[0], list(map(f, X)))


def test_work_on_shared_data_is_hoisted():
    def f(x, table):
        return x * np.exp(table).sum() + np.sin(table[0] * x)

    prelude, rows = hoist_uniform(graph_of(f, X, X, in_axes=(0, None)), [True, False])
    assert (census(prelude)["exp"], census(prelude)["sin"]) == (1, 0)
    assert (census(rows)["exp"], census(rows)["sin"]) == (0, 1)
    assert [var.size for var in prelude.outputs] == [1]


def test_a_large_result_of_small_shared_data_is_not_hoisted():
    table = np.arange(100.0)
    graph = graph_of(lambda x, t: (x * (t[:, None] - t)).sum(), X, table, in_axes=(0, None))
    assert not hoist_uniform(graph, [True, False]).prelude.nodes
