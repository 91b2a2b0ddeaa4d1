"""`adapt` differentiates code as it was written, and changes nothing else about it."""

import cmath
import dataclasses
import functools
import math
import pickle
import sys
import threading
import types
from math import exp, pi

import numpy as np
import pytest
import scipy
from numpy import array, zeros
from scipy.special import logsumexp
from scipy.stats import norm

import dualad as ad
from dualad._adapt.calls import USER
from dualad._adapt.rewriting import rewritten
from oracles import assert_close, differences

X = np.array([0.7, 1.3])
GRID, PRIOR, CDF = np.linspace(0, 1, 3), norm(1, 2), norm.cdf
calls, rate = 0, 1.0


def helper(a, function=math.sin):
    return function(a) * exp(a)


def imported_names(x):
    total = zeros(2)
    total += x * pi
    return np.linalg.det(array([[total[0], 1], [helper(x[1]), total[1]]])) + logsumexp([x[0], 0])


def imports_inside(x):
    from math import log

    import numpy
    import scipy.special as special
    from scipy.stats import t

    return (
        log(x[0], x[1]) + t.logpdf(x[0], x[1]) + special.softmax(numpy.asarray(x, dtype=float))[0]
    )


def made_from_constants(x):
    made = [GRID.copy(), 2 * GRID, np.sin(GRID), 20 * np.ones(3), np.arange(3) * 0.5, np.eye(3)[1]]
    made += [np.zeros_like(GRID), np.full(3, x[1]), np.linspace(0, 1, 3), np.full_like(GRID, x[0])]
    for i, u in enumerate(made):
        u[i % 3] = x[0] * u[1] + i
    return np.sum(made, axis=0) ** 2


def aliases(x):
    u = np.zeros((2, 2))
    row, same, flat = u[0], np.asarray(u), np.ravel(u)
    row[:] = x
    same[1] = np.array(row, copy=True) ** 2
    flat[0] *= 3
    return u


def conversions(x):
    steps = int(x[1] * 2)
    assert isinstance(x, np.ndarray)
    assert isinstance(x[0], int | float)
    y = np.zeros(2, dtype=float).astype(float) + np.float64(x[0]) * float(x[1]) * float("2")
    return np.mean([y[0], x[1]]) * steps + abs(complex(x[0], x[1])) + np.max([x, y])


def mathematics(x):
    a, b = x
    return [
        *(math.hypot(a, b, 2), math.atan2(a, b), math.pow(a, b), math.lgamma(a), math.erf(b)),
        *(math.fsum(v * v for v in x), math.dist(x, (0, 1)), math.remainder(b, a), math.prod(x)),
        *(math.acosh(b), math.degrees(a), cmath.phase(cmath.exp(1j * a) + cmath.sqrt(-b))),
        a * math.floor(b) * math.isfinite(a) * math.isclose(a, a),
    ]


def distributions(x):
    return PRIOR.logpdf(x[0]) + CDF(x[1]) + scipy.stats.gamma(x[0]).sf(2) * PRIOR.std()


def other_routines_on_constants(x):
    counts, _ = np.histogram(np.array([0.1, 0.2, 0.9]), np.linspace(0, 1, 3))
    spline = scipy.interpolate.CubicSpline(np.linspace(0, 1, 4), np.ones(4))
    return x * counts * spline(0.3) + scipy.linalg.toeplitz(np.array([1.0, 2])) @ x * np.unique(
        np.ones(2)
    )


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


decorated, bound, looped = (
    logged(helper),
    functools.partial(helper, function=np.cos),
    np.vectorize(helper),
)


def wrapped_helpers(x):
    return decorated(x[0]) + bound(x[1]) + sum(map(helper, x)) + looped(x) + np.r_[x[0], 1.0]


class Base:
    def __init__(self, n):
        self.state = np.zeros(n)

    @staticmethod
    def squash(a):
        return math.tanh(a)


