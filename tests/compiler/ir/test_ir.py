"""The graph IR: its types, its text, and its analyses."""

import itertools
import operator
import textwrap

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.ir.analysis import as_derivative, dependents, through_loop
from dualad._compiler.ir.control import CALL, SCAN, Failure, failures_of
from dualad._compiler.ir.interpreter import interpret
from dualad._compiler.ir.printer import graph_text
from graphs import census, graph_of

X = np.array([0.5, 2.0])
TYPES = [bool, np.int8, np.uint8, np.int32, np.uint64, np.int64, np.float32, np.float64]


def only(graph, primitive):
    (node,) = (node for node in graph.nodes if node.primitive is primitive)
    return node


@pytest.mark.parametrize("ufunc", [np.add, np.true_divide, np.maximum, np.logical_and])
def test_types_are_numpys(ufunc):
    for a, b in itertools.product(TYPES, repeat=2):
        x, y = np.ones(2, a), np.ones(2, b)
        assert graph_of(ufunc, x, y).outputs[0].dtype == ufunc(x, y).dtype, (a, b)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("scalar", [True, 2, 2.5])
def test_pythons_scalars_are_weak(dtype, scalar):
    x = np.ones(2, dtype)
    assert graph_of(lambda x: x * scalar, x).outputs[0].dtype == (x * scalar).dtype


def test_a_graph_prints_with_its_regions():
    graph = graph_of(lambda x: ad.fori_loop(0, 3, lambda i, y: y * x + i, x) > 1, X)
    assert graph_text(graph) == textwrap.dedent("""\
        graph(v0: f64):
          v1: i64, v2: f64 = scan[length=3, carries=2](0, v0, v0)
            region(v3: i64, v4: f64, v5: f64):
              v6: f64 = multiply(v4, v5)
              v7: f64 = astype(v3)
              v8: f64 = add(v6, v7)
              v9: i64 = add(v3, 1)
              return v9, v8
          v10: bool = greater(v2, 1.0)
          return v10""")


def test_equal_operations_are_one_node_and_dead_ones_none():
    graph = graph_of(lambda x: (np.cos(x), np.sin(x) + np.sin(x))[1], X)
    assert census(graph) == {"sin": 1, "add": 1}


def test_a_carry_that_nothing_needs_is_pruned():
    def f(x):
        return ad.fori_loop(0, 9, lambda _, s: (s[0] * x, np.cos(s[1]) + s[0]), (x, x))[0]

    loop = only(graph_of(f, X), SCAN).params
    assert (loop.carries, census(loop.body)) == (1, {"multiply": 1})


def test_an_assertion_outlives_the_result_that_it_guards():
    def f(x):
        if operator.truth(x > 1):
            raise ValueError
        return x

    assert failures_of(graph_of(f, X)) == [Failure.CHECK]
    assert failures_of(graph_of(f, X[:1])) == [Failure.GUARD]


def test_dependence_goes_round_a_loop():
    def f(x, y):
        def shift(_, s):
            return s[1], s[2], s[2] * x, s[3] * y

        return ad.fori_loop(0, 5, shift, (1.0, 1.0, 1.0, 1.0))

    graph = graph_of(f, X, X)
    found = dependents(graph, [True, False])
    assert [var in found for var in graph.outputs] == [True, True, True, False]
    node = only(graph, SCAN)
    _, results = through_loop(node.params, [var is graph.inputs[1] for var in node.args])
    assert results == [False, False, False, True]


def test_no_derivative_passes_through_whole_numbers():
    graph = graph_of(lambda x: (x.astype(int) * 1.5, x * 1.5), X)
    assert set(graph.outputs) <= dependents(graph, [True])
    assert set(graph.outputs) & dependents(graph, [True], as_derivative) == {graph.outputs[1]}


def test_a_users_rule_stays_a_node():
    softplus = ad.primitive(lambda x: np.log1p(np.exp(x)), partials=[lambda x: 1 + 0 * x])
    call = only(graph_of(softplus, X), CALL).params
    assert census(call.body) == {"exp": 1, "log1p": 1}


def test_the_interpreter_gives_nodes_their_operands():
    def step(node, operands):
        return [f"{node.primitive.name}({', '.join(operands)})"]

    graph = graph_of(lambda x, y: np.sin(x) * y, X, X)
    assert interpret(graph, ["x", "y"], step) == ["multiply(sin(x), y)"]


def test_content_ignores_names_and_nothing_else():
    def loop(rounds, factor):
        return graph_of(lambda x: ad.fori_loop(0, rounds, lambda _, y: y * factor, x), X).content

    assert loop(3, 2.0) == loop(3, 2.0)
    assert len({loop(3, 2.0), loop(4, 2.0), loop(3, 0.0), loop(3, -0.0)}) == 4
