"""Choosing devices, and doing without. What depends on a fresh process runs in one."""

import os
import pickle
import textwrap

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.opencl import devices, platforms, sources
from dualad._compiler.pipeline import plan
from processes import python

WITHOUT_OPENCL = "import sys; sys.modules['pyopencl'] = None\n"


def test_import_and_eager_use_touch_neither_opencl_nor_scipy():
    code = """
        import sys
        sys.modules["scipy"] = None
        import numpy as np, dualad as ad
        print(ad.grad(lambda x: np.logaddexp(x, 0.0))(0.0), ad.batch(np.exp, device="numpy")([0]))
        print("pyopencl" in sys.modules)
    """
    assert python(code).split() == ["0.5", "[1.]", "False"]


def test_without_a_device_there_is_one_warning():
    code = """
        import warnings, numpy as np, dualad as ad
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for f in (np.sin, np.exp):
                g = ad.batch(ad.grad(f))
                print(g([0.0]), g.device.kind)
        print(ad.devices(), [w.category.__name__ for w in caught], caught[0].message)
        try:
            ad.batch(np.sin, device="opencl")
        except ad.DeviceError:
            print("refused")
    """
    lines = python(WITHOUT_OPENCL + textwrap.dedent(code)).splitlines()
    assert lines[:2] == ["[1.] numpy"] * 2
    assert lines[2].startswith("[] ['DualadWarning']")
    assert "`cpu` extra" in lines[2]
    assert lines[3] == "refused"


def test_the_command_lists_devices_and_self_tests(device):
    output = python("-m", "dualad")
    assert (
        f"{ad.batch(np.sin, device=device).device.name}  (float64)\n     self-test passed" in output
    )
    assert "rounding test for intervals passed" in output
    assert '"auto" is' in output


def test_intels_runtime_is_found_beside_the_systems():
    if not platforms.intel_runtime():
        pytest.skip("the cpu extra is not installed")
    system = """
        import contextlib, pyopencl
        with contextlib.suppress(pyopencl.Error):
            print(*(p.name for p in pyopencl.get_platforms()), sep="\\n")
    """
    ours = """
        import os, dualad
        print(*(d.platform for d in dualad._compiler.opencl.devices.discover()[0]), sep="\\n")
        assert "OCL_ICD_FILENAMES" not in os.environ
    """
    assert set(python(ours).splitlines()) >= {"Intel(R) OpenCL", *python(system).splitlines()}


def test_a_path_that_intels_runtime_cannot_use_is_pointed_out(monkeypatch):
    monkeypatch.setattr(platforms, "intel_runtime", lambda: "/my projects/lib/libintelocl.so")
    assert "space" in platforms.advice("Intel(R) OpenCL")
    assert not platforms.advice("Portable Computing Language")


def test_ways_to_name_a_device(device, monkeypatch):
    chosen = ad.batch(np.sin, device=device).device
    assert chosen in ad.devices()
    for request in (chosen, pickle.loads(pickle.dumps(chosen))):
        assert ad.batch(np.sin, device=request).device is chosen
    assert ad.batch(np.sin, device=chosen.platform[1:].upper()).device.platform == chosen.platform
    assert ad.batch(np.sin, device=chosen.kind).device.kind == chosen.kind
    monkeypatch.setenv("DUALAD_DEVICE", "numpy")
    assert ad.batch(np.sin).device.kind == "numpy"
    assert ad.batch(np.sin, device="opencl").device.kind != "numpy"
    monkeypatch.setenv("DUALAD_DEVICE", "abacus")
    with pytest.raises(ad.DeviceError, match="abacus"):
        ad.batch(np.sin)([1.0])


@pytest.fixture
def untested(device, monkeypatch):
    """The only device there is, before its self-test, with "auto" left to choose."""
    real = ad.batch(np.sin, device=device).device
    twin = devices.Device("Twin", real.platform, real.kind, True, real._handle)
    monkeypatch.setattr(devices, "discover", lambda: ([twin], []))
    monkeypatch.setattr(plan, "_no_device_told", set())
    monkeypatch.delenv("DUALAD_DEVICE")
    return twin


@pytest.mark.parametrize(("fault", "reason"), [("cos(v)", "wrong results"), ("sin(", "build")])
def test_a_device_that_fails_its_self_test(untested, monkeypatch, fault, reason):
    read = sources.read
    monkeypatch.setattr(sources, "read", lambda name: read(name).replace("sin(v)", fault))
    assert ad.devices() == []
    with pytest.raises(ad.DeviceError, match=reason):
        ad.batch(np.sin, device="twin")
    with pytest.warns(ad.DualadWarning, match=reason):
        assert ad.batch(np.exp)([0.0]) == 1


def test_a_device_that_fuses_our_arithmetic(untested, monkeypatch):
    read = sources.read
    fused = "v * v - PASTE(vload, LANES)(i + 2, x)", "fma(v, v, -PASTE(vload, LANES)(i + 2, x))"
    monkeypatch.setattr(sources, "read", lambda name: read(name).replace(*fused))
    with pytest.raises(ad.DeviceError, match="fuses products"):
        ad.batch(np.sin, device="twin")


def test_a_device_without_float64(untested):
    untested.float64 = False
    with pytest.raises(ad.DeviceError, match="lacks float64"):
        ad.batch(np.exp, device="twin")([0.0])
    assert ad.batch(np.exp, device="twin")(np.zeros(1, np.float32)) == 1
    with pytest.warns(ad.DualadWarning, match="lacks float64"):
        assert ad.batch(np.exp).device.kind == "numpy"


def test_a_device_without_float64_goes_on_in_float32(untested):
    untested.float64 = False
    run = ad.batch(np.multiply, in_axes=(0, None), device="twin")
    with pytest.warns(ad.DualadWarning, match="computes in float32"):
        assert run(np.ones(1, np.float32), np.float64(0.1)) == np.float32(0.1)


def test_fast_math_is_refused(device, monkeypatch):
    g = ad.batch(lambda x: x * 0.987654321, device=device)
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-cl-fast-relaxed-math")
    with pytest.raises(ad.DeviceError, match="fast-relaxed-math"):
        g([1.0])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_forked_child_falls_back_instead_of_hanging(device):
    code = """
        import os, warnings, numpy as np, dualad as ad
        g = ad.batch(np.exp)
        g([0.0])
        if os.fork() == 0:
            with warnings.catch_warnings(record=True) as caught:
                print(g([0.0]), caught[0].message, flush=True)
            os._exit(0)
        os.wait()
    """
    output = python(code)
    assert output.startswith("[1.]")
    assert "forked" in output
