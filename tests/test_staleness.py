"""A batched function follows every change to what it reads, and is not traced without need."""

import dataclasses
import functools
import types

import numpy as np
import pytest

import dualad as ad

X = np.array([1.0, 2.0])

SETUP = """
import dataclasses, functools, types
import numpy as np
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
    ],
)
@pytest.mark.parametrize("module", ["__main__", "builtins"])
def test_a_change_is_noticed(function, change, module):
    namespace = {"__name__": module} if module == "__main__" else {}
    exec(SETUP, namespace)
    g = ad.batch(ad.grad(eval(function, namespace)))
    assert list(g(X)) == list(g(X)) == [2, 2]
    exec(change, namespace)
    assert list(g(X)) == [3, 3]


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
