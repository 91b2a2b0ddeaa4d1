"""The verdict on a function, judged here by runs on plain floats that stand in for traces."""

import cProfile
import operator
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualad._array.boundary import call_traced
from dualad._compiler.purity.examination import Verdict, examine, without_side_effects
from state_cases import CHANGES, MOVING, STEADY, UNKNOWN, UNREPEATABLE, fresh


def examined(f):
    """The examination of `f`, and the number of runs that it took."""
    runs = []
    found = examine(f, lambda: runs.append(None) or f(1.0), operator.eq)
    return found, len(runs)


@pytest.fixture(autouse=True)
def _global_generators():
    states = np.random.get_state(), random.getstate()  # noqa: NPY002
    yield
    np.random.set_state(states[0])  # noqa: NPY002
    random.setstate(states[1])


@pytest.mark.parametrize(("function", "change"), CHANGES)
def test_a_trace_holds_until_what_it_read_changes(function, change):
    f, namespace = fresh(function)
    found, _ = examined(f)
    assert (found.verdict, found.reason, found.result) == (Verdict.REUSABLE, "", 2)
    assert found.holds()
    assert found.holds(f)
    exec(change, namespace)
    assert not found.holds()
    assert f(1.0) == 3


@pytest.mark.parametrize(("function", "elsewhere"), STEADY)
def test_a_harmless_function_is_run_once(function, elsewhere):
    f, namespace = fresh(function)
    found, runs = examined(f)
    assert (found.verdict, found.reason, found.result, runs) == (Verdict.REUSABLE, "", 2, 1)
    f(1.0)
    exec(elsewhere, namespace)
    assert found.holds()


def test_a_function_that_seeds_the_global_generators_is_a_constant():
    f, _ = fresh("seeds")
    found, _ = examined(f)
    np.random.rand()  # noqa: NPY002
    assert found.holds()


def test_a_draw_before_seeding_depends_on_the_generator():
    f, _ = fresh("lambda x: [np.random.rand() * x, np.random.seed(0)][0]")
    f(1.0)
    found, _ = examined(f)
    np.random.rand()  # noqa: NPY002
    assert not found.holds()
    assert examined(f)[0].verdict is Verdict.MOVING


@pytest.mark.parametrize(("function", "named"), UNKNOWN)
def test_what_is_not_known_is_not_reused(function, named):
    found, _ = examined(fresh(function)[0])
    assert (found.verdict, found.result) == (Verdict.FOR_THIS_CALL, 2)
    assert named in found.reason
    assert not found.holds()


@pytest.mark.parametrize(("function", "named"), MOVING)
def test_moving_state_is_left_as_it_was_found(function, named):
    def calls(is_examined):
        f, _ = fresh(function)
        np.random.seed(1)  # noqa: NPY002
        random.seed(1)
        if is_examined:
            found, _ = examined(f)
            assert found.verdict is Verdict.MOVING
            assert named in found.reason
        return [f(float(x)) for x in range(1, 6)]

    assert calls(True) == calls(False)


@pytest.mark.parametrize("function", UNREPEATABLE)
def test_fresh_randomness_is_moving(function):
    assert examined(fresh(function)[0])[0].verdict is Verdict.MOVING


def test_a_profiler_keeps_its_hook():
    seeded, unseeded = (fresh(f"lambda x: np.random.default_rng({x}).random()")[0] for x in (7, ""))
    with cProfile.Profile() as profile:
        verdicts = [examined(f)[0].verdict for f in (seeded, unseeded)]
        helper, _ = fresh("helper")
        helper(1.0)
    assert verdicts == [Verdict.REUSABLE, Verdict.MOVING]
    assert any(entry.code is helper.__code__ for entry in profile.getstats())


def test_state_that_is_back_after_two_paths_is_moving():
    f, namespace = fresh("flips")
    found = examine(f, lambda: [call_traced(f, x) for x in (1.0, 2.0)], operator.eq)
    assert (found.verdict, namespace["k"]) == (Verdict.MOVING, 2)


