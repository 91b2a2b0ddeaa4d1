"""A transformed function has its function's name and signature, binds as a method, and pickles."""

import copy
import dataclasses
import functools
import inspect
import math
import pickle
import pydoc
import subprocess
import sys
import typing

import cloudpickle
import numpy as np
import pytest
import scipy.optimize

import dualad as ad

TRANSFORMS = {
    name: getattr(ad, name)
    for name in """grad value_and_grad jacobian value_and_jacobian hessian derivative checkpoint
    sparse_jacobian sparse_hessian adapt jit batch""".split()
} | {"primitive": ad.primitive(partials=[None] * 3)}


def line(t, a, b=1.0):
    """A straight line."""
    return a * t + b


@pytest.mark.parametrize("name", TRANSFORMS)
def test_name_docstring_and_signature(name):
    g = TRANSFORMS[name](line)
    assert (g.__name__, g.__qualname__, g.__module__) == ("line", "line", __name__)
    assert g.__doc__ == "A straight line."
    assert g.__wrapped__ is line
    assert inspect.signature(g) == inspect.signature(line)
    assert repr(g).startswith(f"{name}(line")
    assert "line(t, a, b=1.0)" in pydoc.render_doc(g, renderer=pydoc.plaintext)
    assert inspect.unwrap(ad.jit(g)) is line
    g.__name__ = "renamed"
    assert functools.wraps(g)(lambda: None).__name__ == "renamed"


def test_a_signature_says_how_to_call():
    def f(point: float, scale: float = 2.0) -> float:
        return scale * point**3

    assert inspect.signature(ad.grad(f)) == inspect.signature(f)
    assert typing.get_type_hints(ad.grad(f)) == typing.get_type_hints(f)
    assert str(inspect.signature(ad.hvp(f))) == "(x, v, scale: float = 2.0)"
    assert str(inspect.signature(ad.hvp(lambda p, v: p))) == "(x, v, *args, **kwargs)"
    assert ad.grad(f)(point=1.0) == ad.derivative(f)(point=1.0) == ad.derivative(f)(x=1.0) == 6
    assert ad.grad(f, 1)(2.0, scale=5.0) == 8
    assert ad.hvp(f)(x=1.0, v=2.0, scale=1.0) == 12
    fitted = scipy.optimize.curve_fit(ad.jit(line), np.arange(3.0), [1.0, 3.0, 5.0])[0]
    assert fitted == pytest.approx([2, 1])


def test_callables_without_a_name_or_a_signature():
    class Square:
        def __call__(self, x):
            return x * x

    assert ad.grad(functools.partial(line, a=3.0)).__name__ == "line"
    assert ad.grad(Square()).__name__ == "Square"
    assert str(inspect.signature(ad.jit(max))) == "(*args, **kwargs)"
    assert repr(ad.batch(ad.grad(np.sin))) == "batch(grad(sin))"


def test_options_come_first():
    assert ad.grad(argnums=1)(line)(5.0, 2.0) == 5
    assert ad.jit()(line)(5.0, 2.0) == 11
    assert ad.derivative(order=2)(np.exp)(0.0) == 1
    assert ad.batch(in_axes=(0, None))(line)(np.ones(2), 4.0).tolist() == [5, 5]
    assert ad.grad(ad.primitive(partials=[np.cos])(math.sin))(0.0) == 1
    assert ad.grad(f=line)(5.0, 2.0) == 2
    with pytest.raises(TypeError, match="argnum'"):
        ad.grad(argnum=1)


class Plain:
    def __init__(self, k):
        self.k = k

    def energy(self, x, c=1.0):
        return c * self.k * x**3

    slope, curvature = ad.grad(energy), ad.hessian(energy)
    second, product = ad.derivative(energy, 2), ad.hvp(energy)
    sparse, by_c = ad.sparse_jacobian(energy), ad.grad(energy, argnums=2)
    kept, adapted = ad.checkpoint(energy), ad.adapt(energy)
    slopes, fast_slope = ad.batch(slope), ad.jit(slope)
    counted, uncounted = (
        ad.batch(energy, in_axes=(None, 0, None)),
        ad.batch(energy, in_axes=(0, None)),
    )

    @ad.jit
    def fast(self, x):
        """The energy, quickly."""
        return self.energy(x)

    @ad.jit
    def through_others(self, x):
        return self.slope(x) + self.kept(x)

    @ad.grad(argnums=1)
    def explicit(self, x):
        return self.energy(x)

    @ad.primitive(partials=[lambda self, x: self.k * np.cos(x)])
    def wave(self, x):
        return self.k * math.sin(x)

    @ad.jit
    def oddly_named(model, x):
        return model.k * x

    @staticmethod
    @ad.grad
    def static(x):
        return x * x

    outside, anonymous = ad.grad(line), ad.jit(lambda x: 2 * x)


