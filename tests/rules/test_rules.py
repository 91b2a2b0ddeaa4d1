"""Every line of the rule table, to second order, against SymPy, mpmath and finite differences."""

import mpmath
import numpy as np
import pytest
import scipy.special

import dualad as ad
from dualad._array.registry import UFUNCS
from oracles import assert_close, differences
from rule_oracle import CONVENTIONS, RULES, assert_accurate, cases, forms, second_order, symbolic

MODES = ["forward", "reverse"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("extreme", [False, True], ids=["ordinary", "extreme"])
@pytest.mark.parametrize("name", RULES)
def test_rule_against_sympy(name, extreme):
    for function, points, expected in cases(name, extreme):
        for inner in MODES:
            for outer in MODES:
                got = [second_order(function, inner, outer)(point) for point in points]
                assert_accurate(got, expected, f"{name}, {outer} over {inner}, at {points}")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", RULES)
def test_rule_on_arrays(name, mode):
    for function, points, expected in cases(name, False) + cases(name, True):
        gradient = ad.grad(lambda x, f=function: np.sum(f(*x.T)), mode=mode)(points)
        assert_accurate(gradient, expected[:, 1 : 1 + points.shape[1]], name)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in RULES if name in UFUNCS])
def test_ufunc_on_scalars(name, mode):
    """Through NumPy's dispatch, and so through the fast path for floats."""
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    for _, points, expected in cases(name, False) + cases(name, True):
        fixed = (3,) if name == "ldexp" else ()
        f = ad.value_and_grad(lambda x, fixed=fixed: ufunc(*x, *fixed), mode=mode)
        for point, row in zip(points, expected, strict=True):
            value, gradient = f(point)
            assert value == ufunc(*point, *fixed)
            assert_accurate([value, *gradient], row[: 1 + len(point)], f"{name} at {point}")


@pytest.mark.parametrize("name", RULES)
def test_rule_against_numerical_derivatives(name, mode):
    for (function, meaning, count), (_, points, _) in zip(
        forms(name), cases(name, False), strict=True
    ):
        exact = symbolic(meaning, count)
        gradient = ad.grad(lambda x, f=function: f(*x), mode=mode)
        for point in points[:6]:
            hessian = ad.jacobian(gradient, mode=mode)(point)
            numeric = differences(lambda x, f=function: f(*x), point), differences(gradient, point)
            np.testing.assert_allclose(gradient(point), numeric[0], rtol=1e-8, atol=1e-9)
            np.testing.assert_allclose(hessian, numeric[1], rtol=1e-8, atol=1e-9)
            with mpmath.workdps(40):
                orders = [2] + [0] * (count - 1)
                second = mpmath.diff(lambda *x, f=exact: f(*x)[0], list(point), orders)
            np.testing.assert_allclose(hessian[0, 0], float(second.real), rtol=1e-12, atol=1e-25)


@pytest.mark.parametrize("group", range(4))
def test_rules_in_batch(batch, mode, group):
    """Many rules to a kernel, since each kernel takes a while to compile."""
    names, functions, inputs, expected = [], [], [], []
    for name in RULES[group::4]:
        for ordinary, extreme in zip(cases(name, False), cases(name, True), strict=True):
            names.append(name)
            functions.append(second_order(ordinary[0], mode, mode))
            for collected, part in ((inputs, 1), (expected, 2)):
                rows = np.concatenate([ordinary[part], extreme[part]])
                collected.append(rows[np.arange(120) % len(rows)])
    results = batch(lambda *xs: tuple(f(x) for f, x in zip(functions, xs, strict=True)))(*inputs)
    for name, got, want in zip(names, results, expected, strict=True):
        assert_accurate(got, want, name)


def _real_ufuncs():
    found = {u for u in vars(np).values() if isinstance(u, np.ufunc) and u.signature is None}
    return sorted(u.__name__ for u in found if any(t.startswith("d" * u.nin) for t in u.types))


SPECIAL_VALUES = np.array(
    [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 7.25, 5e-324, 1e308, 709.78, 710.4758, np.inf, -np.inf, np.nan]
)


@pytest.mark.parametrize("group", range(3))
def test_every_real_ufunc_has_numpys_value_in_batch(batch, group):
    ufuncs = [getattr(np, name) for name in _real_ufuncs()]
    ufuncs += [scipy.special.erf, scipy.special.erfc, scipy.special.ndtr, scipy.special.expit]
    ufuncs = ufuncs[group::3]
    a, b = (x.ravel() for x in np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES))
    results = batch(lambda a, b: tuple(u(*(a, b)[: u.nin]) for u in ufuncs))(a, b)
    for ufunc, got in zip(ufuncs, results, strict=True):
        with np.errstate(all="ignore"):
            expected = ufunc(*(a, b)[: ufunc.nin])
        assert np.asarray(got).dtype == np.asarray(expected).dtype
        np.testing.assert_allclose(got, expected, rtol=4e-15, atol=1e-307, err_msg=ufunc.__name__)


@pytest.mark.parametrize("name", _real_ufuncs())
def test_every_real_ufunc_differentiates(name, mode):
    ufunc = getattr(np, name)
    point = np.array([1.3 if name == "arccosh" else 0.7, 0.3])

    def f(x):
        results = ufunc(*x[: ufunc.nin])
        return np.stack([x[0] * r for r in (results if ufunc.nout > 1 else [results])])

    value, jacobian = ad.value_and_jacobian(f, mode=mode)(point)
    assert_close(value, f(point))
    np.testing.assert_allclose(jacobian, differences(f, point), rtol=1e-8, atol=1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("f", "x", "expected"), CONVENTIONS)
def test_conventions_at_awkward_points(f, x, expected, mode):
    assert_close(ad.grad(f, mode=mode)(x), expected)


@pytest.mark.parametrize("selects", [False, True])
def test_conventions_in_batch(batch, mode, selects):
    """Apart, because a kernel without `where` runs the quick way first."""
    numpy = ad.batch(ad.grad(lambda x, f: f(x), mode=mode), in_axes=(0, None), device="numpy")
    chosen = [c for c in CONVENTIONS if ("= op_where" in numpy.source([c[1]], c[0])) == selects]
    gradients = [ad.grad(f, mode=mode) for f, _, _ in chosen]
    run = batch(lambda *xs: tuple(g(x) for g, x in zip(gradients, xs, strict=True)))
    assert len(chosen) > 4
    for got, (_, _, expected) in zip(run(*([x] for _, x, _ in chosen)), chosen, strict=True):
        assert_close(got, [expected])
