"""`graph`: its numbers against published ones and SymPy's, and each form that it takes."""

import collections
import functools
import math
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import mpmath
import numpy as np
import pytest
import scipy.special
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from array_cases import EXPRESSIONS, X, function
from dualad._drawing.graph import graph
from dualad._rules.elementwise import ELEMENTWISE
from dualad.scipy import integrate, optimize
from oracles import differences

Row = collections.namedtuple("Row", "operation value tangent adjoint")
x, y, x_0, x_1, x_2 = sp.symbols("x y x_0 x_1 x_2")


def baydin(x1, x2):
    return np.log(x1) + x1 * x2 - np.sin(x2)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rows_of(g):
    """Each node's texts by its name, read from the tables that a notebook shows."""
    page = ElementTree.fromstring(f"<div>{g.table()._repr_html_()}</div>")
    forward, reverse = ([[td.text for td in tr] for tr in body] for body in page.iter("tbody"))
    pairs = zip(forward, reversed(reverse), strict=True)
    return {a[0]: Row(a[1], a[2], a[4], b[2]) for a, b in pairs}


def column(g, field, *names):
    rows = rows_of(g)
    return [float(getattr(rows[name], field)) for name in names or rows]


def operations_of(g):
    return [row.operation for name, row in rows_of(g).items() if name.startswith("v")]


def edges_of(g):
    """(source, target, partial) by name, read from the DOT text."""
    dot = g.to_dot()
    names = dict(re.findall(r'^  (n\d+) \[label="(.*?)(?: = |\\l)', dot, re.MULTILINE))
    edges = re.findall(r'(n\d+) -> (n\d+)(?: \[label="(.*)"\])?;', dot)
    return [(names[a], names[b], partial) for a, b, partial in edges]


def svg_of(g):
    pytest.importorskip("pygraphviz")
    return ElementTree.fromstring(g._repr_svg_())


def texts_of(svg):
    return [" ".join(text.text.split()) for text in svg.findall(".//{*}text")]


def five_digits(expected):
    return pytest.approx(expected, rel=1e-4, abs=1e-8)


def test_the_published_example():
    """The traces of Baydin, Pearlmutter, Radul and Siskind, whose v3 and v4 are our v4 and v3."""
    g = graph(baydin, 2, 5)
    order = "x1 x2 v1 v2 v4 v3 v5 y".split()
    published = {
        "value": [2, 5, 0.693, 10, -0.959, 10.693, 11.652, 11.652],
        "tangent": [1, 0, 0.5, 5, 0, 5.5, 5.5, 5.5],
        "adjoint": [5.5, 1.716, 1, 1, -1, 1, 1, 1],
    }
    for field, numbers in published.items():
        assert column(g, field, *order) == pytest.approx(numbers, abs=5e-4)
    assert operations_of(g) == ["log(x1)", "x1 * x2", "v1 + v2", "sin(x2)", "v3 - v4"]
    assert {("x1", "v1", "0.5"), ("x2", "v4", "0.28366"), ("v4", "v5", "-1")} < set(edges_of(g))
    x1, x2 = sp.symbols("x1 x2")
    assert g.to_sympy() == sp.log(x1) + x1 * x2 - sp.sin(x2)


def test_the_table_is_text_and_the_manual_shows_it():
    table = graph(lambda x1, x2: baydin(x1, x2), 2, 5).table()
    assert "sin" in table
    assert repr(table) == str(table) == table
    assert table.isascii()
    assert table in (Path(__file__).parents[2] / "docs" / "graph.md").read_text()


STEPS = {
    "add": lambda m, a, b: a + b,
    "multiply": lambda m, a, b: a * b,
    "quotient": lambda m, a, b: a / (2 + m.cos(b)),
    "sine": lambda m, a, b: m.sin(a) - b,
}
_pick = st.integers(0, 9)


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.sampled_from(list(STEPS)), _pick, _pick), min_size=1, max_size=5),
    st.tuples(*[st.integers(-15, 15).map(lambda k: k / 10)] * 4),
)
def test_any_program(program, numbers):
    def run(m, x, y):
        known = [x, y]
        for name, i, j in program:
            known.append(STEPS[name](m, known[-1 - i % len(known)], known[j % len(known)]))
        return known[-1]

    point, direction = numbers[:2], numbers[2:]
    g = graph(functools.partial(run, np), *point, tangents=direction)
    exact, at = run(sp, x, y), dict(zip((x, y), point, strict=True))
    gradient = [float(exact.diff(v).subs(at)) for v in (x, y)]
    assert column(g, "adjoint", "x", "y") == five_digits(gradient)
    assert column(g, "tangent", "out") == five_digits([np.dot(gradient, direction)])
    assert g.to_sympy() == exact
    rows, terms = rows_of(g), collections.defaultdict(list)
    for source, target, partial in edges_of(g):  # the chain rule holds at every node
        terms[target, "tangent"].append(float(partial) * float(rows[source].tangent))
        terms[source, "adjoint"].append(float(partial) * float(rows[target].adjoint))
    for (name, field), parts in terms.items():
        slack = 2e-4 * np.sum(np.abs(parts))
        assert float(getattr(rows[name], field)) == pytest.approx(sum(parts), abs=slack)


