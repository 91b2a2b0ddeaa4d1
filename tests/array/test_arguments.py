"""Arguments as people hold them: pandas objects, float32, ints and nests."""

import numpy as np
import pandas as pd
import pytest

import dualad as ad
from array_cases import EXPRESSIONS, ON_FLOATS, X, function
from oracles import assert_close, differences

SERIES = pd.Series([0.7, 1.3, 2.1], list("abc"), name="p")
OTHER = pd.Series([5.0, np.nan, 2.0, 1.0], list("cbad"))
FRAME = pd.DataFrame(X[:, :3], [2, 0, 1], list("bca"))


def flat(y):
    return np.nan_to_num(np.ravel(y.to_numpy() if hasattr(y, "iloc") else y))


@pytest.mark.parametrize(
    "f",
    [
        lambda s: s["a"] * s.b + s.iloc[-1] * s.loc["c"],
        lambda s: np.exp(s)[["c", "a"]] + s[s > 1].sum(),
        lambda s: (s * OTHER).sum() + (OTHER - s).mean() + (s + OTHER)["c"],
        lambda s: s.std() + np.std(s) + s.var(ddof=0) + np.sum(s**2) + s.prod() + s.max(),
        lambda s: s.diff().dropna() * s.cumsum().shift(1),
        lambda s: s.values @ s.to_numpy() + np.linalg.norm(s) + s.dot(s[::-1]) + sum(s),
        lambda s: FRAME @ s + (FRAME * s).sum(axis=1),
        lambda s: (
            (s["a"] * FRAME["b"] - FRAME["c"].sort_index()).iloc[0] + (FRAME * s.a).std()["a"]
        ),
        lambda s: np.where(s > 1, s, 0.0) + np.clip(s, 1, 2).abs().to_numpy(),
        lambda s: sum(len(key) * value for key, value in s.items()) * len(s.index),
    ],
)
def test_a_series_keeps_its_meaning(f, mode):
    value, jacobian = ad.value_and_jacobian(lambda s: flat(f(s)), mode=mode)(SERIES)
    assert_close(value, flat(f(SERIES)))
    assert_close(jacobian, differences(lambda x: flat(f(pd.Series(x, SERIES.index))), SERIES), 1e-9)


def written(d):
    d = d.copy()
    d["a"] = d["b"].sort_index() * 2
    d.loc[0, "c"] = d.iat[0, 0] ** 2
    return d


@pytest.mark.parametrize(
    "f",
    [
        lambda d: d["a"] * d.b + d.loc[0, "c"],
        lambda d: (d - d.mean()) / d.std(),
        lambda d: (d**2).sum().sum() + d.T.iloc[0].max() + np.sum(d[["a", "b"]].to_numpy()),
        lambda d: d.T @ d + np.linalg.inv(d),
        lambda d: d * OTHER + sum(d[name].iloc[0] for name in d),
        written,
    ],
)
def test_a_frame_keeps_its_meaning(f, mode):
    value, jacobian = ad.value_and_jacobian(lambda d: flat(f(d)), mode=mode)(FRAME)
    assert_close(value, flat(f(FRAME)))
    expected = differences(lambda x: flat(f(pd.DataFrame(x, FRAME.index, FRAME.columns))), FRAME)
    assert_close(jacobian, expected, 1e-8)


def test_a_gradient_has_its_arguments_labels(mode):
    got = ad.grad(lambda p: (p["s"] ** 2).sum() + p["d"]["a"].sum(), mode=mode)(
        {"s": SERIES, "d": FRAME}
    )
    pd.testing.assert_series_equal(got["s"], 2 * SERIES)
    pd.testing.assert_frame_equal(got["d"], FRAME * 0 + [0, 0, 1])
    assert_close(
        ad.hessian(lambda s: s.a * s.b, mode=mode)(SERIES), [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    )
    assert ad.check_grad(lambda s: s.a * s.b, SERIES).ok


def test_pandas_data_in_batch(batch):
    def misfit(p, data, weights):
        return ((p[0] * data["a"] - data["b"]) ** 2).mean() + (p[1] * weights).std()

    got = batch(ad.grad(misfit), in_axes=(0, None, None))(X[:, :2], FRAME, SERIES)
    assert_close(got, [differences(lambda p: misfit(p, FRAME, SERIES), p) for p in X[:, :2]], 1e-9)


def test_other_methods_of_pandas_raise():
    for f in (
        lambda s: s.rolling(2),
        lambda s: s.shift(fill_value=1),
        lambda s: s.cummax(),
        OTHER[:3].where,
    ):
        with pytest.raises(ad.LostDerivativeError, match="pandas"):
            ad.grad(f)(SERIES)


@pytest.mark.parametrize("expression", EXPRESSIONS + ON_FLOATS)
def test_float32(expression):
    if "1e-13" in expression:
        return pytest.skip("this cut-off is below float32's rounding")
    f = function(expression)
    got = ad.jacobian(f)(X.astype(np.float32))
    assert got.dtype == np.float32
    assert_close(got, ad.jacobian(f)(X), 2e-3)


def test_conversions_between_types(mode):
    def f(x):
        return x[(x * 2).astype(int)[0]] * x.astype(np.float32)[0] + (x[None] @ x[:, None]).item()

    assert_close(ad.grad(f, mode=mode)([0.5, 3]), [4.0, 6.5])


@pytest.mark.parametrize("function", [np.mean, np.var, np.std])
def test_an_average_in_whole_numbers_is_refused(function):
    with pytest.raises(ad.LostDerivativeError, match="dtype=int"):
        ad.grad(lambda x: function(x, dtype=int) * x[0])([0.5, 3.5])
