"""Dense Jacobians and Hessians in blocks of directions."""

import numpy as np
import pytest
import scipy.optimize

import dualad as ad
from dualad._autodiff.transforms import dense
from large_workloads import rosenbrock
from oracles import assert_close, complex_step, peak

rng = np.random.default_rng(3)


@pytest.fixture
def narrow(monkeypatch):
    monkeypatch.setattr(dense, "_WIDEST", 200)


def f(x):
    return np.sin(np.outer(x, x[:3])).reshape(-1, 3)[::2]


@pytest.mark.usefixtures("narrow")
def test_blocks_join_up(mode):
    x = rng.normal(size=21)
    expected = complex_step(f, x)
    assert_close(ad.jacobian(f, mode=mode)(x), expected)
    nest = ad.jacobian(lambda p: (f(np.append(*p)), 1.0), mode=mode)((x[:12].reshape(4, 3), x[12:]))
    assert_close(nest[0][0], expected[..., :12].reshape(11, 3, 4, 3))
    assert_close(nest[0][1], expected[..., 12:])
    assert_close(nest[1][1], np.zeros(9))
    assert np.all(ad.jacobian(f, mode=mode)(ad.Interval(x - 1e-9, x + 1e-9)).contains(expected))
    assert_close(ad.jacobian(np.exp, mode=mode)(x + 1j), np.diag(np.exp(x + 1j)))
    assert_close(ad.jacobian(np.exp, mode=mode)(x.astype(np.float32)), np.diag(np.exp(x)), 1e-6)


@pytest.mark.usefixtures("narrow")
@pytest.mark.parametrize("how", ["auto", "forward", "reverse"])
def test_hessians(how):
    x = rng.normal(size=20)
    assert_close(ad.hessian(rosenbrock, mode=how)(x), scipy.optimize.rosen_hess(x))


def test_memory_is_bounded(mode):
    """With all directions at once, each intermediate would take 400 MB."""
    x, t = rng.normal(size=100), rng.normal(size=5000)
    got, most = peak(lambda: ad.jacobian(lambda x: np.sum(t * x[:, None], 1) * x, mode=mode)(x))
    assert_close(got, np.diag(2 * x * t.sum()))
    assert most < 120e6


def test_the_tape_under_a_hessian_is_bounded(monkeypatch):
    monkeypatch.setattr(dense, "_KEPT", 1 << 19)

    def long(x):
        for _ in range(100):
            x = np.sin(x)
        return np.sum(x)

    got, most = peak(lambda: ad.hessian(long)(np.ones(128)))
    assert_close(got, np.eye(128) * ad.derivative(long, 2)(1.0))
    assert most < 8e6  # in one pass, 26 MB


def test_a_function_that_catches_everything():
    def guarded(x):
        try:
            return np.sum(np.outer(x, np.ones(5000)), 1)
        except BaseException:
            return x

    assert_close(ad.jacobian(guarded, mode="forward")(np.ones(20)), 5000 * np.eye(20))


def test_a_large_result_is_not_copied(mode):
    got, most = peak(lambda: ad.jacobian(np.sin, mode=mode)(np.zeros(2000)))
    assert got.flags.c_contiguous & got.flags.writeable
    assert np.array_equal(got, np.eye(2000))
    assert most < 1.5 * got.nbytes


@pytest.mark.parametrize(
    ("inputs", "outputs", "kinds"),
    [(3, 1000, [ad.Dual]), (1000, 3, [ad.Adjoint]), (20, 100, [ad.Adjoint, ad.Dual])],
)
def test_auto_chooses_by_shape(inputs, outputs, kinds):
    seen, a = [], rng.normal(size=(outputs, inputs))
    got = ad.jacobian(lambda x: seen.append(type(x[0])) or a @ x)(np.ones(inputs))
    assert_close(got, a)
    assert seen == kinds


@pytest.mark.usefixtures("narrow")
def test_a_function_that_changes_between_blocks_is_refused():
    with pytest.raises(ad.DualadError, match="same twice"):
        ad.jacobian(lambda x: x * rng.random(30), mode="forward")(np.ones(30))


@pytest.mark.parametrize("how", ["auto", "forward", "reverse"])
def test_what_cannot_fit_is_refused(how):
    x = np.ones(2_000_000)
    for transform, function in ((ad.jacobian, np.sin), (ad.hessian, np.sum)):
        with pytest.raises(MemoryError, match=r"(?s)2,000,000 x 2,000,000.*sparse_.*hvp") as error:
            transform(function, mode=how)(x)
        assert isinstance(error.value, ad.DualadError)
