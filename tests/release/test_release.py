"""What a release offered keeps working: its pickles, its signatures and its manual's examples.

Each folder here is named after a released commit and is never edited. `pickles.jsonl` has pickles
that the release wrote, with what holds of each as `x`. `manual` has the examples of each page.
"""

import base64
import doctest
import functools
import inspect
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dualad as ad

HERE = Path(__file__).parent
PICKLES = [
    pytest.param(sample, id=f"{path.parent.name}-{sample['name']}")
    for path in HERE.glob("*/pickles.jsonl")
    for sample in map(json.loads, path.read_text().splitlines())
]
SIGNATURES = [
    pytest.param(name, parameters, id=f"{path.parent.name}-{name}")
    for path in HERE.glob("*/signatures.json")
    for name, parameters in json.loads(path.read_text()).items()
]


def files(pattern):
    return pytest.mark.parametrize("path", sorted(HERE.glob(pattern)), ids=lambda path: path.name)


@pytest.mark.parametrize("sample", PICKLES)
def test_a_pickle_opens_and_can_be_stored_again(sample):
    x = pickle.loads(base64.b64decode(sample["pickle"]))
    for each in (x, pickle.loads(pickle.dumps(x))):
        assert eval(sample["holds"], {"x": each, "np": np, "ad": ad})


def test_a_pickle_opens_before_dualad_is_imported():
    (sample,) = (p.values[0] for p in PICKLES if p.id == "5133712-grad")
    code = f"import pickle; print(pickle.loads({base64.b64decode(sample['pickle'])!r})(0.0))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=HERE.parents[1], capture_output=True, text=True
    )
    assert done.stdout == "1.0\n", done.stderr


@pytest.mark.parametrize(("name", "released"), SIGNATURES)
def test_a_signature_still_takes_every_released_call(name, released):
    item = functools.reduce(getattr, name.split("."), ad)
    if released is None:
        assert inspect.isclass(item) or inspect.ismodule(item)
        return
    now = inspect.signature(item).parameters
    takes_any = {"VAR_POSITIONAL", "VAR_KEYWORD"} <= {p.kind.name for p in now.values()}
    for place, (key, kind, is_required) in enumerate(released):
        if key not in now and takes_any:  # It is passed on, after the named parameters.
            assert place >= sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in now.values())
            continue
        assert now[key].kind.name == kind
        if kind == "VAR_POSITIONAL":
            assert list(now).index(key) <= place
        else:
            assert kind in ("KEYWORD_ONLY", "VAR_KEYWORD") or list(now).index(key) == place
        assert is_required or now[key].default is not inspect.Parameter.empty
    for key in now.keys() - {key for key, _, _ in released}:
        assert now[key].default is not inspect.Parameter.empty or "VAR" in now[key].kind.name


@files("*/manual/*.txt")
def test_the_examples_of_a_page(path):
    exec(path.read_text("utf-8"), {})


@files("*/manual/*.doctest")
def test_the_examples_of_the_reference(path):
    names = {"np": np} | {name: getattr(ad, name) for name in ad.__all__}
    test = doctest.DocTestParser().get_doctest(
        path.read_text("utf-8"), names, path.name, None, None
    )
    failed, tried = doctest.DocTestRunner(optionflags=doctest.IGNORE_EXCEPTION_DETAIL).run(test)
    assert (failed, tried) == (0, path.read_text("utf-8").count(">>> "))