class Model(Base):
    def __init__(self, scale):
        super().__init__(2)
        self.scale, self.function = scale, math.cos

    @property
    def gain(self):
        return math.sqrt(self.scale)

    def __call__(self, x):
        return self.function(x[0]) * self.gain + self.squash(x[1])


@dataclasses.dataclass(frozen=True)
class Spring:
    k: float

    def energy(self, x):
        return self.k * math.cosh(x[0])


MODEL, SPRING = Model(2.0), Spring(3.0)


def objects(x):
    own = Model(x[0])
    own.state[1] = x[1]
    assert isinstance(own, Base)
    assert isinstance(MODEL, Model)
    assert Spring(3.0) == SPRING
    return own(x) * own.state[1] + MODEL(x) + Spring(x[1]).energy(x) + Model.squash(x[0])


def chosen(kernel, x):
    return x[0] ** 2 if kernel is helper and type(MODEL) is Model else x[1]


def identities(x):
    return (
        chosen(helper, x) * {helper: 2.0}[helper] * (np.sin in [np.sin]) * (float == np.dtype("f8"))
    )


def closure():
    import math as maths

    def inner(a):
        return maths.exp(a)

    return lambda x: inner(x[0]) * x[1]


SCRIPTS = [
    *(imported_names, imports_inside, made_from_constants, aliases, conversions, mathematics),
    *(distributions, other_routines_on_constants, wrapped_helpers, objects, identities, closure()),
    *(MODEL, SPRING.energy),
]


@pytest.mark.parametrize("f", SCRIPTS)
def test_script(f, mode):
    value, jacobian = ad.value_and_jacobian(ad.adapt(f), mode=mode)(X)
    assert_close(value, f(X))
    assert_close(jacobian, differences(f, X), 1e-9)
    assert_close(ad.adapt(f)(X), f(X), 0)
    assert_close(ad.adapt(ad.jacobian(f, mode=mode))(X), jacobian)


@pytest.mark.parametrize("f", SCRIPTS)
def test_without_it_the_result_is_right_or_an_error(f):
    if f in (identities, other_routines_on_constants):
        assert_close(ad.jacobian(f)(X), differences(f, X), 1e-9)
    elif f is not conversions:
        with pytest.raises(ad.LostDerivativeError, match=r"(?s)test_adapt.*adapt\(f\).*, or "):
            ad.jacobian(f)(X)


def test_in_batch(batch):
    chosen = [imported_names, made_from_constants, aliases, objects]
    points = np.array([X, X + 0.1])
    results = batch(lambda x: tuple(ad.jacobian(ad.adapt(f))(x) for f in chosen))(points)
    for f, got in zip(chosen, results, strict=True):
        assert_close(got, [differences(f, x) for x in points], 1e-9)


def test_over_intervals_and_numbers_made_by_hand():
    assert_close(
        ad.grad(ad.adapt(imported_names))(ad.Interval(X)).mid, differences(imported_names, X), 1e-9
    )
    assert_close(ad.adapt(helper)(ad.Dual(0.0, 1.0)).tangent, 1.0)


def counted(x):
    global calls
    calls += 1
    return math.exp(rate * x) + 0 * seen_calls()


def seen_calls():
    return globals()["calls"] + vars(sys.modules[__name__])["calls"]


def test_globals_are_read_and_written_live(monkeypatch):
    module, gradient = sys.modules[__name__], ad.batch(ad.grad(ad.adapt(counted)), device="numpy")
    monkeypatch.setattr(module, "calls", 0)
    assert gradient([0.0]) == 1
    monkeypatch.setattr(module, "rate", 2.0)
    assert gradient([0.0]) == 2
    monkeypatch.setattr(module, "calls", 0)
    assert ad.grad(ad.adapt(counted))(0.0) == 2
    assert calls == 1


