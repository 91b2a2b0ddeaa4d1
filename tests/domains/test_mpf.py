"""mpmath's numbers as a domain: every digit of the user's precision is right."""

import mpmath
import numpy as np
import pytest
from mpmath import mpf

import dualad as ad
from array_cases import EXPRESSIONS, X, function, scalar
from rule_oracle import RULES, cases, forms, second_order, symbolic

DIGITS = 60
to_mpf = np.frompyfunc(mpf, 1, 1)


@pytest.fixture(autouse=True)
def _precision():
    with mpmath.workdps(DIGITS):
        yield
        assert mpmath.mp.dps == DIGITS


def assert_digits(got, expected):
    for a, b in zip(np.ravel(got), np.ravel(expected), strict=True):
        assert type(a) is mpf
        assert abs(a - b) <= mpf(10) ** (2 - DIGITS) * max(1, abs(b))


@pytest.mark.parametrize("name", [name for name in RULES if name not in ("nextafter", "spacing")])
def test_every_rule_to_second_order(name, mode):
    for (f, meaning, count), (_, points, _) in zip(forms(name), cases(name, False), strict=True):
        exact = symbolic(meaning, count)
        for point in to_mpf(points[:: 1 + len(points) // 5]):
            with mpmath.workdps(2 * DIGITS):
                expected = exact(*point)
            assert_digits(second_order(f, mode, mode)(point), expected)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_array_operations(expression):
    f, x = scalar(function(expression)), to_mpf(X)
    value, gradient = ad.value_and_grad(f, mode="reverse")(x)
    np.testing.assert_allclose(gradient.astype(float), ad.grad(f)(X), 1e-10, 1e-11)
    with mpmath.workdps(3 * DIGITS):  # one difference, along X, far beyond the digits asked for
        step = mpf(10) ** -(DIGITS + 10)
        ahead, behind = (ad.jvp(f, (x * (1 + h),), (X,))[0] for h in (step, -step))
        slope = (ahead - behind) / (2 * step)
    assert abs(value - ahead) < 1e-55
    assert abs(np.sum(gradient * x) - slope) < 1e-54


def test_every_transform():
    x, third = mpf(7) / 10, mpf(1) / 3

    def f(x):
        return np.exp(np.sin(x)) / (third + x * x)

    exact = [
        mpmath.diff(lambda x: mpmath.exp(mpmath.sin(x)) / (third + x * x), x, k) for k in range(4)
    ]
    assert_digits(ad.value_and_grad(f)(x), exact[:2])
    assert_digits(
        [ad.hessian(f)(x), ad.hvp(f)(x, 1), ad.derivative(f, 3)(x)], [exact[2], *exact[2:]]
    )
    assert_digits([ad.jvp(f, (x,), (0.1,))[1], *ad.vjp(f, x)[1](0.1)], [exact[1] * 0.1] * 2)
    assert_digits([f(ad.Dual(x, 1)).tangent, ad.stop_gradient(ad.Dual(x, 1))], [exact[1], x])
    assert_digits(ad.batch(ad.grad(f), device="numpy")([x, x]), [exact[1]] * 2)
    y = ad.Adjoint(x)
    f(y).backward()
    assert_digits(y.grad, exact[1])


def test_floats_beside_mpf_get_its_precision(mode):
    assert_digits(
        ad.grad(lambda x: np.sin(x) * mpmath.pi, mode=mode)(1.0), mpmath.cos(1) * mpmath.pi
    )


def test_a_context_of_the_users_own():
    context = mpmath.mp.clone()
    context.dps = 100
    assert abs(ad.grad(np.log10)(context.mpf(2)) - 1 / (2 * context.log(10))) < 1e-99


def test_outside_the_domain_is_nan_as_in_numpy():
    value, slope = ad.value_and_grad(np.sqrt)(mpf(-1))
    assert mpmath.isnan(value)
    assert mpmath.isnan(slope)
    assert ad.grad(np.sqrt)(mpf(0)) == mpmath.inf


def test_mpmaths_own_functions_would_lose_the_derivative():
    with pytest.raises(ad.LostDerivativeError):
        ad.grad(mpmath.sin)(mpf(1))
