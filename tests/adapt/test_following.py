"""`adapt` follows traced values into installed packages, and says so where it cannot."""

import functools
import math
import operator
import pathlib
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy

import dualad as ad
from oracles import assert_close, differences

sys.path.append(str(pathlib.Path(__file__).parents[1] / "support" / "site-packages"))
import installed

X = np.array([0.7, 1.3])
STEPS = [math.exp, {"key": (installed.cached,)}]


def slope(f, x):
    return ad.grad(ad.adapt(f))(x)


class Derived(installed.Vector):
    __slots__ = ()

    @property
    def length(self):
        return math.sqrt(super().length)


class Lazy(dict):
    @functools.cached_property
    def gain(self):
        return math.sqrt(self["x"])

    def __getattr__(self, name):
        return math.sin(self[name])


def in_containers(x):
    return STEPS[0](x[0]) + STEPS[1]["key"][0](x[1]) + installed.TABLE["wave"](x[0] * x[1])


def behind_decorators(x):
    return installed.cached(x[0]) * installed.dispatched(x[1]) + installed.decorated(x[0])


def slots_and_metaclass(x):
    v = x[0] * installed.Vector(1.0, x[1]) + installed.Vector(2.0, 3.0)
    return v.length + v[1] + sum([v, v]).length + Derived(*x).length


def computed_attributes(x):
    return Lazy(x=x[0]).gain * Lazy(y=x[1]).y


def arrays_of_the_library(x):
    out = scipy.signal.windows.hann(4)
    view = out[1:]
    installed.fill(view, x[0])
    np.multiply(out, x[1], out=out)
    return np.concatenate([out, view]) * sum(out)


def kept_by_the_library(x):
    u = np.zeros(5)
    rod = installed.Rod(u)
    u[:2] = x
    first = rod.total()
    rod.run(0.1)
    return first * u[2]


def with_units(x):
    return np.sqrt(installed.Lengths(x, 100.0)).sum()


def in_threads(x):
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(math.sin, x)) + functools.reduce(math.hypot, x)


def searches_that_are_right(x):
    return installed.newton(x[0]) + installed.peak(x[1])["height"]


def formulas(x):
    return installed.colebrook(1e4 * x[0], 1e-3 * x[1]) + slots_and_metaclass(x)


CASES = [
    *(in_containers, behind_decorators, slots_and_metaclass, computed_attributes, with_units),
    *(arrays_of_the_library, kept_by_the_library, in_threads, searches_that_are_right, formulas),
]


@pytest.mark.parametrize("f", CASES)
def test_followed(f, mode):
    value, jacobian = ad.value_and_jacobian(ad.adapt(f), mode=mode)(X)
    assert_close(value, f(X))
    assert_close(jacobian, differences(f, X), 1e-7)


def test_second_derivatives_and_intervals():
    gradient = ad.grad(ad.adapt(formulas))
    assert_close(ad.hessian(ad.adapt(formulas))(X), differences(gradient, X), 1e-8)
    assert_close(gradient(ad.Interval(X)).mid, gradient(X), 1e-9)


def test_a_call_with_nothing_traced_runs_the_original():
    installed.SEEN.clear()
    assert slope(lambda x: x * installed.spy(np.ones(3)), 1.0) == 3
    assert [(installed.spy.__code__, np.ndarray, np.ndarray)] == installed.SEEN


def test_a_cache_keeps_no_traced_value():
    installed.cached.cache_clear()
    assert slope(lambda x: installed.cached(x) * installed.cached(0.0), 0.0) == 1
    assert installed.cached.cache_info().currsize == 1


@pytest.mark.parametrize(
    "transform", [ad.grad, ad.hessian, lambda f: ad.jacobian(f, mode="forward")]
)
def test_an_object_is_usable_afterwards(transform):
    rod, plain = installed.Rod(), installed.Rod()
    u, inner = rod.u, rod.inner
    transform(ad.adapt(rod.run))(0.1)
    plain.run(0.1)
    assert rod.u is u
    assert np.shares_memory(rod.inner, inner)
    assert (type(rod.inner), type(rod.time), type(rod.log[0])) == (np.ndarray, *[np.float64] * 2)
    assert_close([*rod.u, rod.time, rod.run(0.2)], [*plain.u, plain.time, plain.run(0.2)])
    assert_close(
        slope(rod.run, 0.1), differences(lambda x: plain.run(x[0]), np.array([0.1]))[0], 1e-9
    )


