"""All of SciPy's distributions, and what `adapt` does with them and with its other statistics."""

import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from scipy.stats._distr_params import distcont, distdiscrete

import dualad as ad
from dualad.scipy import stats
from oracles import assert_close, differences
from twin_oracle import assert_same, assert_same_in_kernels

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

#: Their densities are compiled code.
REFUSED = """ksone kstwo kstwobign landau levy_stable nchypergeom_wallenius poisson_binom
    studentized_range""".split()
#: SciPy takes long over their quantiles or moments.
SLOW = """argus exponnorm exponpow kappa3 foldnorm gausshyper genhyperbolic geninvgauss
    kappa4 norminvgauss powerlognorm powernorm recipinvgauss rel_breitwigner vonmises
    vonmises_line""".split()
EXAMPLES = {name: shapes for name, shapes in distcont + distdiscrete if isinstance(name, str)}
DATA = np.random.default_rng(0).uniform(0.3, 1.5, 12)


def assert_slope(call, tolerance=2e-6):
    """`call` takes the module and a step along a line."""
    expected = np.asarray(call(scipy.stats, 0.0))
    finite = np.isfinite(expected)
    slopes = differences(lambda t: np.asarray(call(scipy.stats, t))[finite], 0.0, 1e-3)
    for mode in ("forward", "reverse"):
        found = ad.value_and_jacobian(lambda t: np.stack(call(stats, t))[finite], mode=mode)(0.0)
        np.testing.assert_allclose(found[0], expected[finite], 1e-7, 1e-10)
        np.testing.assert_allclose(found[1], slopes, tolerance, tolerance * 0.1)


def sweep(name, shapes, moments=True):
    theirs = getattr(scipy.stats, name)
    is_discrete = isinstance(theirs, scipy.stats.rv_discrete)
    moves = [
        0 if info.integrality else 0.1 / (i + 1) for i, info in enumerate(theirs._shape_info())
    ]
    x = theirs.ppf(0.37, *shapes)

    def call(m, t):
        moved = [
            shape + move * t if move else shape for shape, move in zip(shapes, moves, strict=True)
        ]
        d = getattr(m, name)
        if is_discrete:
            found = [d.pmf(x, *moved), d.logpmf(x, *moved), d.cdf(x, *moved), d.logsf(x, *moved)]
            return [*found, *d.stats(*moved), d.entropy(*moved) if name != "zipf" else 0 * t]
        args = *moved, 0.03 * t, 1 + 0.02 * t
        found = [getattr(d, method)(x, *args) for method in ("pdf", "logpdf", "cdf", "logsf")]
        if moments and name not in SLOW:
            found += d.ppf(0.8 + 0.01 * t, *args), *d.stats(*args)
        return found

    assert_slope(call)


@pytest.mark.exhaustive(every=5)
@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in REFUSED])
def test_every_distribution(name):
    sweep(name, EXAMPLES[name])


@pytest.mark.parametrize("name", ["kstwobign", "landau"])
def test_compiled_densities_are_refused(name):
    with pytest.raises(ad.LostDerivativeError, match=f"stats.{name}.pdf"):
        ad.grad(getattr(stats, name).pdf)(1.0)
    assert_close(ad.grad(getattr(stats, name).cdf)(1.0), getattr(scipy.stats, name).pdf(1.0))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("genextreme", [0]), ("genpareto", [0]), ("skewnorm", [0]), ("kappa4", [0, 0])],
)
def test_shapes_at_which_scipy_takes_a_short_cut(name, shapes):
    sweep(name, shapes, moments=name != "genextreme")


def test_mean_of_the_extreme_value_distribution_at_zero():
    expected = mp.diff(lambda c: (1 - mp.gamma(1 + c)) / c, 0, h=1e-5)
    assert_close(ad.grad(stats.genextreme.mean)(0.0), float(expected), 1e-8)


@pytest.mark.parametrize(
    "f", [lambda s: stats.pearson3.pdf(0.3, s), lambda nc: stats.ncx2.logpdf(1.0, 2.0, nc)]
)
def test_other_short_cuts_are_refused(f):
    with pytest.raises(ad.LostDerivativeError):
        ad.grad(f)(0.0)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda p: stats.binom.pmf(1, 5, p), 0.0, 5),
        (lambda p: stats.bernoulli.pmf(0, p), 1.0, -1),
        (lambda loc: stats.expon.moment(2, loc), 0.0, 2),
        (lambda b: stats.truncexpon.ppf(1.0, b), 2.0, 1),
        (lambda a: stats.truncnorm.logpdf(41.0, a, np.inf), 40.0, 40.02496884720726),
        (lambda k: stats.mielke.entropy(k, 4.6), 1.0, 0.32873645275501245),  # by mpmath
        (lambda c: stats.weibull_min.logpdf(1.0, c), -1.0, np.nan),
        (lambda c: stats.weibull_min.cdf(-1.0, c), 2.0, 0),
        (lambda mu: mu * stats.poisson.ppf(0.5, mu), 3.2, 3),
    ],
)
def test_edges(f, x, expected, mode):
    assert_close(ad.grad(f, mode=mode)(x), expected, 1e-10)


