"""Calls into real libraries, as their users write them. The extra `libraries` installs those.

A line of `library_calls.txt` has the module to import, the point, and the call.
"""

import pathlib
import sys

import numpy as np
import pytest

import dualad as ad

CALLS = (pathlib.Path(__file__).parent / "library_calls.txt").read_text().splitlines()
NAMES = {
    "np": np,
    "T": np.linspace(0.0, 3.0, 7),
    "Y": np.array([0.3, 0.9, 1.4, 1.2, 0.7, 0.5, 0.8]),
    "Q": np.array([0.2, 1.1, 1.7, 2.9]),
    "P": np.array([[0.1, 0.5], [0.9, 0.2], [0.4, 1.3], [1.5, 1.1]]),
    "Y0": [0.4, 0.8, 1.5, 1.1, 0.6, 0.45, 0.9],
    "U5": [0.31, 0.62, 0.17, 0.84, 0.45],
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("line", CALLS, ids=lambda line: line.split(" | ")[2][:60])
def test_call(line):
    module, point, call = line.split(" | ")
    pytest.importorskip(module, reason=f"{module} is not installed: see the extra `libraries`")
    package = module.partition(".")[0]
    names = {**NAMES, package: sys.modules[package]}
    f, x = eval(f"lambda x: {call}", names), np.array(eval(point, names), float)
    # The place of a maximum is found only to eight digits, so its differences need a long step.
    steps = np.diag(x * (1e-3 if "v_mp" in call else 1e-5))
    changes = np.array([f(x + h) - f(x - h) for h in steps]) / 2
    value, gradient = ad.value_and_grad(ad.adapt(f))(x)
    assert value == pytest.approx(f(x), rel=1e-9)
    assert steps @ gradient == pytest.approx(changes, abs=1e-4 * np.max(abs(changes)))
