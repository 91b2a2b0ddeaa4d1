"""What a newcomer's mistakes give: the user's own frames, and a message about the case at hand."""

import ast
import dataclasses
import math
import re
import traceback
from math import cos
from pathlib import Path

import numpy as np
import pytest
import scipy.integrate

import dualad as ad
import dualad.scipy.integrate

POINT, POINTS = np.array([1.0, 2.0]), np.ones((5, 2))
PACKAGE = Path(ad.__file__).parent


@pytest.fixture(autouse=True)
def _as_a_user_has_it(monkeypatch):
    monkeypatch.delenv("DUALAD_TRACEBACK")


def product(x):
    return x[0] * x[1]


def scaled(x, k):
    return k * np.sum(x)


def off_by_one(x):
    total = 0.0
    for i in range(2):
        if x[i] > 0:
            total = total + x[i + 1]
    return total


def filled(x):
    y = np.zeros(2)
    y[0] = x
    return y.sum()


def failure(call):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        call()
    return caught.value, "".join(traceback.format_exception_only(caught.value))


def frames(error):
    return traceback.extract_tb(error.__traceback__)


MISTAKES = {
    r"cannot be indexed.*shape \(2,\), so one row has shape \(\).*x\[None\]": (
        lambda: ad.batch(ad.grad(product))(POINT)
    ),
    r"too many indices.*shape \(5, 2\), so one row has shape \(2,\)\.$": (
        lambda: ad.batch(lambda x: x[:, 0])(POINTS)
    ),
    r"shape \(1, 4\), so one row has shape \(1,\)": (
        lambda: ad.batch(product, in_axes=1)(np.ones((1, 4)))
    ),
    r"2 rows of shape \(\)": lambda: ad.batch(product)([1.0, 2.0]),
    r"cannot be indexed.*one row": lambda: ad.batch(product)(ad.Interval(POINT, POINT + 1)),
    r"argument 1 has a scalar.*in_axes=\(0, None\)": lambda: ad.batch(scaled)(POINTS, 2.0),
    r"5 in argument 0, 2 in argument 1.*\(0, None\)": lambda: ad.batch(scaled)(POINTS, POINT),
    r"share a part of it": lambda: ad.batch(len)({"a": POINTS, "b": 1.0}),
    r"it has 1, and the call has 2": lambda: ad.batch(scaled, in_axes=(0,))(POINTS, 2.0),
    r"keyword argument, as `x`": lambda: ad.batch(product)(x=POINTS),
    r"only scalars": lambda: ad.batch(np.sin)(1.0),
    r"batch\(f, \*, in_axes=0.*returns a function": lambda: ad.batch(product, POINTS),
    r"jit\(f\).*static_argnums": lambda: ad.jit(product, static_argnums=0),
    r"not its result": lambda: ad.grad(product(POINT)),
    r"second call: grad\(f\)\(x\)": lambda: ad.grad(product, POINT),
    r"argument 0. Choose another with argnums": lambda: ad.grad(scaled)("text", 1.0),
    r"`return` missing": lambda: ad.grad(lambda x: None)(1.0),
    r"shape \(2,\). Sum it": lambda: ad.grad(np.sin)(POINT),
    r"no len": lambda: ad.grad(lambda x: len(x))(1.0),
    r"cannot be iterated": lambda: ad.grad(lambda x: sum(x), mode="reverse")(1.0),
    r"a scalar cannot be indexed": lambda: ad.derivative(product, 5)(1.0),
    r"pass a count as another argument": lambda: ad.grad(lambda n: sum(range(n)))(3),
    r"unhashable, since": lambda: ad.grad(lambda x: {x: 1}[x])(1.0),
    r"'traced array' and 'str'": lambda: ad.grad(lambda x: x + "a")(POINT),
    r"'transformed function' object is not": lambda: ad.grad(product)[0],
    r"hvp\(f\)\(\) missing.*'v'": lambda: ad.hvp(product)(POINT),
    r"by math.asin.*np.arcsin in its place": lambda: ad.grad(lambda x: math.asin(x / 2))(1.0),
    r"by cos.*np.cos in its place": lambda: ad.grad(lambda x: 1 + cos(x))(1.0),
    r"scipy.special.gammaln": lambda: ad.grad(lambda x: math.lgamma(x))(1.0),
    r"by float.*leave that call out": lambda: ad.grad(lambda x: float(np.sin(x)))(1.0),
    r"by a write into a plain array.*zeros_like": lambda: ad.grad(filled)(1.0),
    r"by np.array.*np.stack": lambda: ad.grad(lambda x: np.array([x, 1], dtype=float).sum())(1.0),
    r"NumPy needed plain numbers.*np.stack": (
        lambda: ad.grad(lambda x: np.linalg.det(np.array([[x, 1], [1, x]])))(1.0)
    ),
    r"by scipy.integrate.quad.*dualad.scipy": (
        lambda: ad.grad(lambda x: scipy.integrate.quad(lambda t: t * x, 0, 1)[0])(1.0)
    ),
    r"no rule for numpy.sort_complex": lambda: np.sort_complex(ad.Dual(POINT, 1.0)),
    r"interval was converted.*np.exp in its place": lambda: math.exp(ad.Interval(0, 1)),
    r"lo > hi": lambda: ad.Interval(2, 1),
    r"true for some members": lambda: bool(ad.Interval(-1, 1) > 0),
    r"broadcast": lambda: ad.Interval(POINT, POINT) + np.ones(3),
    r"needs a scalar": lambda: ad.Adjoint(POINT).backward(),
    r"graph\(f, x\)": lambda: ad.graph(product),
}