@pytest.mark.parametrize("expression", EXPRESSIONS[::9])
def test_array_operations(expression):
    f = function(expression)
    value = np.array(f(X), float)
    weights = np.cos(np.arange(value.size)).reshape(value.shape)
    g = graph(f, X, cotangent=weights)
    expected = np.tensordot(weights, differences(f, X), value.ndim).ravel()
    shown = [row.adjoint for row in rows_of(g).values() if row.operation.startswith("input")]
    numbers = [float(text) for text in re.findall(r"-?\d[\d.e+-]*", " ".join(shown))]
    assert len(numbers) in (3, 12)
    assert numbers == five_digits(expected[: len(numbers)])
    if re.search("linalg|fft|logical|piecewise", expression):  # no expression, or a slow one
        return
    at = {sp.Symbol(f"x_{i}_{j}"): sp.Float(X[i, j]) for i, j in np.ndindex(X.shape)}
    assert np.array(g.to_sympy().xreplace(at), float).ravel() == pytest.approx(value.ravel())


def test_small_arrays_read_like_scalars():
    g = graph(lambda x: np.sum(x.reshape(1, 2).T[::-1] * [[3], [4]]), np.array([1.0, 2.0]))
    assert operations_of(g) == ["x[1] * 3", "x[0] * 4", "sum(v1, v2)"]
    g = graph(lambda x: (np.array([[1, 2], [3, 4]]) @ x)[1], [5, 6])
    assert edges_of(g) == [("x[0]", "v1", "3"), ("x[1]", "v1", "4"), ("v1", "y", "1")]


def test_a_square_has_two_edges_and_a_shared_part_one_node():
    g = graph(lambda x: (u := x * x) + np.sin(u), 3)
    assert operations_of(g) == ["x * x", "sin(v1)", "v1 + v2"]
    assert edges_of(g).count(("x", "v1", "3")) == 2


def test_a_zero_partial_keeps_its_edge():
    assert ("a", "v1", "0") in edges_of(graph(lambda a, b: a * b, 1, 0))


@pytest.mark.parametrize(("point", "expected"), [(2, x**2), (-2, -x)])
def test_a_branch_gives_the_path_taken(point, expected):
    g = graph(lambda x: x**2 if x > 0 else -x, point)
    assert operations_of(g) == [str(expected)]
    assert g.to_sympy() == expected


def test_constants_and_unused_inputs():
    g = graph(lambda a, b: (7, a, np.exp(b))[:2], 1, 2)
    assert column(g, "value") == [1, 2, 7, 1]
    assert column(g, "adjoint", "a", "b") == [0, 0]
    assert edges_of(g) == [("a", "y[1]", "1")]
    assert g.to_sympy() == (7, sp.Symbol("a"))
    assert "y = 3" in texts_of(svg_of(graph(lambda x: 3.0, 1)))


def test_directions_are_chosen_and_stated():
    def f(x):
        return [x[0] * x[1], x[1] ** 2]

    g = graph(f, [2, 3])
    assert column(g, "tangent", "y[0]", "y[1]") == [3, 0]
    assert column(g, "adjoint", "x[0]", "x[1]") == [3, 2]
    assert {"tangent = dv/dx[0]", "adjoint = dy[0]/dv"} < set(texts_of(svg_of(g)))
    g = graph(f, [2, 3], tangents=([0, 2],), cotangent=[1, 10])
    assert column(g, "tangent", "y[0]", "y[1]") == [4, 12]
    assert column(g, "adjoint", "x[0]", "x[1]") == [3, 62]
    assert "x: [0, 2]" in g.table()
    assert "y: [1, 10]" in g.table()