def test_a_failed_run_is_undone():
    f, namespace = fresh("lambda x: rng.random() / (stack.pop() - 1)")
    with pytest.raises(ZeroDivisionError):
        examined(f)
    assert len(namespace["stack"]) == 99
    assert namespace["rng"].random() == np.random.default_rng(0).random()


def test_other_objects_with_the_same_contents_are_no_change():
    f, namespace = fresh("lambda x, settings: settings.k * x")
    make = namespace["Slots"]
    found = examine((f, [make(2.0)]), lambda: None, operator.eq)
    assert found.holds((f, [make(2.0)]))
    assert not found.holds((f, [make(3.0)]))


@pytest.mark.parametrize(
    ("function", "verdict"),
    [
        ("lambda x, norm=stats.norm: norm.logpdf(x)", Verdict.REUSABLE),
        ("lambda x, prior=stats.gamma(2.0): prior.logpdf(x)", Verdict.REUSABLE),
        ("lambda x: stats.norm.rvs(random_state=7) * x", Verdict.REUSABLE),
        ("lambda x: stats.qmc.Sobol(1, seed=7).random(1)[0, 0] * x", Verdict.REUSABLE),
        ("lambda x: scipy.special.logsumexp([x, scipy.constants.g])", Verdict.REUSABLE),
        ("lambda x, f=scipy.interpolate.CubicSpline([0, 1], [0, 1]): f(x)", Verdict.REUSABLE),
        ("lambda x, f=scipy.interpolate.interp1d([0, 1], [0, 1]): f(x)", Verdict.REUSABLE),
        ("lambda x, a=scipy.sparse.eye_array(2).tocsr(): (a @ [x, x])[0]", Verdict.REUSABLE),
        ("lambda x, kde=stats.gaussian_kde([1.0, 2.0]): kde(x)[0]", Verdict.REUSABLE),
        ("lambda x, kde=stats.gaussian_kde([1.0, 2.0]): kde.resample(1)[0, 0]", Verdict.MOVING),
        ("lambda x: stats.bernoulli.rvs(0.999) * x", Verdict.MOVING),
        ("lambda x: (stats.Normal().sample() < 9) * x", Verdict.MOVING),
        ("lambda x: (stats.qmc.Sobol(1).random(1)[0, 0] < 1) * x", Verdict.MOVING),
        ("lambda x, points=stats.qmc.Halton(1, seed=0): points.random(1)[0, 0]", Verdict.MOVING),
        ("lambda x: x if k else scipy.sparse.load_npz('a.npz')", Verdict.FOR_THIS_CALL),
        ("lambda x: x if k else scipy.io.loadmat('a.mat')", Verdict.FOR_THIS_CALL),
        ("lambda x: frame.a.sum() * frame['b'].to_numpy()[0] * x", Verdict.REUSABLE),
        ("lambda x: pandas.Timestamp('now').year * x", Verdict.FOR_THIS_CALL),
        ("lambda x, urn=sampling.DiscreteAliasUrn(np.ones(99999)): urn.rvs() * x", Verdict.MOVING),
        ("lambda x: frame.sample(1).b.sum() * x", Verdict.MOVING),
        ("lambda x: frame.query('a < @k').a.sum() * x", Verdict.FOR_THIS_CALL),
        ("lambda x: x if k else pandas.read_csv('a.csv')", Verdict.FOR_THIS_CALL),
    ],
)
def test_libraries(function, verdict):
    pandas, stats = pytest.importorskip("pandas"), pytest.importorskip("scipy.stats")
    _, namespace = fresh("None")
    frame = pandas.DataFrame({"a": [1.0, 2.0], "b": [1, 1], "c": ["x", "y"]})
    namespace |= {"scipy": __import__("scipy"), "stats": stats, "pandas": pandas, "frame": frame}
    namespace["sampling"] = pytest.importorskip("scipy.stats.sampling")
    found, _ = examined(eval(function, namespace))
    assert found.verdict is verdict, found.reason
    np.random.rand()  # noqa: NPY002
    assert found.holds() == (verdict is Verdict.REUSABLE)
    frame.loc[0, "a"] = 5.0
    assert "frame" not in function or not found.holds()


