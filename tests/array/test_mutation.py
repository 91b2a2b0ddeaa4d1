"""Writes and views mean what they mean in NumPy."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import dualad as ad
from dualad._array import views
from dualad._core.values import Primitive
from oracles import assert_close, complex_step, differences

X = np.array([[0.3, 0.6, 0.9], [1.2, 1.5, 1.8]])


def in_place_through_alias(x):
    y = x * 1
    alias = y
    y *= x
    return alias


def through_views(x):
    y = np.exp(x)
    row, turned = y[0], y.T
    row[1:] += x[1, :2]
    turned[0] = turned[1] * turned[2]
    return y * row


def recurrence(x):
    u = np.zeros(4, like=x)
    u[0] = x[0, 0]
    for i in range(1, 4):
        u[i] = u[i - 1] * x[1, i - 1] + 1
    return u * x[0, 0]


def overwritten_constants(x):
    w, index, total = np.ones(3), np.array([0, 1]), 0.0
    for _ in range(2):
        total = total + np.sum(w * x) + np.sum(x @ w) + np.sum(x[0][index] ** 2)
        w *= 2.0
        index += 1
    return total


def constant_written_then_changed(x):
    y, c = np.zeros_like(x), np.ones((2, 3))
    y[...] = c
    c[:] = 5.0
    return y * x


def last_write_wins(x):
    y = np.ones_like(x[0])
    y[[0, 0, 2]] = x[1]
    return y


def into_the_argument(x):
    x[0] *= x[1]
    x[x.real > 1.0] = 2.0 if x.dtype.kind == "f" else 2.0 + 0j
    return x


def with_out(x):
    y = np.empty_like(x)
    np.multiply(x, x, out=y)
    np.sum(y, axis=0, out=y[1])
    return y


def copies_are_apart(x):
    y = x * 1
    picked, copied, flattened, total = y[[0]], y.copy(), y.T.reshape(-1), y[0].sum(axis=0)
    kept = total
    total += 1
    y[:] = 0.0
    return picked * copied + flattened[:3] + kept


PROGRAMS = [
    *(in_place_through_alias, through_views, recurrence, overwritten_constants),
    *(constant_written_then_changed, last_write_wins, into_the_argument, with_out),
    copies_are_apart,
]


def by_complex_step(f, x):
    real_zeros = np.zeros
    with pytest.MonkeyPatch.context() as patch:  # a plain `like=` does not pass on its dtype
        patch.setattr(np, "zeros", lambda shape, like=None: real_zeros(shape, complex))
        return complex_step(f, x)


@pytest.mark.parametrize("f", PROGRAMS)
def test_program(f, mode):
    given = X.copy()
    value, jacobian = ad.value_and_jacobian(f, mode=mode)(given)
    assert_close(given, X, 0)
    assert_close(value, f(X.copy()))
    assert_close(jacobian, by_complex_step(f, X))


def test_programs_in_batch(batch, mode):
    given = np.stack([X, X + 0.01])
    results = batch(lambda x: tuple(ad.jacobian(f, mode=mode)(x) for f in PROGRAMS))(given)
    assert_close(given[0], X, 0)
    for f, got in zip(PROGRAMS, results, strict=True):
        assert_close(got, [by_complex_step(f, x) for x in given])


@pytest.fixture(params=[1, 10**9], ids=["blocks", "positions"])
def _either_write(request, monkeypatch):
    monkeypatch.setattr(views, "_LARGE", request.param)


def test_the_interior_of_a_large_grid(batch):
    def f(x):
        grid = np.sin(x[0] * np.arange(1200.0)).reshape(30, 40)
        edge = grid[0]
        grid[1:-1, 2:-1] += x[1] * grid[2:, 1:-2]
        grid[:, 3:] = grid[:, :-3] ** 2
        return np.sum(grid * np.arange(40)) + edge[5]

    x = np.array([0.3, 0.7])
    assert_close(batch(ad.grad(f))([x])[0], complex_step(f, x), 1e-11)
    assert complex_step(f, x) in ad.grad(f)(ad.Interval(x - 1e-12, x + 1e-12))


@pytest.mark.usefixtures("_either_write")
@settings(max_examples=100)
@given(st.data())
def test_random_views_and_writes(data):
    steps = []
    shapes = [np.empty((3, 4))]
    for _ in range(data.draw(st.integers(1, 8))):
        i = data.draw(st.integers(0, len(shapes) - 1))
        key = data.draw(arrays.basic_indices(shapes[i].shape, min_dims=1))
        action = data.draw(st.sampled_from(["view", "turn", "flatten", "set", "scale", "element"]))
        steps.append((action, i, key, data.draw(st.integers(0, 11))))
        if action in ("view", "turn", "flatten"):
            shapes.append(
                {"view": shapes[i][key], "turn": shapes[i].T}.get(action, shapes[i].ravel())
            )

    def f(x):
        held = [np.sin(x)]
        for action, i, key, j in steps:
            a, source = held[i], held[0][j // 4, j % 4] + x[0, 0]
            if action == "set":
                a[key] = source
            elif action == "scale":
                a[key] *= source
            elif action == "element":
                if a.size:
                    a[np.unravel_index(j % a.size, a.shape)] = source * source
            else:
                held.append(
                    a[key] if action == "view" else a.T if action == "turn" else a.reshape(-1)
                )
        return np.concatenate([a.ravel() for a in held])

    x = np.linspace(0.1, 1.2, 12).reshape(3, 4)
    for jacobian in (
        ad.sparse_jacobian(f)(x).toarray(),
        ad.jacobian(ad.checkpoint(f), mode="reverse")(x),
    ):
        assert_close(jacobian.reshape(-1, 3, 4), complex_step(f, x))
    for mode in ("forward", "reverse"):
        value, jacobian = ad.value_and_jacobian(f, mode=mode)(x)
        assert_close(value, f(x))
        assert_close(jacobian, complex_step(f, x))


def test_asarray_never_goes_stale():
    def write_to_original(x):
        alias = np.asarray(x)
        x[0] = 0.0
        return alias[0]

    def write_to_alias(x):
        np.asarray(x)[0] = 0.0
        return x[0]

    with pytest.raises(ad.LostDerivativeError, match="asarray"):
        ad.grad(write_to_original)([1.0, 2.0])
    with pytest.raises(ValueError, match="read-only"):
        ad.grad(write_to_alias)([1.0, 2.0])


def test_read_only_views_stay_read_only():
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(ad.Dual([1.0, 2.0], 1.0), (2, 2))[0, 0] = 1.0


def by_rows(x):
    u = np.zeros((40, 3), like=x) * x[0, 0]
    u[0] = x[0]
    for i in range(1, len(u)):
        u[i] = np.sin(u[i - 1]) * x[1]
        u[i, 0] += u[i // 2, [1, 2]] @ u[i - 1, :2] / 9
        u[i - 1, 1:] *= 0.9
    return u


def test_filling_by_rows(mode):
    assert_close(ad.jacobian(by_rows, mode=mode)(X), by_complex_step(by_rows, X))


def elements(x, n):
    u = np.zeros(n, like=x)
    for i in range(1, n):
        u[i] = u[i - 1] * x + 1
    return np.sum(u)


def rows(x, n):
    u = np.zeros((n, 3), like=x)
    for i in range(1, n):
        u[i] += u[i - 1] * x + 1
        np.add.at(u, ([i], [0]), x)
    return np.sum(u)


@pytest.mark.parametrize("fill", [elements, rows])
def test_filling_is_linear_work(fill, mode, monkeypatch):
    """Work is counted as the elements of all results."""
    work, bind = [], Primitive.bind

    def counting(*args):
        result = bind(*args)
        work[-1] += np.size(result)
        return result

    monkeypatch.setattr(Primitive, "bind", counting)
    for n in (100, 400):
        work.append(0)
        ad.grad(fill, mode=mode)(0.5, n)
    assert 3 * work[0] < work[1] < 4.5 * work[0]


def test_what_is_computed_from_zeros_like_can_be_written(mode):
    def f(x):
        u = np.exp(np.zeros_like(x)) + 1
        u[0] = x[1]
        return u * np.unique(np.ones_like(x))

    assert_close(ad.jacobian(f, mode=mode)([3.0, 4.0]), [[0, 1], [0, 0]])


def shuffled(shuffle):
    def f(x):
        y = x * 1.5
        result = shuffle(np.random.default_rng(1), y)
        return y if result is None else result

    return f


def swap_rows(rng, y):
    y[0], y[1] = y[1], y[0]


def reorder_rows(rng, y):
    y[...] = y[rng.permutation(len(y))]


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize(
    "shuffle",
    [
        lambda rng, y: rng.shuffle(y[:, 0]),
        lambda rng, y: rng.permutation(y),
        lambda rng, y: rng.permuted(y, axis=1),
        lambda rng, y: rng.choice(y, 2),
        lambda rng, y: random.Random(0).shuffle(y),  # This loses rows in NumPy too.
        swap_rows,
        reorder_rows,
    ],
)
def test_a_shuffle_gives_what_it_gives_in_numpy(shuffle, mode):
    x = np.arange(8.0).reshape(4, 2)
    value, jacobian = ad.value_and_jacobian(shuffled(shuffle), mode=mode)(x)
    assert_close(value, shuffled(shuffle)(x))
    assert_close(jacobian, differences(shuffled(shuffle), x), 1e-9)


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize(
    "shuffle",
    [
        lambda rng, y: rng.shuffle(y),
        lambda rng, y: rng.shuffle(y.T),
        lambda rng, y: rng.shuffle(y.reshape(8, 2, 3)[1:]),
        lambda rng, y: np.random.RandomState(0).shuffle(y),
    ],
)
def test_a_shuffle_of_rows_in_place_is_refused(shuffle):
    x = np.arange(48.0).reshape(6, 8)
    with pytest.raises(ad.LostDerivativeError, match=r"(?s)shuffle.*permutation"):
        ad.jacobian(shuffled(shuffle))(x)
    assert_close(shuffled(reorder_rows)(x), shuffled(np.random.Generator.shuffle)(x))


def test_a_function_with_the_name_of_one_in_scipy_gets_the_array():
    def _matmul_dispatch(x):
        return np.asarray(x).sum()

    assert list(ad.grad(_matmul_dispatch)([1.0, 2.0])) == [1, 1]
