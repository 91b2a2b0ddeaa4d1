"""What operator overloading cannot see, and which of it `check_grad` finds."""

import numpy as np
import pytest

import dualad as ad


def by_type(x):
    return 2 * x + (1 if isinstance(x, float) else 0)


def by_array_type(x):
    return np.sum(x) + 10 * isinstance(x, np.ndarray)


def many_outputs(x):
    return x * np.arange(100) + np.eye(100)[70] * isinstance(x, float)


def noisy(x, rng=np.random.default_rng(0)):  # noqa: B008
    return x + rng.normal()


@pytest.mark.parametrize(
    ("f", "x"), [(by_type, 3.0), (by_type, 0.0), (by_array_type, [1, 2]), (many_outputs, 1.0)]
)
def test_a_traced_value_that_differs_fails_although_the_slopes_agree(f, x):
    report = ad.check_grad(f, x)
    assert not report.ok
    np.testing.assert_allclose(report.reverse, report.numeric, rtol=1e-5)
    for text in (str(report), report._repr_html_()):
        assert "FAILED" in text
        assert "something else when it is traced" in text
    assert ad.check_grad(ad.adapt(f), x).ok


def test_the_report_gives_both_values():
    assert "output 0 is 6, but 7 for plain numbers" in str(ad.check_grad(by_type, 3.0))
    assert "random draw" in str(ad.check_grad(noisy, 1.0))
    with pytest.raises(ValueError, match="2 numbers when it is traced, but 1"):
        ad.check_grad(lambda x: x if isinstance(x, float) else [x, x], 1.0)


def test_a_value_that_is_only_rounding_passes():
    a = np.random.default_rng(0).normal(size=(8, 8))
    assert ad.check_grad(lambda x: np.einsum("ij,j", a, x) - a @ np.ones(8), np.ones(8)).ok


def converged_at_the_start(e, mean=1.0):
    anomaly = mean
    while abs(residual := anomaly - e * np.sin(anomaly) - mean) > 1e-14:
        anomaly = anomaly - residual / (1 - e * np.cos(anomaly))
    return anomaly


def bisection(a):
    low, high = 0.0, 4.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if middle**2 < a else (low, middle)
    return low


def without_derivative(x):
    return x * getattr(x, "value", x)


@pytest.mark.parametrize(
    ("f", "x", "found", "true"),
    [
        (converged_at_the_start, 0.0, 0, np.sin(1)),
        (bisection, 4.0, 0, 0.25),
        (without_derivative, 3.0, 3, 6),
    ],
)
def test_the_limits_in_the_manual_are_found(f, x, found, true):
    report = ad.check_grad(f, x)
    assert not report.ok
    assert (report.reverse.item(), report.numeric.item()) == (found, pytest.approx(true, rel=1e-4))