def test_the_precision_of_mpmath_is_state():
    f, namespace = fresh("lambda x: float(mpmath.pi) * x")
    found, _ = examined(f)
    with namespace["mpmath"].workdps(3):
        assert not found.holds()
    assert found.holds()


_PLACES = ["n", "d['n']", "d[key]", "o.n", "o.d['n']", "a[0]", "m.n", "cell[0]"]
_WRITES = ["{0} += 1", "{0} = {0} + 1", "{0} = 1 + {0}", "{0} += 1 if x else 2", "{0} -= len([x])"]
_READS = ["{0}", "max({0}, 0)", "[{0}][0]", "(lambda: {0})()", "(0 if not x else {0})", "1 + {0}"]
_PROGRAM = """
import types, numpy as np
n, key, d, a, cell = 0, "n", {{"n": 0}}, np.zeros(1), [0]
o, m = types.SimpleNamespace(n=0, d={{"n": 0}}), types.ModuleType("m")
m.n = 0
def f(x):
    global n
    {0}
    return x * {1}
"""


@given(*map(st.sampled_from, (_WRITES, _PLACES, _READS, _PLACES)))
def test_a_counter_is_reused_only_if_calls_agree(write, written, read, source):
    namespace = {}
    exec(_PROGRAM.format(write.format(written), read.format(source)), namespace)
    f = namespace["f"]
    found, _ = examined(f)
    if f(1.0) != f(1.0):
        assert found.verdict is Verdict.MOVING
    elif (written, source) == ("o.n", "m.n"):
        return  # The two attributes have one name, so the counter is taken to be read.
    elif write == _WRITES[0] and not {written, source} <= {"d['n']", "d[key]"}:
        assert found.verdict is Verdict.REUSABLE


@pytest.mark.parametrize(
    "function", ["logs", "counts_calls", "fit.loss", "anneals", "uses_scratch", "memoises"]
)
def test_the_writes_of_a_loop_body_are_undone(function):
    f, namespace = fresh(function)
    text = "history, calls, nested, tally, counts, scratch, memo, vars(space), vars(fit)"
    before = repr(eval(text, namespace))
    result, reason = without_side_effects(f, lambda: f(1.0))
    assert result is None
    assert reason
    assert repr(eval(text, namespace)) == before


@pytest.mark.parametrize("function", ["lambda x: next(batches)", "lambda x: rng.random()"])
def test_a_loop_body_uses_nothing_up(function):
    (f, _), (untouched, _) = fresh(function), fresh(function)
    assert without_side_effects(f, lambda: f(1.0))[1]
    assert [f(1.0) for _ in range(3)] == [untouched(1.0) for _ in range(3)]


@pytest.mark.parametrize(
    "function",
    [
        "model",
        "guarded",
        "imports",
        "ad.grad(lambda x: x * x)",
        "lambda x: recent() * x",
        "lambda x: run.gain * x",
    ],
)
def test_a_loop_body_without_effects_is_accepted(function):
    f, _ = fresh(function)
    assert without_side_effects(f, lambda: f(1.0)) == (2, None)


@pytest.mark.parametrize(("after", "is_accepted"), [("0", True), ("len(history)", False)])
def test_a_loop_body_may_write_to_what_the_function_never_reads(after, is_accepted):
    f, namespace = fresh(f"lambda x: logs(x) + 0 * {after}")
    body, reasons = namespace["logs"], []
    examine(
        f, lambda: reasons.append(without_side_effects(body, lambda: body(1.0))[1]), operator.eq
    )
    assert (reasons[0] is None) == is_accepted
