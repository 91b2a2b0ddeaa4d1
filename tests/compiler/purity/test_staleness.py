"""A batched function follows every change to what it reads, and is not traced without need."""

import dataclasses
import functools
import sys
import types

import numpy as np
import pytest

import dualad as ad

X = np.array([1.0, 2.0])

SETUP = """
import dataclasses, functools, operator, types
import numpy as np
import dualad as ad
k = 2.0
table = np.full(1000, 2.0)
nested = {"a": [1, {"k": 2.0}]}
space = types.SimpleNamespace(k=2.0)
module = types.ModuleType("settings")
module.k = 2.0
def helper(x, k=2.0): return k * x
def outer(x): return helper(x)
class Model:
    k = 2.0
    @property
    def slope(self): return self.k
    def __call__(self, x): return self.slope * x
model = Model()
@dataclasses.dataclass(slots=True)
class Slots:
    k: float
slots = Slots(2.0)
def closure():
    k = 2.0
    def change(value):
        nonlocal k
        k = value
    return (lambda x: k * x), change
closed, change = closure()
class Stiff(Model):
    k = 3.0
class Derived(Model): pass
class Meta(type):
    k = 2.0
class Governed(metaclass=Meta): pass
class Forgetful:
    __slots__ = ("k",)
    def __reduce__(self): return Forgetful, ()
forgetful = Forgetful()
forgetful.k = 2.0
def tagged(x): return tagged.k * x
tagged.k = 2.0
served = types.ModuleType("served")
served.__getattr__ = lambda name: k
beam = types.SimpleNamespace(load=2.0)
read_k, getter, has = operator.attrgetter("k"), operator.attrgetter, hasattr
spelled, missing = "k", "extra"
history = []
def logs(x):
    history.append(x)
    return k * x
"""


@pytest.mark.parametrize(
    ("function", "change"),
    [
        ("lambda x: k * x", "k = 3.0"),
        ("lambda x: sum(k * x for _ in range(1))", "k = 3"),
        ("lambda x: table[777] * x", "table[777] = 3.0"),
        ("lambda x: nested['a'][1]['k'] * x", "nested['a'][1]['k'] = 3.0"),
        ("lambda x: space.k * x", "space.k = 3.0"),
        ("lambda x: module.k * x", "module.k = 3.0"),
        ("lambda x: getattr(module, 'k') * x", "module.k = 3.0"),
        ("lambda x: eval('k') * x", "k = 3.0"),
        ("lambda x: slots.k * x", "slots.k = 3.0"),
        ("outer", "def helper(x): return 3 * x"),
        ("outer", "helper.__defaults__ = (3.0,)"),
        ("model", "model.k = 3.0"),
        ("model.__call__", "Model.k = 3.0"),
        ("functools.partial(lambda t, x: t[0] * x, table)", "table += 1"),
        ("functools.singledispatch(lambda x: k * x)", "k = 3.0"),
        ("closed", "change(3.0)"),
        ("model", "model.__dict__ = {'k': 3.0}"),
        ("model", "model.__class__ = Stiff"),
        ("Derived()", "Derived.__bases__ = (Stiff,)"),
        ("lambda x: Governed.k * x", "Meta.k = 3.0"),
        ("lambda x: forgetful.k * x", "forgetful.k = 3.0"),
        ("tagged", "tagged.__dict__ = {'k': 3.0}"),
        ("lambda x: served.slope * x", "k = 3.0"),
        ("lambda x: (2 + hasattr(module, 'extra')) * x", "module.extra = None"),
        ("lambda x: operator.attrgetter('k')(module) * x", "module.k = 3.0"),
        ("lambda x: read_k(module) * x", "module.k = 3.0"),
        ("lambda x: getter(spelled)(module) * x", "module.k = 3.0"),
        ("lambda x: module.__getattribute__('K'.lower()) * x", "module.k = 3.0"),
        ("lambda x: (2 + has(module, missing)) * x", "module.extra = None"),
        ("lambda x: (2 + (missing in dir(module))) * x", "module.extra = None"),
        ("lambda x: beam.load * x", "beam.load = 3.0"),
        ("logs", "k = 3.0"),
        ("ad.checkpoint(closed)", "change(3.0)"),
        ("ad.derivative(lambda x: k * x**4 / 24, 3)", "k = 3.0"),
    ],
)
@pytest.mark.parametrize("module", ["__main__", "builtins"])
@pytest.mark.filterwarnings("ignore:jit is calling the function itself")
def test_a_change_is_noticed(function, change, module):
    namespace = {"__name__": module} if module == "__main__" else {}
    exec(SETUP, namespace)
    slope = ad.grad(eval(function, namespace))
    g, fast = ad.batch(slope), ad.jit(slope)
    assert fast(1.0) == fast(1.0) == 2
    assert list(g(X)) == list(g(X)) == [2, 2]
    exec(change, namespace)
    assert fast(1.0) == 3
    assert list(g(X)) == [3, 3]