class Model:
    def __call__(self, weight, bias):
        return weight * bias


Pair = collections.namedtuple("Pair", "left right")


@pytest.mark.parametrize(
    ("f", "args", "names"),
    [
        (Model(), (1, 2), ["weight", "bias"]),
        (functools.partial(Model(), 1), (2,), ["bias"]),
        (ad.adapt(lambda angle: math.sin(angle)), (1,), ["angle"]),
        (ad.jit(ad.grad(Model())), (1, 2), ["weight", "bias"]),
        (np.sin, (1,), ["x"]),
        (max, (1, 2), ["x1", "x2"]),
        (lambda a, *rest: a, (1, 2, 3), ["a", "rest[0]", "rest[1]"]),
        (lambda p: p["w"][0], ({"w": [1], "k": Pair(2, None)},), ["p['w'][0]", "p['k'].left"]),
        (lambda A: A[0, 0], ([[1, 2]],), ["A[0, 0]", "A[0, 1]"]),
        (lambda t, kind, g: g(t), (1, "text", np.sin), ["t"]),
        (lambda y, v1: y * v1, (1, 2), ["y", "v1"]),
    ],
)
def test_inputs_have_the_users_names(f, args, names):
    assert [name for name, row in rows_of(graph(f, *args)).items() if row[0] == "input"] == names


def test_other_arguments_pass_as_they_are():
    g = graph(lambda n, x: sum(x**k for k in range(n)), 3, 2.0, argnums=1)
    assert g.to_sympy() == 1 + x + x**2


def test_the_users_arrays_are_neither_changed_nor_followed():
    def f(x):
        x *= weights
        return x.sum()

    point, weights = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    g = graph(f, point)
    assert point.tolist() == [1, 2]
    point[:] = weights[:] = 0
    assert column(g, "adjoint", "x[0]", "x[1]") == [3, 4]
    with pytest.raises(ad.DualadError, match="another result"):
        g.to_sympy()


def test_intervals_and_mpfs():
    assert rows_of(graph(lambda x: x * x, ad.Interval(1, 2)))["x"][1:] == (
        "[1, 2]",
        "[1, 1]",
        "[2, 4]",
    )
    assert rows_of(graph(lambda x: x / 3 + ad.Interval(0), 1))["v1"].value == "[0.33333, 0.33334]"
    g = graph(np.exp, mpmath.mpf(1000))  # beyond the doubles
    assert rows_of(g)["x"].adjoint == mpmath.nstr(mpmath.exp(1000), 5)
    assert g.to_sympy() == sp.exp(x)


def test_an_infinite_slope_is_shown_without_a_warning():
    assert edges_of(graph(np.sqrt, 0))[0] == ("x", "v1", "inf")


def test_a_gradient_is_looked_into(mode):
    g = graph(ad.grad(lambda x: np.tanh(x[0]) * x[1] ** 3, mode=mode), [0.5, 2])
    exact, at = sp.tanh(x_0) * x_1**3, {x_0: 0.5, x_1: 2}
    second = [float(exact.diff(x_0, v).subs(at)) for v in at]
    assert column(g, "adjoint", "x[0]", "x[1]") == five_digits(second)
    for got, v in zip(g.to_sympy(), at, strict=True):
        assert sp.simplify(got - exact.diff(v)) == 0


def test_black_boxes_checkpoints_and_solvers():
    def area(k):
        return integrate.quad(lambda t: k * k * t, 0, 1)[0]

    with pytest.raises(ad.DualadError, match=r"(?s)quad.*dualad\.primitive"):
        graph(area, 3)
    g = graph(ad.primitive(area, jvp=lambda x, v: ad.jvp(area, x, v)), 3)
    assert edges_of(g)[0] == ("k", "v1", "3")
    assert operations_of(graph(ad.checkpoint(baydin), 2, 5)) == operations_of(graph(baydin, 2, 5))
    g = graph(lambda a: optimize.brentq(lambda z: z * z - a, 0, 3), 4)
    assert column(g, "adjoint", "a") == five_digits([0.25])


def test_the_picture():
    svg = svg_of(graph(baydin, 2, 5))
    assert {"x1", "v4 = sin(x2)", "value 11.652", "adjoint 1.7163", "0.28366"} < set(texts_of(svg))
    parts = collections.Counter(group.get("class") for group in svg.findall(".//{*}g"))
    assert (parts["node"], parts["edge"]) == (8, 9)
    assert svg.find(".//{*}polygon").get("fill") == "white"  # It reads on a dark page too.


