"""A traced Series or DataFrame means what a plain one does, or raises. pandas is the oracle."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad._array.registering import implements
from dualad._array.registry import FUNCTIONS
from oracles import assert_close, differences

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

# The labels are whole numbers out of order, so that a position cannot pass for a label.
S = pd.Series([0.7, 0.9, 0.2, 1.4], [2, 0, 3, 1])
T = pd.Series([1.0, 2.0, 3.0, 5.0], [3, 2, 1, 0])
D = pd.DataFrame([[2, 0.3, 0.1], [0.4, 3, 0.2], [0.6, 0.5, 4]], [2, 0, 1], [1, 2, 0])
HOLE = pd.Series([1, np.nan, 1, 1], S.index)
NAMED = pd.DataFrame({"a": [1.0, 2.0, 4.0], "b": [0.5, 1.5, 0.25]})


def contents(y):
    """The labels and the numbers of a result, which may be traced."""
    if isinstance(y, list | tuple):
        parts = list(map(contents, y))
        return [labels for labels, _ in parts], [x for _, numbers in parts for x in numbers]
    if isinstance(y, pd.Series | pd.DataFrame):
        return [list(axis) for axis in y.axes], [y.to_numpy()]
    return np.shape(y), [y]


def traced(f, x):
    """What `contents` gives for `f(x)` while `x` is traced."""
    return ad.grad(lambda x: (0.0, contents(f(x))), has_aux=True)(x)[1]


def assert_same(f, x):
    (labels, numbers), (wanted_labels, wanted) = traced(f, x), contents(f(x.copy()))
    assert labels == wanted_labels
    for a, b in zip(numbers, wanted, strict=True):
        np.testing.assert_allclose(np.asarray(a, complex), np.asarray(b, complex), 1e-9, 1e-12)


def assert_same_with_slopes(f, x, mode):
    def flat(x):
        return np.concatenate([np.nan_to_num(1.0 * np.ravel(y)) for y in contents(f(x))[1]])

    def like(numbers):
        return 0 * x + numbers

    assert_same(f, x)
    assert_close(ad.jacobian(flat, mode=mode)(x), differences(lambda v: flat(like(v)), x), 1e-7)


FORMS = [
    *((x, lambda x: (x,)) for x in (S, S * HOLE, D, D.where(D != 0.2))),
    *((x, lambda x: (x, 1)) for x in (S * HOLE, D.where(D != 0.2))),
    *((x, lambda x: (x, 0, 1)) for x in (S, D)),
    (S, lambda x: (x, 2)),
    (S, lambda x: (x, [0, 2])),
    (S, lambda x: (x, T.copy())),
    (S, lambda x: (T.copy(), x, x)),
    (S, lambda x: ([x, T],)),
    (S, lambda x: (T.copy(), x.to_numpy())),
    (S, lambda x: (T.copy(), x[2], x[1])),
    (D, lambda x: (x, T[[0, 1, 2]])),
]
# These give arbitrary numbers, signs or objects that are no numbers, or they write to an argument.
UNCOMPARED = "empty eig eigh qr svd result_type copyto put place fill_diagonal".split()
UNCOMPARED += ["shares_memory", "may_share_memory"]


@pytest.mark.parametrize(
    "function",
    [f for f in FUNCTIONS if not f.__name__.startswith(tuple(UNCOMPARED))],
    ids=lambda f: f"{f.__module__}.{f.__name__}",
)
def test_each_function_of_numpy(function):
    """A form counts if it means something for arrays, where it must agree with NumPy too."""

    def on_arrays(v):
        return function(*(a.to_numpy() if hasattr(a, "iloc") else a for a in form(v)))

    for x, form in FORMS:
        with warnings.catch_warnings(action="ignore"):
            try:
                if function.__name__ == "lstsq" and x.isna().any(axis=None):
                    continue  # LAPACK would print a complaint.
                contents(function(*form(x.copy())))
                assert_same(on_arrays, x)
            except Exception:
                continue
            try:
                assert_same(lambda v, form=form: function(*form(v)), x)
            except ad.LostDerivativeError:
                assert function in (np.argsort, np.clip, np.lexsort, np.unstack)


def test_a_function_that_is_on_no_list_is_refused(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, np.trim_zeros, None)
    implements(np.trim_zeros)(lambda x: x)
    assert ad.grad(lambda x: np.trim_zeros(x)[0])([1.0]) == 1
    with pytest.raises(ad.LostDerivativeError, match=r"trim_zeros.*to_numpy"):
        ad.grad(lambda x: np.trim_zeros(x)[0])(S)


def centred(s):
    return s - s.loc[0]


def in_place(s):
    s = s.copy()
    alias = s
    alias += T[:3]
    alias *= 2
    return s


def assigned(key, item, indexer=None):
    def f(x):
        x = copy.deepcopy(x)
        (getattr(x, indexer) if indexer else x)[key] = item(x)
        return x

    return f


@pytest.mark.parametrize(
    "f",
    [
        lambda s: s.to_numpy()[np.argmax(s * HOLE)] + s.iloc[(s * HOLE).argmin()],
        lambda s: np.cumprod(s * HOLE) + np.amax(s * HOLE) - np.amin(a=s * HOLE),
        lambda s: (s * HOLE).cumsum(skipna=False) + (s * HOLE).sum(skipna=True),
        lambda s: np.flip(s) * T + np.take(s, [1, 0], 0).sum() + np.repeat(s, 2).std(),
        lambda s: np.any(0 * s * HOLE) + np.all(s * HOLE) * s[np.argsort(s)[0]],
        lambda s: np.clip(T, s[1], 2 * s[1]).std() + np.clip(s, 1, 0.5) + s.clip(np.nan, 1),
        lambda s: np.clip(s.to_numpy(), None, T / 4) * T + np.clip(s, max=HOLE / 2),
        lambda s: np.modf(3 * s)[0] * T + divmod(s, 0.32)[1],
        lambda s: np.add.accumulate(s) * T + np.add.reduce(s),
        lambda s: np.divide(1, s, out=np.zeros_like(s), where=s.to_numpy() > 0.5) * T,
        lambda s: s[lambda v: v > 0.8].sum() + s.loc[lambda v: v < 0.8],
        lambda s: s * ad.stop_gradient(0 * s + T).std() + ad.stop_gradient(0 * s + T),
        lambda s: s.rename({0: 2}) * T.rename({1: 2}),
        lambda s: s * isinstance(s, pd.Series),
        lambda s: s.rename({0: "power", 1: "columns"}).power * s.rename({1: "columns"}).columns,
        lambda s: [(D @ s[[0, 1, 2]]).sum(), T @ s, T.dot(s)],
        lambda s: np.add(s.to_numpy(), T, dtype=float).std() + np.add(s[0], T, dtype=float),
        lambda s: ad.primitive(np.multiply, partials=[lambda a, b: b, lambda a, b: a])(s, T) + T,
        lambda s: ad.primitive(centred, jvp=lambda x, v: (centred(*x), centred(*v)))(s) * T,
        lambda s: ad.primitive(centred, vjp=lambda x: ad.vjp(centred, x))(s) * T,
        lambda s: np.average(s, weights=T) + np.corrcoef(s, T)[0, 1] + np.where(s > 0.8, s, T),
        lambda s: (s * HOLE).dropna() * np.maximum.reduce(s * HOLE),
        in_place,
        assigned([0, 1], lambda s: 2 * s[[1, 0]], "iloc"),
        assigned([0, 1], lambda s: 2 * s[[1, 0]], "loc"),
        assigned(S > 0.8, lambda s: T * s[0]),
        assigned(7, lambda s: s[0] ** 2),
    ],
)
def test_series(f, mode):
    assert_same_with_slopes(f, S, mode)


@pytest.mark.parametrize(
    "f",
    [
        lambda d: (d * d).sum().sum() + d / (d + d.T.T) + np.hypot(d, NAMED),
        lambda d: np.cumsum(d) + np.mean(d) + np.sum(d, axis=0) + np.std(d, 0),
        lambda d: np.transpose(d).sum() + np.ptp(d, axis=1) + np.maximum.reduce(d).a,
        lambda d: np.maximum(NAMED * 1.1, d**2) - d.mean(numeric_only=True),
        lambda d: d.rename(columns={"a": "name"}).name,
        lambda d: d[(d > 0.7).all(axis=1)],
        lambda d: d * d[::-1] + d / d.sum() - d.iloc[0],
        lambda d: d.T @ d,
        lambda d: np.squeeze(d[["a"]]) * np.sum(d, axis=1),
        assigned("c", lambda d: d.a * d.b),
        assigned(["a", "b"], lambda d: d[["b", "a"]]),
        assigned((slice(None), ["a", "b"]), lambda d: 2 * d[["b", "a"]], "loc"),
        assigned(NAMED > 1.2, lambda d: 0.0),
        assigned(0, lambda d: d.sum()[::-1], "loc"),
    ],
)
def test_frames(f, mode):
    assert_same_with_slopes(f, NAMED, mode)


@pytest.mark.parametrize(
    "f",
    [
        lambda s: T.add(s[:3], fill_value=0),
        lambda s: T.sub(s.sort_index(ascending=False), fill_value=0),
        lambda s: T.sub((s * HOLE).sort_index(ascending=False), fill_value=0),
        lambda s: T.where(T > 2, s),
        lambda s: (T * HOLE).fillna(s),
        lambda s: D.mul(s[[0, 1, 2]], axis=0),
        lambda s: D.assign(new=s).new,
        lambda s: pd.Series(s, [0, 1]),
        lambda s: pd.DataFrame({"a": s, "b": T}).a,
        lambda s: pd.concat([s, T]),
        lambda s: T.corr(s),
        lambda s: s.sum(min_count=9),
        lambda s: s * bool(s.hasnans),
        lambda s: np.add(s, T, where=True, dtype=float),
    ],
)
def test_what_pandas_itself_does_with_one_is_right_or_refused(f):
    try:
        assert_same(f, S)
    except ad.LostDerivativeError as error:
        assert "test_pandas" in str(error)  # noqa: PT017


def test_under_batch(batch):
    def f(x):
        s = x * S * HOLE
        return np.amax(s) + np.cumprod(s).sum() + np.clip(s, 0, 1).mean() + (s > 1).any()

    points = np.array([[0.5, 2, 1.25, 0.1], [3, 1, 2, 0.7]])
    assert_close(batch(ad.grad(f))(points), [differences(f, x) for x in points], 1e-8)


LABELS = st.lists(st.integers(0, 4), min_size=1, max_size=4)


@settings(max_examples=40)
@given(LABELS, LABELS, st.sampled_from([np.subtract, np.power, np.multiply]))
def test_any_labels_are_aligned_as_pandas_aligns_them(left, right, ufunc):
    a, b = (pd.Series(1.5 + np.arange(len(labels)), labels) for labels in (left, right))
    assert_same(lambda a: [ufunc(a, b), ufunc(b, a), np.sum(ufunc(a, a))], a)