def test_third_derivative_of_an_implicit_quantile():
    """The cosine distribution's functions are compiled in SciPy."""

    def quantile(q):
        return mp.findroot(lambda x: (mp.pi + x + mp.sin(x)) / (2 * mp.pi) - q, 0)

    assert_close(ad.derivative(stats.cosine.ppf, 3)(0.7), float(mp.diff(quantile, 0.7, 3)), 1e-10)


class Parabola(scipy.stats.rv_continuous):
    def _pdf(self, x, c):
        return (1 + c * x * x) / (1 + c / 3)


PARABOLA, LIFE = Parabola(a=0, b=1), scipy.stats.weibull_min(1.5, scale=2)
UNDER_ADAPT = {
    "frozen outside": lambda x: (LIFE.logsf(x), LIFE.ppf(x / 2)),
    "frozen inside": lambda x: scipy.stats.fisk(3 + x[0], scale=x[1]).interval(x[2] / 2),
    "broadcast": lambda x: scipy.stats.chi(x[:2, None] * [[1], [-1]], scale=x[2:5]).logpdf(1.0),
    "moments": lambda x: (
        *scipy.stats.lognorm.stats(x[0] / 2, x[1], x[2], "mvsk"),
        scipy.stats.beta.moment(5, *x[:4]),
        scipy.stats.truncnorm(-x[0], np.inf, x[1]).std(),
        scipy.stats.t.entropy(x[:2], scale=x[2]),
    ),
    "a subclass": lambda x: (PARABOLA.cdf(x[0] / 2, x[1]), PARABOLA(x[1]).entropy()),
    "draws": lambda x: (
        scipy.stats.gamma.rvs(2.0, x[0], x[1], 3, random_state=1),
        scipy.stats.weibull_min(x[0]).rvs(3, random_state=1),
    ),
    "fit": lambda x: scipy.stats.norm.fit(x),
    "kernel density": lambda x: (
        scipy.stats.gaussian_kde(x.reshape(2, 6), x[0])(DATA.reshape(2, 6)),
        scipy.stats.gaussian_kde(DATA).logpdf(x),
    ),
    "multivariate": lambda x: (
        scipy.stats.multivariate_t(x[:2], np.eye(2) + x[2] - DATA[2], x[3]).logpdf(DATA[:2] / 2),
        scipy.stats.matrix_normal.logpdf(
            x[:6].reshape(2, 3), None, np.eye(2) + x[6] - DATA[6], np.eye(3)
        ),
        scipy.stats.multivariate_normal(x[:2], np.diag(x[2:4])).cov,
        scipy.stats.dirichlet(x[:3]).entropy(),
        scipy.stats.multinomial(3, x[:3] / np.sum(x[:3])).pmf([[1, 0, 2], [1, 1, 2]]),
    ),
    "powers of 0 and 2": lambda x: (
        scipy.stats.boxcox_llf(x[0] - DATA[0], x),
        scipy.stats.yeojohnson(x - 1, x[0] - DATA[0]),
        scipy.stats.yeojohnson_llf(x[0] - DATA[0] + 2, x - 1),
    ),
}


@pytest.mark.parametrize("name", UNDER_ADAPT)
def test_under_adapt(name):
    steps = np.random.default_rng(1).normal(size=(12, 2))

    def f(t):
        return UNDER_ADAPT[name](DATA + steps @ t)

    assert_same(ad.adapt(f), f, np.zeros(2), 1e-6, value_tolerance=1e-8)


def test_draws_by_rejection_are_refused_in_a_shape():
    with pytest.raises(ad.LostDerivativeError, match=r"gamma\.rvs"):
        ad.grad(stats.gamma.rvs)(2.0)


#: The arguments after the data
STATISTICS = {
    **dict.fromkeys(
        """circmean circstd circvar differential_entropy entropy expectile gmean gstd gzscore hmean
        iqr jarque_bera kstat kstatvar kurtosis lmoment median_abs_deviation sem skew tmax tmean
        tmin tsem tstd tvar variation zscore""".split(),
        (),
    ),
    **dict.fromkeys(
        """bartlett energy_distance f_oneway levene linregress pearsonr theilslopes
        ttest_ind ttest_rel wasserstein_distance zmap""".split(),
        (DATA[::-1] ** 2,),
    ),
    **dict.fromkeys(
        "boxcox pmean quantile scoreatpercentile trim_mean ttest_1samp".split(), (0.3,)
    ),
    "moment": (3,),
}


@pytest.mark.exhaustive(every=4)
@pytest.mark.parametrize("name", STATISTICS)
def test_statistics(name):
    def call(m, t):
        found = getattr(m, name)(DATA + t * np.sin(np.arange(12)) / 10, *STATISTICS[name])
        return list(found) if np.iterable(found) else [found]

    assert_slope(call)


@pytest.mark.parametrize(
    "f",
    [
        lambda v: stats.weibull_min.logpdf(DATA, v[0], scale=v[1]).sum(),
        lambda v: stats.genextreme(v[0] - 0.5).cdf(v[1]) + stats.lognorm.var(v[0], scale=v[1]),
        lambda v: stats.truncnorm.logpdf(1.0, -v[0], np.inf, v[1]),
    ],
)
def test_in_kernels(f):
    assert_same_in_kernels(f, np.array([[0.5, 1.3], [0.8, 0.7]]))