@pytest.mark.parametrize("order", "CF")
def test_views_of_an_older_array(order, mode):
    def f(x, a):
        a[...] = np.arange(6).reshape(2, 3)
        row, column = a[1], a.T[::-1, 0]
        column[:2] = x
        a[1, 0] = x[0] * x[1]
        np.add.at(row, [1, 1], x)
        a.flat[0] = x[1]
        row *= a[0]
        return a, row

    a = np.zeros((2, 3), order=order)
    got = ad.jacobian(ad.adapt(f), mode=mode)(X, a)
    assert_close(a, f(X, a.copy())[0])
    for k in range(2):
        assert_close(got[k], differences(lambda x, k=k: f(x, a.copy())[k], X), 1e-9)


def test_other_code_never_takes_a_traced_element_for_a_constant():
    a, seen = np.ones(2), []
    look = functools.partial(operator.call, lambda: seen.append(a.copy()))

    def f(x):
        a[0] = x
        look()
        raise KeyError

    with pytest.raises(KeyError):
        slope(f, 3.0)
    np.testing.assert_array_equal([seen[0], a], [[np.nan, 1], [3, 1]])


def test_an_object_shows_its_traced_arrays_to_code_that_is_not_adapted():
    def f(x):
        ad.adapt(rod.run)(x)
        return rod.total()

    rod = installed.Rod()
    u = rod.u
    assert ad.grad(f)(0.1) == slope(lambda x: (rod.run(x), rod.total())[1], 0.1) != 0
    assert rod.u is u