@dataclasses.dataclass
class Fields(Plain):
    k: float

    @ad.grad
    def penalty(self):
        return self.k**2


@pytest.mark.parametrize("kind", [Plain, Fields])
def test_methods(kind):
    x = np.array([1.0, 2.0])
    for k in (2.0, 5.0):
        m = kind(k)
        assert m.slope(2.0) == kind.slope(m, 2.0) == m.explicit(2.0) == m.fast_slope(2.0) == 12 * k
        assert m.curvature(2.0) == m.second(2.0) == m.product(2.0, 1.0) == 12 * k
        assert m.sparse(x).diagonal().tolist() == m.slopes(x).tolist() == [3 * k, 12 * k]
        assert m.by_c(2.0, 1.0) == m.fast(2.0) == m.kept(2.0) == m.adapted(2.0) == 8 * k
        assert m.counted(x, 2.0).tolist() == m.uncounted(x, 2.0).tolist() == [2 * k, 16 * k]
        assert m.through_others(2.0) == 20 * k
        assert ad.grad(m.wave)(0.0) == m.oddly_named(1.0) == k
        assert ad.batch(m.slope)(x).tolist() == [3 * k, 12 * k]
        assert ad.grad(ad.adapt(m.fast_slope))(2.0) == 12 * k
        assert m.through_others.explain(2.0).engine != "python"
        m.k = 7.0
        assert (m.fast(1.0), m.slopes(x)[0]) == (7, 21)


@pytest.mark.parametrize("transform", [ad.grad, ad.jit])
def test_an_attribute_of_the_users_is_read_afresh(transform):
    inner = transform(np.exp)
    outer = ad.jit(lambda x: inner.scale * inner(x))
    for scale in (2.0, 3.0):
        inner.scale = scale
        assert outer(0.0) == outer(0.0) == scale
    assert outer.explain(0.0).engine != "python"


def test_what_is_no_method_stays_unbound():
    m = Plain(2.0)
    assert (m.static(3.0), m.outside(5.0, 2.0), m.anonymous(4.0)) == (6, 2, 8)
    assert ad.grad(Fields.energy)(Fields(2.0), 2.0) == Fields(8.0)


def test_a_method_without_arguments_differentiates_self():
    assert Fields(3.0).penalty() == Fields(6.0)


def test_a_bound_method():
    m, x = Plain(2.0), np.array([1.0, 2.0])
    assert (m.fast.__name__, m.fast.__doc__, m.fast.__self__) == ("fast", "The energy, quickly.", m)
    assert str(inspect.signature(m.slope)) == "(x, c=1.0)"
    assert m.fast == m.fast != Plain(2.0).fast
    assert "python" not in (m.fast.explain(1.0).engine, m.slopes.explain(x).engine)
    assert [y.tolist() for y in m.slopes.stream([x, x])] == [[6, 24]] * 2
    for again in (pickle.loads(pickle.dumps(m.slope)), copy.deepcopy(m.slope)):
        assert again.__self__ is not m
        assert again(2.0) == 24
    assert pickle.loads(pickle.dumps(Plain.slopes))(m, x).tolist() == [6, 24]


@ad.jit
@ad.grad
def decorated(x):
    return x**3


def test_a_decorated_function_pickles_by_name():
    for f in (decorated, Plain.fast, Plain.explicit):
        assert pickle.loads(pickle.dumps(f)) is f
    assert pickle.loads(pickle.dumps(ad.batch(decorated)))(np.ones(1)) == [3]
    assert pickle.loads(pickle.dumps(ad.grad(line)))(5.0, 2.0) == 2  # It is not `line` itself.


SCRIPT = """
import pickle, sys, cloudpickle, dualad as ad

@ad.jit
@ad.grad
def slope(x):
    return x * power(x, 2)

@ad.checkpoint
def power(x, n):
    return x * power(x, n - 1) if n else 1.0

class Model:
    @ad.grad
    def force(self, x):
        return Model.k * x
    k = 5.0

assert pickle.loads(pickle.dumps(slope)) is slope
assert pickle.loads(pickle.dumps(Model().force))(1.0) == 5
sys.stdout.buffer.write(cloudpickle.dumps((Model.force, slope, Model())))
"""


def test_a_script_can_send_its_decorated_functions_to_workers():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True)
    assert not done.stderr, done.stderr.decode()
    force, slope, model = cloudpickle.loads(done.stdout)
    assert (slope(2.0), model.force(1.0), force(model, 1.0)) == (12, 5, 5)
