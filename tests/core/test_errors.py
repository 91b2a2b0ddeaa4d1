"""A derivative is never dropped in silence, and bad input gets a clear error."""

import math

import numpy as np
import pytest
import scipy

import dualad as ad

X = np.array([1.0, 2.0])


def set_element(x):
    np.zeros(2)[0] = x[0]


def set_slice(x):
    np.zeros(2)[:] = x


def set_integer(x):
    np.zeros(2, int)[0] = x[0]


def add_in_place(x):
    total = np.zeros(2); total += x  # noqa: E702  # fmt: skip


def fill(x):
    np.zeros(2).fill(x[0])


LOSSES = [
    *(set_element, set_slice, set_integer, add_in_place, fill),
    lambda x: float(x[0]),
    lambda x: int(x[0]),
    lambda x: math.sin(x[0]),
    lambda x: np.float64(x[0]),
    lambda x: np.array([x[0], 1.0], dtype=float),
    lambda x: np.asarray(x, dtype=float),
    lambda x: np.sin(x, out=np.zeros(2)),
    lambda x: np.sum(x, out=np.zeros(())),
    lambda x: np.copyto(np.zeros(2), x),
    lambda x: np.sin(np.array([1.0, x[0]])),
    lambda x: scipy.special.erf(np.array([x[0], x[1]])),
    lambda x: np.linalg.eigvals(np.array([[x[0], 0.0], [0.0, x[1]]])),
    lambda x: np.sort_complex(x),
    lambda x: scipy.special.struve(1, x),
    lambda x: np.frompyfunc(math.sin, 1, 1)(x),
    lambda x: np.sin(x, signature="d->d"),
    lambda x: np.subtract.reduce(x, where=True),
    lambda x: np.quantile(x, 0.5, method="inverted_cdf", weights=X),
    lambda x: np.add.at(np.zeros(2), [0, 0], x),
    lambda x: scipy.stats.norm.cdf(x[0]),
    lambda x: scipy.special.logsumexp(x),
    lambda x: scipy.linalg.expm(np.outer(x, x)),
    lambda x: scipy.linalg.solve(np.eye(2), x),
    lambda x: scipy.linalg.solve_triangular(np.eye(2), x),
    lambda x: scipy.linalg.cho_factor(np.diag(x)),
    lambda x: scipy.optimize.fsolve(lambda z: z - x, X),
    lambda x: scipy.integrate.quad(lambda t: t * x[0], 0, 1),
    lambda x: scipy.integrate.odeint(lambda y, t: y * x, X, [0, 1]),
    lambda x: scipy.integrate.solve_ivp(lambda t, y: y * x, (0, 1), X),
    lambda x: scipy.stats.multivariate_normal.pdf(x, X),
    lambda x: np.full(2, x[0], float),
    lambda x: x.tobytes(),
    lambda x: scipy.optimize.brentq(lambda z: z - x[0], 0.0, 5.0),
]


@pytest.mark.parametrize("run", ["forward", "reverse", "batch"])
@pytest.mark.parametrize("f", LOSSES)
def test_a_lost_derivative_names_the_line_and_the_fix(f, run):
    call = ad.batch(ad.grad(f), device="numpy") if run == "batch" else ad.grad(f, mode=run)
    with pytest.raises(ad.DualadError) as caught:
        call(X[None] if run == "batch" else X)
    assert isinstance(caught.value, ad.LostDerivativeError) or run == "batch"
    line = f.__code__.co_firstlineno + (f.__name__ != "<lambda>")
    assert f'test_errors.py", line {line}' in str(caught.value)
    assert any(fix in str(caught.value) for fix in ("np.stack", "stop_gradient", "np.where"))


@pytest.mark.parametrize("x", [ad.Dual(X, 1.0), ad.Adjoint(X)])
@pytest.mark.parametrize("f", [set_element, set_slice, add_in_place, lambda x: math.exp(x[0])])
def test_losses_outside_a_transform(f, x):
    with pytest.raises(ad.LostDerivativeError):
        f(x)


def test_a_number_made_by_hand_is_pointed_to_its_value_first():
    with pytest.raises(ad.LostDerivativeError, match=r"(?s)random draw.*x\.value.*adapt\(f\)"):
        np.random.default_rng(0).choice(2, p=ad.Adjoint([0.5, 0.5]))


def test_a_missing_rule_is_named():
    with pytest.raises(ad.LostDerivativeError, match=r"scipy\.special\.struve"):
        scipy.special.struve(1, ad.Dual(1.0, 1.0))
    assert issubclass(ad.LostDerivativeError, TypeError)