@pytest.mark.parametrize("expected", MISTAKES)
def test_a_first_mistake(expected):
    error, text = failure(MISTAKES[expected])
    assert re.search(expected, text.strip(), re.DOTALL)
    assert not re.search(r"'(Tracer|Array|Series|Jacobian|_\w+)'|frames are hidden", text)
    assert not [frame for frame in frames(error) if Path(frame.filename).is_relative_to(PACKAGE)]
    assert len(frames(error)) <= 6
    assert error.__cause__ is None


CALLS = {
    "grad": lambda f: ad.grad(f)(POINT),
    "hessian": lambda f: ad.hessian(f)(POINT),
    "jvp": lambda f: ad.jvp(f, (POINT,), (POINT,)),
    "vjp": lambda f: ad.vjp(f, POINT),
    "hvp": lambda f: ad.hvp(f)(POINT, POINT),
    "taylor": lambda f: ad.taylor(f, POINT, 3),
    "sparse": lambda f: ad.sparse_jacobian(f)(POINT),
    "nested": lambda f: ad.grad(ad.jit(ad.checkpoint(ad.adapt(f))))(POINT),
    "jit": lambda f: ad.jit(ad.grad(f))(POINT),
    "batch": lambda f: ad.batch(ad.grad(f))(POINTS),
    "boxes": lambda f: ad.batch(f)(ad.Interval(POINTS, POINTS + 1)),
    "check_grad": lambda f: ad.check_grad(f, POINT),
    "graph": lambda f: ad.graph(f, POINT),
    "scan": lambda f: ad.scan(lambda c, x: (c, f(x)), 0.0, POINTS),
    "minimize": lambda f: ad.verified.minimize(f, [(1, 2), (1, 2)]),
    "root": lambda f: ad.verified.root(f, POINT),
    "solve_ivp": lambda f: dualad.scipy.integrate.solve_ivp(lambda t, y: f(y), (0, 1), POINT),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_traceback_has_the_users_frames_alone(name):
    error, _ = failure(lambda: CALLS[name](off_by_one))
    assert isinstance(error, IndexError)
    assert {frame.filename for frame in frames(error)} == {__file__}
    assert [frame.name for frame in frames(error)].count("off_by_one") == 1
    assert frames(error)[-1].line == "total = total + x[i + 1]"


def test_the_switch_shows_all_frames(monkeypatch):
    monkeypatch.setenv("DUALAD_TRACEBACK", "full")
    error, _ = failure(lambda: ad.grad(off_by_one)(POINT))
    assert sum(Path(frame.filename).is_relative_to(PACKAGE) for frame in frames(error)) > 5


def test_an_error_from_inside_names_the_switch(monkeypatch):
    monkeypatch.setattr("dualad._autodiff.transforms.jacobians.size_of", {}.pop)
    assert "DUALAD_TRACEBACK=full" in failure(lambda: ad.grad(product)(POINT))[1]


def test_the_users_own_errors_keep_their_causes():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    def f(x):
        try:
            return x[5]
        except IndexError as cause:
            raise Frozen(7) from cause

    error, _ = failure(lambda: ad.batch(ad.grad(f), device="numpy")(POINTS))
    assert error == Frozen(7)
    assert [frame.name for frame in frames(error.__cause__)] == ["f"]


@pytest.mark.parametrize(
    ("name", "ours"),
    [("vmap", "batch"), ("jacfwd", 'mode="forward"'), ("jacrev", "jacobian"), ("remat", "checkp")],
)
def test_a_name_from_another_library(name, ours):
    assert not hasattr(ad, name)
    with pytest.raises(AttributeError, match=ours):
        getattr(ad, name)
    with pytest.raises(ImportError, match=ours):
        exec(f"from dualad import {name}")


def test_advice_names_only_what_exists():
    for advice in ad._other_names.INSTEAD.values():
        assert all(hasattr(ad, name) for name in re.findall(r"dualad\.(\w+)", advice))


def test_no_message_points_into_the_checkout():
    for path in PACKAGE.rglob("*.py"):
        if re.search("docs/|scripts/", source := path.read_text("utf-8")):
            nodes = list(ast.walk(ast.parse(source)))
            docstrings = [node.value for node in nodes if isinstance(node, ast.Expr)]
            texts = [x.value for x in nodes if isinstance(x, ast.Constant) and x not in docstrings]
            assert not re.findall(r"(?:docs|scripts)/\w+", str(texts)), path
