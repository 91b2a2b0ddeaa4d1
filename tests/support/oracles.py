"""Derivatives that owe nothing to dualad, and the outside reference data."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def shared_data(name):
    """The content of a JSON file of reference data; skips the test where it is absent."""
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"the reference data ../shared/{name} is absent")
    text = path.read_text()
    return [json.loads(line) for line in text.splitlines()] if "jsonl" in name else json.loads(text)


def _columns(x, column):
    x = np.asarray(x, float)
    columns = [np.asarray(column(x, unit.reshape(x.shape))) for unit in np.eye(x.size)]
    return np.stack(columns, axis=-1).reshape(columns[0].shape + x.shape)


def complex_step(f, x):
    """The Jacobian of an analytic function, to rounding."""
    return _columns(x, lambda x, unit: np.imag(f(x + 1e-100j * unit)) * 1e100)


def differences(f, x, h=1e-4):
    """The Jacobian by central differences of fourth order."""

    def column(x, unit):
        at = [np.asarray(f(x + k * h * unit), float) for k in (-2, -1, 1, 2)]
        return (8 * (at[2] - at[1]) - (at[3] - at[0])) / (12 * h)

    return _columns(x, column)


def assert_close(got, expected, tolerance=1e-12):
    """Equal shapes, and equal to `tolerance` times the largest finite expected value."""
    expected = np.asarray(expected)
    assert np.shape(got) == expected.shape
    scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * scale)


def peak(run):
    tracemalloc.start()
    try:
        return run(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
