"""`batch`, `jit` and proofs give what the function gives, whatever state it reads or moves."""

import builtins
import configparser
import contextlib
import decimal
import math
import random
import sqlite3
import sys
import types

import numpy as np
import pytest

import dualad as ad
from dualad import verified
from state_cases import CHANGES, MOVING, STEADY, UNREPEATABLE, fresh

X = np.array([1.0, 2.0])
quietly = pytest.mark.filterwarnings("ignore::dualad.DualadWarning")


@pytest.fixture(params=["batch", "jit"])
def rows(request):
    """Makes a function of the rows of an array, by each transform."""

    def by_jit(f):
        fast = ad.jit(f)
        return lambda xs: np.array([fast(x) for x in xs])

    return by_jit if request.param == "jit" else lambda f: ad.batch(f, device="numpy")


@quietly
@pytest.mark.parametrize(("function", "change"), CHANGES)
def test_a_change_is_noticed(function, change, rows):
    f, namespace = fresh(function)
    g = rows(ad.grad(f) if "derivative" in function else f)
    assert list(g(X)) == list(g(X)) == ([2, 2] if "derivative" in function else [2, 4])
    exec(change, namespace)
    assert g(X)[0] == 3


@pytest.mark.parametrize(("function", "elsewhere"), STEADY)
def test_a_harmless_function_is_traced_once_and_in_silence(function, elsewhere, rows):
    (f, namespace), calls = fresh(function), []
    g = rows(ad.grad(lambda x: calls.append(None) or f(x)))
    assert list(g(X)) == [2, 2]
    exec(elsewhere, namespace)
    assert (list(g(2 * X)), len(calls)) == ([2, 2], 1)


@pytest.mark.parametrize(("function", "named"), MOVING)
def test_moving_state_moves_as_in_a_loop(function, named, rows):
    def calls(transform):
        np.random.seed(1)  # noqa: NPY002
        random.seed(1)
        g = transform(fresh(function)[0])
        return [*g(np.array([1.0, 2.0, 3.0])), *g(X)]

    with pytest.warns(ad.DualadWarning, match=named):
        found = calls(rows)
    assert found == calls(lambda f: lambda xs: [f(x) for x in xs])


@pytest.mark.parametrize("function", [*(f for f, _ in MOVING), *UNREPEATABLE])
def test_no_proof_is_given_about_moving_state(function):
    f, _ = fresh(function)
    with pytest.raises(ad.DualadError):
        verified.minimize(lambda x: f(x[0]), [(1, 4)], device="numpy")


@quietly
def test_each_row_gets_its_own_draw():
    for draw in ("rng.normal()", "np.random.normal()", "np.random.default_rng().normal()"):
        assert len(set(ad.batch(fresh(f"lambda x: x + {draw}")[0])(np.zeros(50)))) == 50


@quietly
def test_a_librarys_sampler_draws_again(rows):
    kde = pytest.importorskip("scipy.stats").gaussian_kde([1.0, 2.0, 4.0])
    g = rows(lambda x: x * kde.resample(1)[0, 0])
    assert len({*g(np.ones(2)), *g(np.ones(2))}) == 4


def test_a_density_imported_by_name_is_not_random(rows):
    norm, calls = pytest.importorskip("scipy.stats").norm, []
    g = rows(ad.grad(ad.adapt(lambda x: calls.append(None) or norm.logpdf(x))))
    assert list(g(X)) == [-1, -2]
    np.random.rand()  # noqa: NPY002
    assert (list(g(2 * X)), len(calls)) == ([-2, -4], 1)


def _flag(patch, folder):
    flag = folder / "flag"
    return lambda: 3.0 if flag.exists() else 2.0, flag.touch


def _array_file(patch, folder):
    path = str(folder / "k.npy")
    np.save(path, 2.0)
    return lambda: np.load(path), lambda: np.save(path, 3.0)


def _mapped_file(patch, folder):
    np.save(folder / "k.npy", [2.0])
    reader, writer = (np.load(folder / "k.npy", mode) for mode in ("r", "r+"))
    return lambda: reader[0], lambda: writer.fill(3.0)


def _settings_file(patch, folder):
    def gain():
        settings = configparser.ConfigParser()
        settings.read(folder / "model.ini")
        return settings.getfloat("model", "k", fallback=2.0)

    return gain, lambda: (folder / "model.ini").write_text("[model]\nk = 3\n")


def _database(patch, folder):
    def query(text):
        connection = sqlite3.connect(folder / "settings.db", isolation_level=None)
        with contextlib.closing(connection):
            return connection.execute(text).fetchone()

    query("create table t as select 2.0 as k")
    return lambda: query("select k from t")[0], lambda: query("update t set k = 3.0")