def test_a_trace_is_kept_while_nothing_changes():
    traced = []

    def f(x):
        traced.append(None)
        return helper(x)

    gradient = ad.batch(ad.grad(ad.adapt(f)), device="numpy")
    gradient([0.0]), gradient([1.0])
    assert len(traced) == 1


def test_closures_and_objects_keep_their_state():
    count, model, data = 0, Model(1.0), np.zeros(2)

    def f(x):
        nonlocal count
        count += 1
        model.scale = 4.0
        data[0] += 1
        np.asarray(data)[1] = 5
        return model(x)

    ad.grad(ad.adapt(f))(X)
    assert (count, model.scale, *data) == (1, 4.0, 1, 5)


def test_a_module_of_the_users(monkeypatch):
    module = types.ModuleType("physics")
    exec("import math\ndef energy(x): return math.exp(2 * x)", vars(module))
    monkeypatch.setitem(sys.modules, "physics", module)
    assert ad.grad(ad.adapt(lambda x: module.energy(x)))(0.0) == 2


def test_nothing_is_patched():
    seen = []

    @functools.cache
    def look():
        seen.append(type(eval("np.zeros(1)", vars(sys.modules[__name__]))))

    def f(x):
        thread = threading.Thread(target=look)
        thread.start(), thread.join()
        return math.sin(x)

    ad.grad(ad.adapt(f))(1.0)
    assert seen == [np.ndarray]


MISSING, SLOPE, TABLE, ENERGY = Base(1), ad.grad(helper), [helper, GRID, MODEL], SPRING.energy


def far_from_the_is(x, kernel=helper, default=MISSING, grid=GRID):
    first, (function, table, model) = kernel, TABLE
    alias = [first, x][0]
    try:
        tests = [
            (function if x > 0 else abs(-x) + abs(x) + 1) is alias,
            (lambda: grid is table and model is MODEL)(),
            all(a is not b for a, b in [(grid, GRID.copy()), (model, default), (alias, exp)]),
            default is MISSING and bound is globals()["bound"] and ENERGY is ENERGY,
            SLOPE is vars(sys.modules[__name__])["SLOPE"] and grid.dtype.type is np.float64,
            type(model) is Model and type(grid) is np.ndarray and type(pi) is float,
            type(model) in (Model, Base) and isinstance(Model, type),
            type[Model] == type[type(model)],
        ]
        raise KeyError(tests)
    except KeyError as error:
        return x * sum(2**i * test for i, test in enumerate(error.args[0]))


def test_is_sees_through_every_stand_in():
    assert ad.grad(ad.adapt(far_from_the_is))(1.0) == far_from_the_is(1.0) == 255


def test_a_name_beside_is_is_adapted_too():
    def f(x, function=math.exp):
        return helper(x) + function(x) if function is not helper else None

    assert ad.grad(ad.adapt(f))(0.0) == 2


def test_a_traceback_has_the_users_file_and_line():
    for name in ("first.py", "second.py"):
        space = {}
        exec(compile("def f(x):\n  a = x is f\n  return 1 / int(a)", name, "exec"), space)
        with pytest.raises(ZeroDivisionError) as caught:
            ad.grad(ad.adapt(space["f"]))(1.0)
        assert (str(caught.traceback[-1].path), caught.traceback[-1].lineno + 1) == (name, 3)


def test_pickles():
    assert pickle.loads(pickle.dumps(ad.grad(ad.adapt(helper))))(0.0) == 1


def test_bad_input():
    with pytest.raises(TypeError, match="takes a function"):
        ad.adapt(3)


def test_a_long_line_keeps_a_sound_line_table():
    space = {"math": math}
    exec("def f(x):\n  a = 1\n  return (" + " " * 130 + "math.sin(x), lambda: x)[0]", space)
    code = rewritten(space["f"].__code__, USER.hooks)
    assert max(end for _, end, _ in code.co_lines()) == len(code.co_code)
    assert ad.grad(ad.adapt(space["f"]))(0.0) == 1