@pytest.mark.parametrize(
    "key", ["</text><script>", 'a"b\\', "&lt; &no; &#0; \\N {|}", "\0\n]]>", "λ重"]
)
def test_names_stay_text(key):
    def f(p):
        return 2 * p[key]

    f.__name__, name = key, f"p[{key!r}]"
    g = graph(f, {key: 1})
    assert name in rows_of(g)
    assert name in texts_of(svg_of(g))
    assert "<script" not in g._repr_svg_() + g.table()._repr_html_()
    assert str(g.to_sympy() / 2).isidentifier()


def test_a_notebook_gets_the_picture_and_nothing_on_stderr():
    pytest.importorskip("pygraphviz")
    script = "import dualad; print(dualad.graph(abs, 1)._repr_svg_()[:4])"
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert (done.stdout, done.stderr) == ("<svg\n", "")
    formatter = pytest.importorskip("IPython.core.formatters").DisplayFormatter()
    assert set(formatter.format(graph(abs, 1))[0]) == {"text/plain", "image/svg+xml"}


def test_without_the_extra(monkeypatch):
    for name in ("pygraphviz", "sympy"):
        monkeypatch.setitem(sys.modules, name, None)
    g = graph(baydin, 2, 5)
    assert g._repr_svg_() is None
    for text in (repr(g), "".join(ElementTree.fromstring(f"<p>{g._repr_html_()}</p>").itertext())):
        assert 'pip install ".[graph]"' in text
        assert "sin(x2)" in text
    assert len(edges_of(g)) == 9
    with pytest.raises(ad.DualadError, match=r"SymPy.*\[graph\]"):
        g.to_sympy()


def assert_summarised(g):
    for text in (repr(g), g.table()._repr_html_(), g.to_dot(), ElementTree.tostring(svg_of(g))):
        assert len(text) < 100_000
    with pytest.raises(ad.DualadError, match="too large"):
        g.to_sympy()


def test_a_long_loop():
    def f(x):
        for _ in range(2000):
            x = x + np.sin(x) / 1000
        return x

    g = graph(f, 1.0)
    assert_summarised(g)
    assert "5,976 more operations" in texts_of(svg_of(g))
    slope = float(differences(f, 1.0))
    assert column(g, "adjoint", "x") == column(g, "tangent", "y") == five_digits([slope])


def test_a_large_array():
    g = graph(rosenbrock, np.full(10**5, 2.0))
    assert_summarised(g)
    assert rows_of(g)["x"].operation == "input, shape (100000,)"
    assert rows_of(g)["x"].adjoint == "[1602, 1202, 1202, ...]"
    assert {"x[:-1], shape (99999,)", "x[1:], shape (99999,)"} < set(operations_of(g))
    g = graph(lambda x: np.ones((20, 30)) @ x, np.ones(30))
    assert operations_of(g) == ["<array (20, 30)> @ x, shape (20,)"]


def test_many_inputs_and_outputs():
    g = graph(lambda *xs: tuple(2 * v for v in xs), *range(300))
    assert {"288 more inputs", "288 more outputs"} < set(texts_of(svg_of(g)))


@pytest.mark.parametrize("step", [np.sin, lambda v: v * (1 - v), lambda v: v * 1.001 * 1.001])
def test_expression_swell_is_refused(step):
    with pytest.raises(ad.DualadError, match="too large"):
        graph(lambda x: functools.reduce(lambda v, _: step(v), range(600), x), 0.5).to_sympy()


def test_conditions_and_powers_that_would_stall_sympy(monkeypatch):
    assert graph(lambda x: (x / 3) ** 10**12, 1).to_sympy().args == (x / 3, 10**12)
    with pytest.raises(ad.DualadError, match=r"too large.*20 others"):  # SymPy lists 2**20 cases.
        graph(lambda x: np.where(np.any(x > 0), x[0], 0), np.ones(20)).to_sympy()
    few = graph(lambda x: np.where(np.any(x > 0), x[0], 0), np.ones(2))
    assert few.to_sympy().subs({x_0: -3, x_1: 1}) == -3
    monkeypatch.setattr("dualad._drawing.limits._MOST_SECONDS", -1)
    with pytest.raises(ad.DualadError, match=r"too large.*seconds"):
        few.to_sympy()