def _environment(patch, folder):
    gain, _ = fresh("lambda: float(os.getenv('MODEL_GAIN', 2))")
    return gain, lambda: patch.setenv("MODEL_GAIN", "3")


def _builtin(patch, folder):
    patch.setattr(builtins, "GAIN", 2.0, raising=False)
    return lambda: GAIN, lambda: patch.setattr(builtins, "GAIN", 3.0)  # noqa: F821


def _decimal_context(patch, folder):
    patch.setattr(decimal.getcontext(), "rounding", decimal.ROUND_FLOOR)

    def change():
        decimal.getcontext().rounding = decimal.ROUND_CEILING

    return lambda: float(decimal.Decimal("2.5").to_integral_value()), change


def _relative_import(patch, folder):
    for name in ("project", "project.part", "project.settings"):
        patch.setitem(sys.modules, name, types.ModuleType(name))
    settings = sys.modules["project"].settings = sys.modules["project.settings"]
    settings.k, namespace = 2.0, {"__name__": "project.part.model", "__package__": "project.part"}
    exec("def gain(): from .. import settings; return settings.k", namespace)
    return namespace["gain"], lambda: setattr(settings, "k", 3.0)


OUTSIDE = pytest.mark.parametrize(
    "make",
    [
        *(_flag, _array_file, _mapped_file, _settings_file, _database),
        *(_environment, _builtin, _decimal_context, _relative_import),
    ],
)


@quietly
@OUTSIDE
def test_a_change_outside_is_noticed(make, rows, monkeypatch, tmp_path):
    gain, change = make(monkeypatch, tmp_path)
    g = rows(lambda x: x * gain())
    assert list(g(X)) == [2, 4]
    change()
    assert list(g(X)) == [3, 6]


@quietly
@OUTSIDE
def test_a_proof_is_about_the_function_as_it_is_now(make, monkeypatch, tmp_path):
    gain, change = make(monkeypatch, tmp_path)

    def f(x):
        return x[0] ** 2 + gain()

    assert 2 in verified.minimize(f, [(-1, 1)], device="numpy").fun
    change()
    assert 3 in verified.minimize(f, [(-1, 1)], device="numpy").fun


def test_new_shared_data_needs_no_new_trace():
    calls, settings = [], types.SimpleNamespace(weights=np.ones(100), f=np.sin)

    def f(x, data):
        calls.append(None)
        return np.sum(settings.f(x * settings.weights * data))

    g = ad.batch(ad.grad(f), in_axes=(0, None))
    for count in (2, 5, 9):
        expected = 100 * count * np.cos(count)
        np.testing.assert_allclose(g(np.ones(count), np.full(100, float(count))), expected)
    assert len(calls) == 1


SEQUENCES = """
class Latch:
    is_tripped = False
    def __call__(self, x):
        if x < 0:
            self.is_tripped = True
            return x
        return 0 * x if self.is_tripped else x
class Best:
    best = np.inf
    def __call__(self, x):
        if x * x < self.best: self.best = x * x
        return x + self.best
class Smoothed:
    mean = 0.0
    def __call__(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x
        return x - self.mean
class Remembers:
    x = None
    def __call__(self, x):
        if self.x is None or self.x != x: self.x, self.y = x, np.sin(x)
        return self.y
def rarely(x): return x if x > 0 else x + rng.normal()
class Layer:
    def __call__(self, x):
        self.hidden = np.stack([x, x])
        self.hidden[0] = 2 * x
        self.part = self.hidden[1:]
        return self.hidden.sum() if x > 0 else self.part[0]
class Lazy:
    grid = None
    def __call__(self, x):
        if self.grid is None: self.grid = np.linspace(0, 1, 5)
        return self.grid.sum() * x if x > 0 else x
def totals(x):
    global k
    k += x
    return x if x > 0 else -x
def reseeds(x):
    np.random.seed(3)
    return x * np.random.rand() if x > 0 else x + np.random.rand()
def repeats(f): return lambda x: ad.fori_loop(0, 5, lambda i, s: s + f(x), 0.0)
"""


def assert_as_in_a_loop(function, rows):
    def made():
        _, namespace = fresh("None")
        exec(SEQUENCES, namespace)
        return eval(function, namespace)

    points, g = np.array([[2.0, 1.0, -1.0], [3.0, -2.0, 0.5]]), rows(made())
    found = [g(part) for part in points]
    np.testing.assert_allclose(np.ravel(found), list(map(made(), points.ravel())))


