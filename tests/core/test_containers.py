"""Dataclasses and subclasses of dict, tuple and list keep their type and their behaviour."""

import collections
import dataclasses
import enum
import functools
import math
import time
from dataclasses import dataclass, field

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

import dualad as ad
from dualad._core.pytrees import flatten, flatten_numbers
from oracles import assert_close


class Kilo(dict):
    def __getitem__(self, key):
        return 1000 * dict.__getitem__(self, key)


class Scaled(dict):
    def __init__(self, scale, **items):
        super().__init__(items)
        self.scale = scale

    def __getitem__(self, key):
        return self.scale * dict.__getitem__(self, key)


class Frozen(dict):
    __slots__ = ("default",)

    def __init__(self, default, **items):
        super().__init__(items)
        self.default = default

    def __missing__(self, key):
        return self.default

    def __setitem__(self, key, value):
        raise TypeError("frozen")


class Namespace(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Bunch(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__.update(items)


def reordered():
    d = collections.OrderedDict(mass=2.0, other=5.0)
    d.move_to_end("mass")
    return d


#: A dict whose stored "mass" is 2, a way to read it, and the slope of that reading
DICTS = [
    (Kilo(mass=2.0), lambda d: d["mass"], 1000),
    (Scaled(7.0, mass=2.0), lambda d: d["mass"], 7),
    (Frozen(3.0, mass=2.0), lambda d: d["mass"] * d["absent"], 3),
    (Namespace(mass=2.0), lambda d: d.mass * d["mass"], 4),
    (Bunch(mass=2.0), lambda d: d.mass * d["mass"], 4),
    (collections.defaultdict(lambda: 5.0, mass=2.0), lambda d: d["mass"] * d.copy()["no"], 5),
    (collections.Counter(mass=2.0), lambda d: d.total() ** 2 + d["absent"], 4),
    (reordered(), lambda d: list(d.values())[-1] ** 3, 12),
    (scipy.optimize.OptimizeResult(mass=2.0, message="done"), lambda d: d.mass * len(d.message), 4),
]


@pytest.mark.parametrize(("d", "read", "slope"), DICTS)
def test_a_dict_subclass_as_the_argument(d, read, slope, mode):
    value, gradient = ad.value_and_grad(read, mode=mode)(d)
    assert (value, type(gradient), dict.__getitem__(gradient, "mass")) == (read(d), type(d), slope)
    assert list(gradient) == list(d)
    assert ad.check_grad(read, d).ok


@pytest.mark.parametrize(("d", "read", "slope"), DICTS)
def test_a_dict_subclass_beside_the_argument(d, read, slope):
    def f(x, d):
        return x * read(d)

    assert ad.jit(f)(3.0, d) == f(3.0, d)
    assert ad.batch(f, in_axes=(0, None), device="numpy")(np.array([3.0]), d) == [f(3.0, d)]
    assert ad.grad(ad.checkpoint(f), mode="reverse")(3.0, d) == read(d)
    assert type(ad.grad(lambda x: (x, d), has_aux=True)(1.0)[1]) is type(d)


def test_jit_notices_another_attribute():
    f = ad.jit(lambda d: d["mass"])
    assert [f(Scaled(k, mass=2.0)) for k in (1.0, 3.0, 1.0)] == [2, 6, 2]


@pytest.mark.parametrize("transform", [ad.jit, functools.partial(ad.batch, in_axes=(0, None))])
def test_a_trace_notices_changes_to_a_subclass(transform, monkeypatch):
    class Table(dict):
        gain = 1.0

        def __getitem__(self, key):
            return self.gain * self.scale[0] * dict.__getitem__(self, key)

    d, f = Table(mass=2.0), transform(lambda x, d: x * d["mass"])
    d.scale = np.ones(1)
    assert f(np.ones(1), d) == 2
    d.scale[0] = 3
    assert f(np.ones(1), d) == 6
    monkeypatch.setattr(Table, "gain", 5.0)
    assert f(np.ones(1), d) == 30


def test_text_in_a_result():
    sign = ad.jit(lambda x: (x, "plus" if x > 0 else "minus"))
    assert [sign(1.0), sign(-1.0)] == [(1, "plus"), (-1, "minus")]
    with pytest.warns(ad.DualadWarning, match="Text that shows"):
        assert ad.jit(lambda x: (x, f"x is {x}"))(1.5) == (1.5, "x is 1.5")


class OneBased(list):
    def __getitem__(self, i):
        return list.__getitem__(self, i - 1)


class Point(tuple):
    def __new__(cls, x, y):
        return super().__new__(cls, (x, y))


def test_subclasses_of_list_and_tuple(mode):
    assert list(ad.grad(lambda v: v[1] ** 2, mode=mode)(OneBased([3.0, 5.0]))) == [6, 0]
    gradient = ad.grad(lambda p: p[0] * p[1], mode=mode)(Point(2.0, 3.0))
    assert (type(gradient), gradient) == (Point, (3, 2))
    assert ad.grad(lambda x: (x, time.gmtime(0)), has_aux=True)(1.0)[1].tm_year == 1970


class Shape(enum.Enum):
    COIL = 1


@dataclass(frozen=True, slots=True)
class Spring:
    k: float
    rest: np.ndarray
    name: str = "coil"
    law: object = np.square
    shape: Shape = Shape.COIL
    tags: tuple = (["a", "b"], None)
    turns: int = field(default=2, metadata={"static": True})

    def energy(self):
        return sum(self.k * np.sum(self.law(self.rest)) / 2 for _ in range(self.turns))


SPRING = Spring(2.0, np.array([1.0, 3.0]))


def test_the_gradient_of_a_dataclass_is_one(mode):
    slope = ad.grad(Spring.energy, mode=mode)(SPRING)
    assert (slope.k, list(slope.rest)) == (10, [4, 12])
    assert dataclasses.astuple(slope)[2:] == dataclasses.astuple(SPRING)[2:]


def test_a_dataclass_in_the_other_transforms():
    direction = Spring(1.0, np.zeros(2), name=None)
    assert ad.jvp(Spring.energy, (SPRING,), (direction,)) == (20, 10)
    assert list(ad.hvp(Spring.energy)(SPRING, direction).rest) == [2, 6]
    assert list(ad.hessian(Spring.energy)(SPRING).k.rest) == [2, 6]
    assert ad.sparse_jacobian(Spring.energy)(SPRING).toarray().tolist() == [[10, 4, 12]]
    assert ad.grad(ad.adapt(lambda s: math.exp(s.k - 2) * s.energy()))(SPRING).k == 30
    assert ad.check_grad(Spring.energy, SPRING).ok
    assert "self.rest[1]" in ad.graph(Spring.energy, SPRING).table()
    assert [g.k for g in ad.grad(lambda s: s[0].k * s[1].k ** 2)([SPRING, SPRING])] == [4, 8]


@dataclass
class Wave:
    k: float
    omega: float = field(init=False)

    def __post_init__(self):
        self.omega = np.sqrt(self.k)


def test_a_batch_of_dataclasses(batch):
    springs = Spring(np.array([2.0, 4.0]), np.array([[1.0, 3.0], [1.0, 0.0]]))
    slopes = batch(ad.grad(Spring.energy))(springs)
    assert (list(slopes.k), slopes.rest.tolist(), slopes.name) == (
        [10, 1],
        [[4, 12], [8, 0]],
        "coil",
    )
    stiffnesses = dataclasses.replace(SPRING, k=springs.k)
    assert list(batch(Spring.energy, in_axes=(Spring(0, None),))(stiffnesses)) == [20, 40]
    slopes = batch(ad.grad(lambda s: s.omega))(Wave(springs.k**2))
    assert list(slopes.k) == [0.25, 0.125]


def test_a_dataclass_as_the_state_of_a_loop(batch):
    def stiffened(x, suffix):
        def body(i, s):
            return dataclasses.replace(s, k=s.k * x, name=s.name + suffix)

        final = ad.fori_loop(0, 3, body, SPRING)
        return final.k * len(final.name)

    assert list(batch(stiffened, in_axes=(0, None))(np.array([1.0, 2.0]), "")) == [8, 64]
    assert ad.jit(stiffened)(2.0, "s") == 16 * 7
    plan = batch(stiffened, in_axes=(0, None)).explain(np.array([2.0]), "s")
    assert "A loop is unrolled" in plan.reason


def test_a_dataclass_as_a_result(mode):
    def stiffer(x):
        return dataclasses.replace(SPRING, k=x**2)

    assert ad.jacobian(stiffer, mode=mode)(3.0).k == 6
    assert ad.grad(lambda x: (x, stiffer(x)), mode=mode, has_aux=True)(3.0)[1].k == 9
    assert ad.grad(lambda x: x * ad.stop_gradient(stiffer(x)).k, mode=mode)(3.0) == 9
    assert ad.grad(lambda x: ad.checkpoint(stiffer)(x).energy(), mode=mode)(3.0) == 60


@dataclass
class Oscillator:
    k: float
    mass: float

    def __post_init__(self):
        if self.k <= 0 or self.mass <= 0:
            raise ValueError("not positive")
        self.omega = np.sqrt(self.k / self.mass)

    @functools.cached_property
    def period(self):
        return 2 * np.pi / self.omega


def test_what_a_dataclass_derives_is_derived_again(mode):
    system = Oscillator(4.0, 1.0)
    assert system.period == np.pi
    slope = ad.grad(lambda s: s.period, mode=mode)(system)
    assert_close([slope.k, slope.mass, slope.omega], [-np.pi / 8, np.pi / 2, 0])
    assert ad.check_grad(lambda s: s.period, system).ok
    assert 0.25 in ad.grad(lambda s: s.omega, mode=mode)(Oscillator(ad.Interval(3, 5), 1.0)).k


def test_what_cannot_be_derived_again_is_refused():
    @dataclass
    class Pendulum:
        angle: float

        def __post_init__(self):
            self.angle = np.radians(self.angle)
            self.height = np.cos(self.angle)

    with pytest.raises(ad.LostDerivativeError, match=r"Pendulum.*`height`"):
        ad.grad(lambda p: p.height)(Pendulum(60.0))


@dataclass(eq=False)
class Node:
    weight: float
    neighbours: list = field(default_factory=list)


def test_a_dataclass_that_is_not_differentiated_stays_the_object():
    a, b = Node(2.0), Node(3.0)
    a.neighbours, b.neighbours = [b, b], [a, a]
    assert flatten((a, SPRING))[0] == [a, SPRING]
    assert ad.grad(ad.adapt(lambda x, n: x * n.neighbours[0].weight))(1.0, a) == 3
    with pytest.raises(TypeError, match="Node contains itself"):
        ad.grad(lambda n: n.weight)(a)


def test_a_checkpointed_method_changes_its_own_object():
    @dataclass
    class Model:
        w: object
        calls: int = 0

        @ad.checkpoint
        def loss(self):
            self.calls += 1
            return np.sum(self.w**2)

    model = Model(ad.Adjoint([1.0, 2.0]))
    model.loss().backward()
    assert (list(model.w.grad), model.calls) == ([2, 4], 2)


def test_what_is_no_number_passes_through(mode):
    others = {"name": "a", "none": None, "act": np.tanh, "rng": np.random.default_rng(0)}
    slope = ad.grad(lambda p: p["act"](p["w"]) * len(p["name"]), mode=mode)({"w": 0.0, **others})
    assert slope == {"w": 1, **others}
    assert ad.grad(lambda p: p[1](p[0]), mode=mode)([0.0, np.sin]) == [1, np.sin]


@pytest.mark.parametrize("leaf", [np.ma.ones(2), collections.UserDict(a=1.0), [1.0, "2"]])
def test_numbers_that_we_cannot_take_do_not_pass_through(leaf):
    with pytest.raises(TypeError):
        ad.grad(lambda p: p["w"])({"w": 1.0, "other": leaf})


def test_grad_takes_a_result_of_size_one(mode):
    value, slope = ad.value_and_grad(lambda x: x[None] @ x[:, None], mode=mode)([1.0, 2.0])
    assert (np.shape(value), value, list(slope)) == ((), 5, [2, 4])
    assert ad.grad(lambda x: [x**2], mode=mode)(3.0) == 6
    assert ad.grad(lambda x: np.ones(1), mode=mode)(3.0) == 0
    assert ad.jacobian(lambda x: [x**2], mode=mode)(3.0).shape == (1,)


PYTREES = st.recursive(
    st.floats(allow_nan=False) | st.text(max_size=2) | st.none(),
    lambda parts: (
        st.tuples(parts, parts)
        | st.builds(Point, parts, parts)
        | st.builds(Spring, parts, parts)
        | st.builds(Bunch, a=parts)
        | st.dictionaries(st.integers(0, 3), parts, max_size=2).map(collections.OrderedDict)
    ),
    max_leaves=6,
)


@given(PYTREES)
def test_a_pytree_is_put_together_as_it_was(pytree):
    for take_apart in (flatten, flatten_numbers):
        leaves, tree = take_apart((1.0, pytree))
        again = tree.unflatten(leaves)
        assert repr(again) == repr((1.0, pytree))
        assert tree.leaves_of(again, "it") == leaves
        assert hash(take_apart(again)[1]) == hash(tree)