#: Those that read a double's bits, and the size of a pivot, which is taken at the point
WITHOUT_MEANING = {"spacing", "nextafter", "exponent", "magnitude"}


@pytest.mark.parametrize("name", sorted(set(ELEMENTWISE) - WITHOUT_MEANING))
def test_the_expression_of_each_primitive(name):
    rule = ELEMENTWISE[name]
    fixed = dict.fromkeys(rule.verbatim, True if name == "where" else 3)

    def f(x):
        return 1.0 * rule(*(fixed.get(i, x[i]) for i in range(len(rule.partials))))

    points = np.array([[0.6, 0.3, 0.9], [2.5, -0.7, 0.2], [-1.5, 2, 3], [-0.4, -1.1, 0]])
    with np.errstate(all="ignore"):
        points = [point for point in points if np.isfinite(f(point))]
    expression = graph(f, points[0]).to_sympy()
    for point in points:  # away from the point of the graph too
        got = expression.subs(dict(zip((x_0, x_1, x_2), point, strict=True)))
        assert float(got) == pytest.approx(f(point))


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: x[0] / 3 + 0.1 * x[1] + 2.0, x_0 / 3 + x_1 / 10 + 2),
        (lambda x: 2 * np.pi * x[0] + np.e ** x[1], 2 * sp.pi * x_0 + sp.exp(x_1)),
        (lambda x: 0.123456789 * x[0] ** 1.5, 0.123456789 * x_0 ** sp.Rational(3, 2)),
        (lambda x: np.prod(x) + x @ x, x_0 * x_1 * x_2 + x_0**2 + x_1**2 + x_2**2),
        (np.linalg.norm, sp.sqrt(x_0**2 + x_1**2 + x_2**2)),
        (lambda x: x.max() - np.minimum(x[0], 1), sp.Max(x_0, x_1, x_2) - sp.Min(x_0, 1)),
        (lambda x: np.clip(x[0], 0, None), sp.Max(x_0, 0)),
        (lambda x: x[x > 1.5], sp.Matrix([x_1, x_2])),
        (lambda x: np.cumsum(x)[None, 1:], sp.Matrix([[x_0 + x_1, x_0 + x_1 + x_2]])),
        (lambda x: x[None, None, :1], sp.Array([[[x_0]]])),
        (lambda x: np.linalg.det(x[[[0, 1], [1, 2]]]), x_0 * x_2 - x_1**2),
        (lambda x: scipy.special.gamma(x[0]) * 1j, sp.I * sp.gamma(x_0)),
        (
            lambda x: np.where((x[0] > 0) & (x[1] < 1), x[0], 2),
            sp.Piecewise((x_0, (x_0 > 0) & (x_1 < 1)), (2, True)),
        ),
    ],
)
def test_expressions(f, expected):
    assert graph(f, [1, 2, 3]).to_sympy() == expected


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (np.spacing, "spacing"),
        (lambda x: np.linalg.eigvalsh(x * np.eye(2)), "eigh"),
        (ad.primitive(math.atan, partials=[lambda x: 1 / (1 + x * x)]), "atan"),
        (lambda a: optimize.brentq(lambda z: z - a, 0, 3), "brentq"),
        (lambda x: x * ad.Interval(1, 2), "Interval"),
    ],
)
def test_what_has_no_expression_is_named(f, name):
    g = graph(f, 1.0)
    with pytest.raises(ad.DualadError, match=f"to_sympy has no expression for .*{name}"):
        g.to_sympy()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: graph(3, 1), TypeError, "takes a function"),
        (lambda: graph(np.sin), ValueError, "at least one number"),
        (lambda: graph(np.sin, 1, argnums=1), TypeError, "argnums"),
        (lambda: graph(np.sin, 1, tangents=1), TypeError, "tuple"),
        (lambda: graph(np.sin, [1, 2], tangents=([1],)), ValueError, "shape"),
        (lambda: graph(np.sin, [1, 2], cotangent=1), ValueError, "shape"),
        (lambda: graph(math.sin, 1), ad.LostDerivativeError, "adapt"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_trace_has_no_numbers_to_draw():
    def lines(x):
        return x * ("sin(x)" in ad.graph(np.sin, x).table())

    with pytest.warns(ad.DualadWarning, match="graph cannot be traced"):
        assert ad.batch(lines)([1.0, 2.0]).tolist() == [1, 2]
