"""The cases on which AD tools fail, users' own scripts, and ADBench's golden gradient."""

import math
import runpy
import warnings

import numpy as np
import pytest
import scipy

import dualad as ad
from oracles import SHARED, assert_close, differences, shared_data

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
_FOUND = (SHARED / "cases/trouble.jsonl").exists()
_ABSENT = [pytest.param(None, marks=pytest.mark.skip(reason="../shared/cases is absent"))]
CASES = (
    [pytest.param(c, id=c["id"]) for c in shared_data("cases/trouble.jsonl")] if _FOUND else _ABSENT
)
SCRIPTS = [pytest.param(p, id=p.stem) for p in sorted(SHARED.glob("cases/scripts/*.py"))] or _ABSENT


def function_of(case):
    names = {"np": np, "scipy": scipy, "math": math}
    exec(case["code"], names)
    return names["f"]


def transformed(f, op, mode):
    if op.startswith("derivative"):
        for _ in range(int(op[-1])):
            f = ad.grad(f, mode=mode)
        return f
    return getattr(ad, op)(f, mode=mode)


def assert_expected(got, case):
    np.testing.assert_allclose(
        got, case["expected"], rtol=case["rtol"], atol=1e-14 * np.max(np.abs(case["expected"]))
    )


@pytest.mark.parametrize("case", CASES)
def test_trouble(case, mode):
    f, needs = function_of(case), case["needs"]
    if "strict" in needs:
        with ad.strict(), pytest.raises(ad.NonSmoothError, match="line"):
            transformed(ad.adapt(f), case["op"], mode)(case["x"])
        return
    assert_expected(transformed(ad.adapt(f), case["op"], mode)(case["x"]), case)
    if "adapt" in needs:
        with pytest.raises(ad.LostDerivativeError, match=r"(?s)line \d.*adapt\(f\).* or "):
            transformed(f, case["op"], mode)(case["x"])
    else:
        assert_expected(transformed(f, case["op"], mode)(case["x"]), case)


@pytest.mark.parametrize("case", CASES)
def test_trouble_in_batch(case):
    if "strict" in case["needs"]:
        return pytest.skip("it needs strict()")
    with warnings.catch_warnings(action="ignore", category=ad.DualadWarning):
        rows = ad.batch(transformed(ad.adapt(function_of(case)), case["op"], "auto"))(
            [case["x"]] * 2
        )
    assert_expected(rows[1], case)


@pytest.mark.parametrize("path", SCRIPTS)
@pytest.mark.exhaustive(every=3)
def test_script(path, mode):
    script = runpy.run_path(str(path))
    f, x0 = script["f"], script["x0"]
    value, gradient = ad.value_and_grad(ad.adapt(f), mode=mode)(x0)
    assert_close(value, f(x0))
    assert_close(gradient, differences(f, x0), 1e-8)
    assert_close(ad.hessian(ad.adapt(f))(x0), differences(ad.grad(ad.adapt(f)), x0), 1e-7)


@pytest.mark.parametrize("path", SCRIPTS)
@pytest.mark.exhaustive(every=4)
def test_script_in_batch(path):
    script = runpy.run_path(str(path))
    gradient, points = ad.grad(ad.adapt(script["f"])), script["x0"] * np.array([[1.0], [1.01]])
    with warnings.catch_warnings(action="ignore", category=ad.DualadWarning):  # one is very long
        assert_close(ad.batch(gradient)(points), [gradient(x) for x in points], 1e-9)


def test_gaussian_mixture(mode):
    cases = shared_data("data/gmm.json")["cases"]
    gmm = runpy.run_path(str(SHARED / "cases/gmm.py"))
    for case in cases:
        theta, args = gmm["unpack"](case)
        value, gradient = ad.value_and_grad(gmm["objective"], mode=mode)(theta, *args)
        assert_close(value, case["objective"], 1e-10)
        assert_close(gradient, case["gradient"], 1e-10)
