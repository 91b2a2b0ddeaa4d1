"""SciPy's searches by comparisons get the derivative of what they seek, or a refusal."""

import numpy as np
import pytest
import scipy.integrate as si
import scipy.optimize as so

import dualad as ad
from dualad.scipy import optimize


def bowl(z, p):
    """Its minimum is p - p log p, at log p."""
    return np.exp(z) - p * z


def slope(z, p):
    return np.exp(z) - p


SEARCHES = {
    "brent": lambda p: so.minimize_scalar(bowl, args=(p,)).x,
    "golden": lambda p: so.minimize_scalar(lambda z: bowl(z, p), (0, p), method="golden").x,
    "bounded": lambda p: so.minimize_scalar(bowl, bounds=(-p, 3), args=(p,), tol=None).x,
    "old brent": lambda p: so.brent(bowl, (p,), full_output=True)[0],
    "old golden": lambda p: so.golden(bowl, args=(p,), brack=(0, p)),
    "fminbound": lambda p: so.fminbound(bowl, -1, 3, (p,)),
    "toms748": lambda p: so.toms748(slope, -1, 3, (p,), 2, 1e-10),
    "root_scalar": lambda p: so.root_scalar(slope, (p,), bracket=[-1, p]).root,
    "with slope": lambda p: (
        so.root_scalar(lambda z: (slope(z, p), np.exp(z)), x0=p, fprime=True).root
    ),
    "fixed_point": lambda p: so.fixed_point(lambda z: z - slope(z, p) / 2, 0.0),
}


@pytest.mark.parametrize("p", [1.0, 1.3])  # at 1, most of them start at the answer
@pytest.mark.parametrize("name", SEARCHES)
def test_the_place_to_second_order(name, p, mode):
    f = ad.adapt(SEARCHES[name])
    value, first = ad.value_and_grad(f, mode=mode)(p)
    assert value == f(p)
    assert first == pytest.approx(1 / p, rel=1e-4)
    assert ad.grad(ad.grad(f, mode=mode))(p) == pytest.approx(-1 / p**2, rel=1e-4)


def test_the_least_value_to_second_order():
    def least(p):
        return optimize.minimize_scalar(bowl, args=(p,)).fun

    assert ad.grad(least)(1.3) == pytest.approx(-np.log(1.3))
    assert ad.hessian(least)(1.3) == pytest.approx(-1 / 1.3)


def test_a_minimum_at_a_bound_moves_with_the_bound(mode):
    def found(x):
        result = optimize.minimize_scalar(bowl, bounds=(x[1], 3), args=(x[0],))
        return np.stack([result.x, result.fun])

    slopes = ad.jacobian(found, mode=mode)(np.array([1.3, 2.0]))
    np.testing.assert_allclose(slopes, [[0, 1], [-2, np.exp(2) - 1.3]], rtol=1e-4)
    assert ad.grad(lambda b: optimize.fminbound(lambda z: (z - 1) ** 2, 0, b))(2.0) == 0


@pytest.mark.parametrize(
    "objective",
    [
        lambda z, p: abs(z - p),
        lambda z, p: abs(z - p) + z * z / 9,
        lambda z, p: z + (9 - 3 * z) * (z < p),
    ],
)
def test_a_minimum_at_a_kink_or_a_jump_is_refused(objective):
    with pytest.raises(ad.NonSmoothError, match="minimize_scalar"):
        ad.grad(lambda p: optimize.minimize_scalar(objective, args=(p,)).x)(1.3)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: so.bracket(bowl, args=(p,))[1],
        lambda p: so.fmin_tnc(lambda z: z[0] ** 2 + 9.0 * (z[0] < p), [2.0], approx_grad=True)[0],
        lambda p: si.nquad(lambda x: 1.0 * (x < p), [(0, 2)])[0],
        lambda p: so.brute(lambda z: bowl(z[0], p), [(0, 1)], finish=None),
        lambda p: so.basinhopping(func=lambda z: bowl(z[0], p), x0=[0]).x[0],
        lambda p: so.differential_evolution(lambda z: bowl(z[0], p), [(0, 1)]).x[0],
    ],
)
def test_a_routine_without_a_twin_is_refused(f):
    with pytest.raises((ad.LostDerivativeError, RuntimeError)) as caught:
        ad.grad(ad.adapt(f))(1.3)
    assert "no rule for scipy" in str(caught.value.__cause__ or caught.value)


def test_a_search_that_reads_nothing_traced_is_scipys():
    def f(p):
        fit = so.curve_fit(lambda t, a, b: a * t + b, np.arange(3.0), [1.0, 3, 5.1])[0]
        return p * (fit[0] + so.minimize_scalar(lambda z: abs(z - 1)).x)

    assert ad.grad(ad.adapt(f))(1.3) == pytest.approx(3.05)
    assert optimize.minimize_scalar(bowl, args=(2,)) == so.minimize_scalar(bowl, args=(2,))


def wavy(z, p):
    """It has many local minima, and only the same steps come to the same one."""
    return np.sin(7 * p * z) + (z - 9 * p) ** 2 / 9


IN_KERNELS = {
    "brent": lambda p: so.minimize_scalar(wavy, args=(p,)).x,
    "three points": lambda p: so.minimize_scalar(bowl, (5, 0.1, -9), args=(p,)).fun,
    "bounded": lambda p: so.minimize_scalar(wavy, bounds=(-4, 9), args=(p,)).x,
    "at bounds": lambda p: so.minimize_scalar(bowl, bounds=(-p / 3, 0.5), args=(p,)).x,
    "Steffensen": lambda p: so.fixed_point(lambda z: np.cos(p * z), 0.5),
    "iteration": lambda p: so.fixed_point(
        lambda z: np.sqrt(p + z[::-1] * [1, 2]), [1.0, 1], method="iteration"
    )[0],
}


@pytest.mark.parametrize("name", IN_KERNELS)
def test_in_kernels(name):
    points, f = np.linspace(0.4, 2.5, 12), ad.value_and_grad(ad.adapt(IN_KERNELS[name]))
    batched = ad.batch(f)
    values, slopes = batched(points)
    assert batched.explain(points).engine != "python"
    assert values == pytest.approx(np.array(list(map(IN_KERNELS[name], points))), abs=1e-6)
    assert slopes == pytest.approx([f(p)[1] for p in points], rel=1e-5)


def test_a_kernel_refuses_a_minimum_at_a_kink():
    slope = ad.grad(lambda p: optimize.minimize_scalar(lambda z: abs(z - p) + z * z / 9).x)
    with pytest.raises(ad.NonSmoothError, match="minimize_scalar"):
        ad.batch(slope)(np.array([1.3, 0.7]))
