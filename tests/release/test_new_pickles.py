"""A pickle that is written today names only public paths, so the code is free to move."""

import base64
import io
import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest

import dualad as ad
import dualad.scipy.stats
from dualad import verified

#: These are importable from `dualad` for pickles alone.
RESULTS = {"Report", "Minimum", "Roots", "Root", "Paving"}
SAMPLES = (Path(__file__).parent / "5133712" / "pickles.jsonl").read_text().splitlines()


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.partition(".")[0] == "dualad":
            assert module in ("dualad", "dualad.errors", "dualad.verified") or (
                module.startswith("dualad.scipy.") and "._" not in module
            )
            assert module != "dualad" or name in {*ad.__all__, *RESULTS}
            assert not name.startswith("_")
        return super().find_class(module, name)


def stored_again(x, protocol=None):
    return PublicOnly(io.BytesIO(pickle.dumps(x, protocol))).load()


@pytest.mark.parametrize(
    "sample", list(map(json.loads, SAMPLES)), ids=lambda sample: sample["name"]
)
def test_each_released_kind(sample):
    x = pickle.loads(base64.b64decode(sample["pickle"]))
    for protocol in (2, pickle.HIGHEST_PROTOCOL):
        assert eval(sample["holds"], {"x": stored_again(x, protocol), "np": np, "ad": ad})


def test_each_public_function_and_class():
    for module in (ad, verified):
        for item in (getattr(module, name) for name in module.__all__ if name != "verified"):
            assert stored_again(item) is item
    assert stored_again(dualad.scipy.stats.norm) is dualad.scipy.stats.norm


def with_aux(a, b):
    return a * b**2, "aux"


def sine_rule(primals, tangents):
    return math.sin(*primals), np.cos(*primals) * tangents[0]


def test_options_are_kept():
    for f in (
        ad.value_and_jacobian(with_aux, (1, 0), mode="forward", has_aux=True),
        ad.hessian(np.multiply, 1, mode="reverse"),
        ad.sparse_jacobian(np.multiply, 1),
        ad.primitive(math.sin, jvp=sine_rule),
        ad.derivative(ad.checkpoint(ad.adapt(math.sin)), 4),
    ):
        assert stored_again(f) == f
    assert stored_again(ad.batch(np.add, in_axes=(0, None), device="numpy"))([1.0], 2.0) == [3]


def test_a_function_that_adapted_code_hands_out():
    _, handed_out = ad.grad(ad.adapt(lambda x: (x, (with_aux,))), has_aux=True)(1.0)
    assert stored_again(handed_out[0])(2, 3) == (18, "aux")


def test_devices():
    for device in (ad.batch(abs, device="numpy").device, *ad.devices()):
        assert stored_again(device) is device


def test_an_interval_array_can_be_written_to():
    x = stored_again(ad.Interval([[1, 2]], [[3, 4]]))
    x[0, 1] = ad.Interval(7, 8)
    assert (x.lo.tolist(), x.hi.tolist()) == ([[1, 7]], [[3, 8]])
    assert stored_again(x[:0]).shape == (0, 2)