def test_an_escaped_value_raises(mode):
    kept = []
    ad.grad(lambda x: kept.append(x) or x, mode=mode)(1.0)
    for use in (lambda x: x * 2, np.sin, lambda x: x > 0, lambda x: ad.grad(lambda y: x)(1.0)):
        with pytest.raises(ad.LostDerivativeError, match="after the transform"):
            use(kept[0])


def test_the_users_own_errors_pass_through(mode):
    with pytest.raises(IndexError, match="out of bounds"):
        ad.grad(lambda x: x[2], mode=mode)(X)
    with pytest.raises(ValueError, match="broadcast"):
        ad.grad(lambda x: x + np.ones(3), mode=mode)(X)


def test_masked_arrays_are_not_unmasked():
    with pytest.raises(TypeError, match="MaskedArray"):
        ad.grad(np.sum)(np.ma.array(X, mask=[True, False]))


def numpy_batch(f, **options):
    return ad.batch(f, device="numpy", **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ad.grad(np.sin)(X), ValueError, r"shape \(2,\).*jacobian"),
        (lambda: ad.grad(np.sin, mode="forward")(X), ValueError, "scalar"),
        (lambda: ad.grad(lambda x: (x, x))(1.0), ValueError, "has_aux"),
        (lambda: ad.grad(lambda x: None)(1.0), TypeError, "returned None"),
        (lambda: ad.grad(lambda x: "1.0")(1.0), TypeError, "must return numbers"),
        (lambda: ad.grad(lambda x: ad.Dual(x, 1.0))(1.0), TypeError, "made itself"),
        (lambda: ad.grad(np.sin)("1.0"), TypeError, "text"),
        (lambda: ad.grad(np.sum)([1.0, "2"]), TypeError, "text"),
        (lambda: ad.grad(np.sin)(None), TypeError, "None"),
        (lambda: ad.grad(np.sin, has_aux=True)(1.0), TypeError, "pair"),
        (lambda: ad.grad(np.sin, 1)(1.0), TypeError, "argnums"),
        (lambda: ad.grad(np.sin, "x"), TypeError, "argnums"),
        (lambda: ad.grad(np.add, (0, -2))(1.0, 2.0), ValueError, "twice"),
        (lambda: ad.grad(np.sin, mode="backward"), ValueError, "mode"),
        (lambda: ad.grad(3.0), TypeError, "takes a function"),
        (lambda: ad.derivative(np.sin, -1), ValueError, "order"),
        (lambda: ad.derivative(np.sin, 1.5), ValueError, "order"),
        (lambda: ad.jvp(np.sin, X, X), TypeError, "tuples"),
        (lambda: ad.jvp(np.sin, (X,), (1.0,)), ValueError, r"shape \(2,\)"),
        (lambda: ad.jvp(np.add, (X, X), (X,)), ValueError, "structure"),
        (lambda: ad.vjp(np.sin, X)[1](1.0), ValueError, r"shape \(2,\)"),
        (lambda: numpy_batch(np.add)(X, np.ones(3)), ValueError, "lengths: 2 in argument 0, 3 in"),
        (lambda: numpy_batch(np.add)(X, 1.0), ValueError, "in_axes"),
        (lambda: numpy_batch(np.sin)(np.array(["1.0"])), TypeError, "text"),
        (lambda: numpy_batch(np.sin)(X * 1j), TypeError, "complex"),
        (lambda: ad.jvp(np.sin, (X,), (X * 1j,)), TypeError, "complex"),
        (lambda: ad.jacobian(np.conj)(1j), ValueError, "not analytic"),
        (lambda: ad.jacobian(np.conj, mode="reverse")(1j), ValueError, "not analytic"),
        (
            lambda: numpy_batch(np.add, in_axes=(0,))(X, X),
            ValueError,
            "it has 1, and the call has 2",
        ),
        (lambda: numpy_batch(np.sin, in_axes=None)(X), ValueError, "at least one"),
        (lambda: numpy_batch(np.sin, in_axes="0"), TypeError, "in_axes"),
        (lambda: numpy_batch(ad.grad(np.sin))(np.ones((2, 2))), ValueError, "scalar"),
        (lambda: ad.batch(np.sin, device="abacus"), ad.DeviceError, "'abacus'.*'numpy'"),
        (lambda: ad.batch(np.sin, device=0), TypeError, "device"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()