@quietly
@pytest.mark.parametrize("function", ["Latch()", "Best()", "Smoothed()", "Remembers()", "rarely"])
def test_state_that_depends_on_the_points(function, rows):
    assert_as_in_a_loop(function, rows)


@pytest.mark.parametrize(
    "function",
    [
        "Layer()",
        "Lazy()",
        "totals",
        "reseeds",
        "repeats(memoises)",
        "repeats(lambda x: recent() * x)",
    ],
)
def test_caches_scratch_space_and_totals_give_no_warning(function, rows):
    assert_as_in_a_loop(function, rows)


def test_an_assert_that_a_tool_has_rewritten_is_harmless(rows):
    def f(x):
        assert x < 10, "too large"
        return 2 * x

    assert list(rows(f)(X)) == [2, 4]


def _halving(x):
    dt = 1.0

    def body(i, s):
        nonlocal dt
        dt *= 0.5
        return s + dt * x

    return ad.fori_loop(0, 3, body, x) * dt


def _collecting(x):
    states = []
    ad.fori_loop(0, 3, lambda i, s: states.append(s) or s * x, x)
    return sum(states)


def _consuming(x):
    forces = iter([1.0, 1.0, 4.0])
    return ad.fori_loop(0, 3, lambda i, s: s * x + next(forces), x)


def _drawing(x):
    rng = np.random.default_rng(0)
    return ad.fori_loop(0, 3, lambda i, s: s * x + rng.normal(), x)


def _filling(x):
    weights, model = np.ones(2), types.SimpleNamespace(total=0.0)

    def body(state):
        weights[0] *= 2
        model.total = model.total + state[1]
        return state[0] + 1, state[1] * weights[0]

    return ad.while_loop(lambda state: state[0] < 3, body, (0, x))[1] + model.total


@quietly
@pytest.mark.parametrize("prepare", [ad.grad, lambda f: ad.grad(ad.adapt(f))])
@pytest.mark.parametrize("f", [_halving, _collecting, _consuming, _drawing, _filling])
def test_a_loop_body_with_side_effects_is_unrolled(f, prepare, rows):
    expected = [f(x + 1e-30j).imag * 1e30 for x in X]
    np.testing.assert_allclose(rows(prepare(f))(X), expected)


@pytest.mark.parametrize("prepare", [ad.grad, lambda f: ad.grad(ad.adapt(f))])
def test_a_loop_body_that_only_logs_stays_a_loop(prepare, rows):
    calls = []

    def f(x):
        return ad.fori_loop(0, 100, lambda i, s: calls.append(None) or s + np.sin(x), 0.0)

    np.testing.assert_allclose(rows(prepare(f))(X), 100 * np.cos(X))
    assert len(calls) < 10


def _penalised(x):
    try:
        return math.sqrt(x + 1) - 2
    except Exception:
        return 1e10


@quietly
def test_a_function_that_hides_a_tracers_error_is_run_itself(rows):
    assert list(rows(_penalised)(np.array([3.0, -5.0, 8.0]))) == [0, 1e10, 1]
    with pytest.raises(ad.LostDerivativeError):
        rows(ad.grad(_penalised))(X)


def test_a_penalty_does_not_turn_a_refusal_into_a_proof():
    with pytest.raises(ad.DualadError):
        verified.minimize(lambda x: _penalised(x[0]), [(-1, 4)], device="numpy")


def test_a_proof_counts_the_value_that_a_handler_gives():
    def f(x):
        try:
            return math.sqrt(x[0]) + 1
        except ValueError:
            return x[0] + 0.5

    assert -0.5 in verified.minimize(ad.adapt(f), [(-1, 4)], device="numpy").fun


@quietly
def test_the_rows_that_raise_take_the_handler(rows):
    def factor(a):
        try:
            return np.linalg.cholesky(a)[0, 0]
        except np.linalg.LinAlgError:
            return -1.0

    def logarithm(x):
        try:
            with np.errstate(invalid="raise"):
                return np.log(x)
        except FloatingPointError:
            return 0 * x - 100

    assert list(rows(factor)(np.array([4 * np.eye(2), -np.eye(2)]))) == [2, -1]
    assert list(rows(logarithm)(np.array([1.0, -1.0]))) == [0, -100]


def test_a_dict_subclass_that_is_passed_keeps_its_lookups():
    _, namespace = fresh("None")
    fast = ad.jit(lambda x, settings: x * settings["mass"])
    assert fast(2.0, namespace["scaled"]) == 4
    namespace["k"] = 3.0
    assert fast(2.0, namespace["scaled"]) == 6