def test_threads_share_a_library():
    barrier, code = threading.Barrier(4), installed.Rod.run.__code__

    def work(k):
        rod = installed.Rod()
        barrier.wait()
        return [slope(rod.run, 0.1) if k % 2 else rod.run(0.1) for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    assert results == [[installed.Rod().run(0.1)] * 10, [slope(installed.Rod().run, 0.1)] * 10] * 2
    assert installed.Rod.run.__code__ is code


def test_a_remembered_result_and_a_shortcut_keep_their_slopes():
    remembering = installed.Remembering()
    remembering(0.5)
    assert [slope(remembering, 0.5), slope(remembering, 0.5)] == [math.exp(0.5)] * 2
    remembering = installed.RememberingArrays()
    assert_close([slope(remembering, X), slope(remembering, X)], [2 * X] * 2)
    assert slope(installed.shortcut, 0.0) == 1
    assert 0 <= slope(installed.clipped, 0.0) <= 1


def test_a_cache_of_the_users_is_not_taken_for_a_constant():
    class Cache:
        x = None

        def __call__(self, x):
            if self.x is None or x != self.x:
                self.x, self.y = x, x * x
            return self.y

    cache = Cache()
    assert slope(cache, 3.0) == 6
    with pytest.raises(ad.LostDerivativeError, match="used after"):
        slope(cache, 3.0)


def test_log_lines(caplog):
    with pytest.warns(UserWarning, match=r"root of 4\.000"):
        assert slope(installed.checked_root, 4.0) == 0.25
    assert (caplog.messages, caplog.records[0].funcName) == (["root of 4.000"], "checked_root")


def test_the_librarys_own_error_stays():
    with pytest.raises(ValueError, match="x is negative"):
        slope(installed.checked_root, -1.0)


REFUSED = {
    "installed.bisect": lambda x: installed.bisect(lambda z: z**3 - x[0], 0.0, 2.0),
    "installed.peak": lambda x: 2 * installed.peak(x[0])["place"],
    "installed.coarse_root": lambda x: installed.coarse_root(x[0]),
    "installed.rounded": lambda x: installed.rounded(x[0]),
    "installed.by_text": lambda x: installed.by_text(x[0]),
    "installed.forgiving": lambda x: installed.forgiving(x[0]),
    "installed.needs_bytes": lambda x: installed.needs_bytes(x),
    "scipy.spatial.ConvexHull": lambda x: scipy.spatial.ConvexHull(np.eye(3, 2) * x).volume,
    "scipy.spatial.KDTree.query": lambda x: scipy.spatial.KDTree(np.eye(2)).query(x)[0],
    "scipy.cluster.hierarchy.linkage": lambda x: scipy.cluster.hierarchy.linkage(x[:, None]).sum(),
    "dgesv": lambda x: scipy.linalg.lapack.dgesv(np.eye(2), x)[2],
    "_struct.pack": lambda x: len(struct.pack("d", x[0])),
    "numpy.random.Generator.beta": lambda x: np.random.default_rng(0).beta(*x),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_routine_and_the_users_line(name, mode):
    with pytest.raises(ad.LostDerivativeError) as caught:
        ad.jacobian(ad.adapt(REFUSED[name]), mode=mode)(X)
    problem, place, line, *_, way_out = str(caught.value).splitlines()
    assert problem.startswith(f"dualad has no rule for {name}.")
    assert (__file__ in place, f'"{name}"' in line) == (True, True)
    assert "dualad.primitive" in way_out
    assert "adapt(" not in way_out


def test_an_array_with_arithmetic_of_its_own_is_refused():
    class Kilometres(np.ndarray):
        def __array_ufunc__(self, *args, **kwargs):
            return NotImplemented

    with pytest.raises(ad.LostDerivativeError, match="Kilometres"):
        slope(lambda x: np.sum(x * np.ones(2).view(Kilometres)), 1.0)


def test_an_unreliable_result_is_still_a_constant():
    assert_close(slope(lambda x: x * ad.stop_gradient(installed.peak(x)["place"]), 3.0), 1, 1e-9)


POINTS = X + np.array([[0.0], [0.1], [-0.6]])


@pytest.mark.parametrize("f", [formulas, in_containers, behind_decorators])
@pytest.mark.filterwarnings("ignore::dualad.DualadWarning")
def test_in_batch(f):
    g = ad.batch(ad.grad(ad.adapt(f)), device="numpy")
    assert_close(g(POINTS), [differences(f, x) for x in POINTS], 1e-7)


def test_a_trace_is_reused_until_the_librarys_state_changes(monkeypatch):
    runs = []

    def f(x):
        runs.append(None)
        return installed.colebrook(1e4 * x, 1e-3) + installed.TABLE["wave"](x)

    g = ad.batch(ad.grad(ad.adapt(f)), device="numpy")
    g(X), g(X + 1)
    assert (len(runs), g.explain(X).engine) == (1, "numpy")
    monkeypatch.setitem(installed.TABLE, "wave", math.cos)
    assert_close(g(X), [slope(f, x) for x in X])


@pytest.mark.filterwarnings("ignore::dualad.DualadWarning")
@pytest.mark.parametrize("compiled", [ad.jit, functools.partial(ad.batch, device="numpy")])
def test_compiled_calls_give_what_the_function_does(compiled):
    def run(f, x):
        g = compiled(ad.grad(ad.adapt(f)))
        return [g(y) for y in x] if compiled is ad.jit else g(np.array(x))

    rod = installed.Rod()
    assert_close(run(rod.run, [0.1, 0.2]), [slope(installed.Rod().run, x) for x in (0.1, 0.2)])
    assert (rod.time, type(rod.u), np.isfinite(rod.u).all()) == (0.4, np.ndarray, True)
    assert_close(run(installed.shortcut, [0.0, 1.0]), [1, math.cos(1)])
    assert_close(run(installed.newton, [4.0, 9.0]), [1 / 4, 1 / 6], 1e-9)
    with pytest.raises(ad.LostDerivativeError, match=r"installed\.peak"):
        run(lambda p: installed.peak(p)["place"], [3.0, 4.0])
