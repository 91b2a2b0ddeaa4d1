"""The twins of `scipy.stats` have SciPy's values, and the derivatives of those."""

import pickle

import numpy as np
import pytest
import scipy.stats

import dualad as ad
from dualad.scipy import stats
from oracles import assert_close, differences

SHAPES = {
    **{"norm": [], "expon": [], "uniform": [], "t": [4.5], "lognorm": [0.7]},
    **{"gamma": [2.5], "chi2": [3.3], "beta": [2.5, 1.5]},
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_twin(call, x, mode, tolerance=1e-8):
    value, jacobian = ad.value_and_jacobian(lambda x: call(stats, x), mode=mode)(x)
    expected = call(scipy.stats, x)
    assert_close(value, expected)
    finite = np.isfinite(expected)
    assert_close(
        jacobian[finite], differences(lambda x: call(scipy.stats, x), x)[finite], tolerance
    )


@pytest.mark.parametrize("method", "pdf logpdf cdf logcdf sf logsf ppf isf".split())
@pytest.mark.parametrize("name", SHAPES)
def test_continuous(name, method, mode):
    points = np.array([0.1, 0.8] if method in ("ppf", "isf") else [-1.0, 0.5, 1.4, 9.0])

    def call(m, x):
        by_keyword = getattr(getattr(m, name), method)(points * x[0], *x[3:], loc=x[1], scale=x[2])
        return by_keyword + getattr(getattr(m, name)(*x[3:], x[1], x[2]), method)(points)

    assert_twin(call, np.array([1.1, 0.2, 1.7, *SHAPES[name]]), mode)


@pytest.mark.parametrize("method", "pmf logpmf cdf logcdf sf logsf".split())
def test_poisson(method, mode):
    counts = np.array([-1, 0, 1, 2.5, 3, 40])
    assert_twin(lambda m, x: getattr(m.poisson, method)(counts, x[0]), np.array([2.2]), mode)


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: m.multivariate_normal.logpdf(x[0], x[1], x[2:] + 3 * np.eye(3)),
        lambda m, x: m.multivariate_normal(x[0], x[2:] + 3 * np.eye(3)).pdf(x.reshape(5, 1, 3)),
        lambda m, x: m.multivariate_normal.pdf(x, mean=x[0], cov=x[1] + 1),
        lambda m, x: m.multivariate_normal.logpdf(x[0], x[1, 0], x[1, 1]),
        lambda m, x: m.multivariate_normal.logpdf(x, cov=x[2:] + 3 * np.eye(3)),
        lambda m, x: m.multivariate_normal(x[0], x[2:] + 3 * np.eye(3)).entropy(),
        lambda m, x: (
            m.dirichlet.logpdf(x[:2] / 3, x[2] + 1) + m.dirichlet(x[0]).pdf([0.2, 0.3, 0.5])
        ),
    ],
)
def test_multivariate(call, mode):
    assert_twin(
        lambda m, x: np.ravel(call(m, x)), np.random.default_rng(0).uniform(0.2, 1, (5, 3)), mode
    )


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (stats.norm.logcdf, -1e5, 1e5 + 1e-5),
        (lambda mu: stats.poisson.pmf(1, mu), 0.0, 1.0),
        (lambda x: stats.gamma.pdf(x, 2), 0.0, 1.0),
        (lambda a: stats.gamma.logpdf(-1.0, a) * 0 + stats.gamma.cdf(-1.0, a), 2.0, 0.0),
        (lambda scale: stats.norm.pdf(0.3, 0, scale), -1.0, np.nan),
        (stats.expon.ppf, -0.5, np.nan),
        (stats.uniform.isf, 1.5, np.nan),
        (lambda x: stats.t.logpdf(x, np.inf), 0.5, -0.5),
    ],
)
def test_edges(f, x, expected, mode):
    assert_close(ad.grad(f, mode=mode)(x), expected)


def test_the_normal_distribution_in_kernels(batch):
    points = np.array([[0.3, 2.0], [-1.0, 0.5]])
    got = batch(ad.grad(lambda x: stats.norm.cdf(x[0], scale=x[1])))(points)
    assert_close(got[:, 0], scipy.stats.norm.pdf(points[:, 0], scale=points[:, 1]))


def test_a_frozen_distribution_from_the_first_release_opens():
    text = (
        b"ccopy_reg\n_reconstructor\n(cdualad.scipy.stats\n_Frozen\nc__builtin__\nobject\nNtR"
        b"(dV_distribution\ncdualad.scipy.stats\ngamma\nsV_args\n(I2\ntsV_kwargs\n(dVscale\nI3\ns"
        b"sV_theirs\nNsb."
    )
    assert_close(ad.grad(pickle.loads(text).logpdf)(1.0), 1 - 1 / 3)


def test_the_rest_is_scipys():
    assert stats.norm(1, 2).mean() == 1
    assert stats.gamma.rvs(2, random_state=0) == scipy.stats.gamma.rvs(2, random_state=0)
    assert stats.kstest is scipy.stats.kstest
    assert pickle.loads(pickle.dumps(stats.cauchy)) is stats.cauchy
    assert pickle.loads(pickle.dumps(stats.cauchy(2))).median() == 2
