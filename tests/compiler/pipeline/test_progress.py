"""The clock that shows while a function is traced."""

import threading

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.pipeline import progress


@pytest.mark.parametrize("setting", [True, False])
def test_a_long_trace_shows_a_clock(setting, monkeypatch, capsys):
    shown, new_bar = threading.Event(), progress.new_bar

    def noted(**options):
        bar = new_bar(**options)
        bar.set_description_str = lambda text: (
            type(bar).set_description_str(bar, text),
            shown.set(),
        )
        return bar

    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(progress, "new_bar", noted)

    def f(x):
        shown.wait(10 * setting)
        return x

    ad.batch(f, device="numpy", progress=setting).explain(np.ones(3))
    assert ("Tracing: 0 s" in capsys.readouterr().err) == setting