@pytest.mark.parametrize(
    "body", ["from .settings import k", "from .. import settings as s; k = s.k"]
)
def test_a_relative_import_in_the_function_is_followed(body, monkeypatch):
    package = "project.part" if ".." in body else "project"
    for name in ("project", "project.part", "project.settings"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    settings = sys.modules["project"].settings = sys.modules["project.settings"]
    namespace = {"__name__": f"{package}.model", "__package__": package}
    exec(f"def f(x): {body}; return k * x", namespace)
    g = ad.batch(namespace["f"], device="numpy")
    for settings.k in (2.0, 3.0):
        assert g(X)[0] == settings.k


@pytest.mark.parametrize(
    "expression",
    [
        "read(path)",
        "beam.load(path)",
        "(np if path else steady).load(path)",
        "(lambda steady: (lambda: steady.load(path))())(np)",
        "[steady.load(path) for steady in [np]][0]",
    ],
)
def test_a_file_is_read_again(expression, tmp_path):
    path = str(tmp_path / "k.npy")
    namespace = {"np": np, "path": path, "read": np.load, "beam": np}
    closed = eval(f"lambda steady: lambda x: x * {expression} + 0 * steady.load", namespace)
    g = ad.batch(closed(types.SimpleNamespace(load=1.0)), device="numpy")
    for k in (2.0, 3.0):
        np.save(path, k)
        assert g(X)[0] == k


def test_random_numbers_are_drawn_again():
    generator = np.random.default_rng(0)
    for f in (lambda x: x * generator.normal(), lambda x: x * np.random.default_rng().normal()):
        g = ad.batch(f, device="numpy")
        assert g(X)[0] != g(X)[0]


@dataclasses.dataclass
class Settings:
    weights: np.ndarray
    extra: types.SimpleNamespace


def test_an_unchanged_function_is_traced_once():
    calls, settings = [], Settings(np.ones(100), types.SimpleNamespace(f=functools.partial(np.sin)))

    def f(x, data):
        calls.append(None)
        return np.sum(settings.extra.f(x * settings.weights * data))

    g = ad.batch(ad.grad(f), in_axes=(0, None))
    for rows in (2, 5, 9):
        expected = 100 * rows * np.cos(rows)
        np.testing.assert_allclose(g(np.ones(rows), np.full(100, float(rows))), expected)
    assert len(calls) == 1


@pytest.mark.parametrize("wrap", [ad.checkpoint, functools.partial(ad.derivative, order=4)])
def test_transforms_and_numbers_with_suspect_names_are_traced_once(wrap):
    calls, beam = [], types.SimpleNamespace(load=2.0, clock=types.SimpleNamespace(time=np.ones(1)))

    def f(x):
        calls.append(None)
        return beam.load * sum(np.exp(x * beam.clock.time[i]) for i in range(1))

    g, fast = ad.batch(wrap(f), device="numpy"), ad.jit(wrap(f))
    for run, x in ((g, X), (g, 2 * X), (fast, 1.0), (fast, 2.0)):
        np.testing.assert_allclose(run(x), 2 * np.exp(x))
    assert len(calls) == 2
