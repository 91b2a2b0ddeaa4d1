"""Numbers, devices and reports print well in a terminal and in a notebook."""

import importlib
import pickle
from xml.etree import ElementTree

import mpmath
import numpy as np
import pytest

import dualad as ad
from dualad import Adjoint, Dual, Interval

M = np.array([[1.0, 20.0], [300.0, 4.0]])
NUMBERS = {
    "dual": lambda x: Dual(x, 1),
    "adjoint": Adjoint,
    "interval": lambda x: Interval(x, x + 1),
    "nested": lambda x: Adjoint(Dual(Interval(x), 1)),
}
each_type = pytest.mark.parametrize("make", NUMBERS.values(), ids=NUMBERS)


def rows_of(html):
    page = ElementTree.fromstring(f"<div>{html}</div>")
    return [[cell.text or "" for cell in row] for row in page.iter("tr")]


def shown(x):
    formatters = pytest.importorskip("IPython.core.formatters")
    return formatters.DisplayFormatter().format(x)[0]


def test_scalars_take_one_line():
    assert repr(Adjoint(Dual(Interval(1, 2), 3))) == "Adjoint(Dual(Interval(1, 2), Interval(3, 3)))"
    assert repr(Dual(mpmath.mpf(2), 1)) == "Dual(mpf('2.0'), mpf('1.0'))"


def test_matrices_line_up():
    assert repr(Adjoint(Dual(M, 1))).splitlines() == [
        "Adjoint(Dual(array([[  1.,  20.],",
        "                    [300.,   4.]]),",
        "             array([[1., 1.],",
        "                    [1., 1.]])))",
    ]
    assert repr(Interval(M, 400)).splitlines() == [
        "Interval([[  1,  20],",
        "          [300,   4]],",
        "         [[400, 400],",
        "          [400, 400]])",
    ]
    assert repr(Interval(M, 300) < 300).splitlines() == [
        "<Interval [[undecided, undecided],",
        "           [    False, undecided]]>",
    ]


@each_type
def test_a_repr_is_code_for_the_same_number(make):
    text = repr(make(M))
    again = eval(text, {"array": np.array, **vars(ad)})
    assert again.shape == M.shape
    assert repr(again) == text


@each_type
def test_a_large_array_is_cut_and_gives_its_shape(make):
    text = repr(make(np.arange(10.0**5)))
    assert len(text) < 600
    assert "..." in text
    assert "shape=(100000,)" in text or np.lib.NumpyVersion(np.__version__) < "2.2.0"


@each_type
@pytest.mark.parametrize("x", [2.0, M], ids=["scalar", "array"])
def test_a_notebook_shows_the_repr(make, x, capsys):
    assert shown(make(x)) == {"text/plain": repr(make(x))}
    assert capsys.readouterr() == ("", "")  # IPython prints the errors of what it probes


def test_inside_a_transform():
    seen = []

    def f(x):
        seen.append(shown(x))
        return np.sum(x * x)

    assert np.array_equal(ad.grad(f, mode="reverse")([1, 2]), [2, 4])
    assert seen == [{"text/plain": "Adjoint(array([1., 2.]))"}]


def test_an_array_offers_its_attributes_for_completion():
    assert {"tangent", "value", "reshape"} <= set(dir(Dual(M, 1)))
    assert "lo" in dir(Interval(M))
    assert "lo" not in dir(Adjoint(M))


@pytest.fixture
def with_devices(monkeypatch):
    module = importlib.import_module("dualad._compiler.opencl.devices")

    def install(*descriptions):
        found = [module.Device(*description, None) for description in descriptions]
        monkeypatch.setattr(module, "discover", lambda: (found, []))
        monkeypatch.setattr(module.Device, "_failure", lambda _: None)
        return found

    return install


def test_devices(with_devices):
    found = with_devices(("<b>Big</b>", "A & B", "gpu", False), ("Small", "C", "cpu", True))
    devices = ad.devices()
    assert isinstance(devices, list)
    assert devices == found
    assert str(devices).splitlines() == [
        "[<gpu device '<b>Big</b>' of 'A & B', float32 only>,",
        " <cpu device 'Small' of 'C'>]",
    ]
    assert rows_of(shown(devices)["text/html"])[1:] == [
        ["0", "gpu", "<b>Big</b>", "A & B", "no"],
        ["1", "cpu", "Small", "C", "yes"],
    ]


def test_no_devices(with_devices):
    with_devices()
    assert repr(ad.devices()) == "[]"
    assert pickle.loads(pickle.dumps(ad.devices())) == []
    assert "pocl-opencl-icd" in ad.devices()._repr_html_()


def test_a_report_puts_what_differs_first():
    report = ad.check_grad(lambda x: 2 * x[0] + x[1] * ad.stop_gradient(x[1]), [1, 3])
    expected = [
        ["output", "input", "forward", "reverse", "numeric", "agree"],
        ["0", "1", "3", "3", "6", "no"],
        ["0", "0", "2", "2", "2", "yes"],
    ]
    verdict, header, _, *rows = str(report).splitlines()
    assert "FAILED, 1 of 2 differ" in verdict
    assert [line.split() for line in (header, *rows)] == expected
    assert rows_of(shown(report)["text/html"]) == expected
