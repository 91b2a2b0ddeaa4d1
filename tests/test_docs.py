"""The examples in docs, docstrings and notebooks run, and what is generated is up to date."""

import configparser
import doctest
import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import dualad as ad

ROOT = Path(__file__).resolve().parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]
SOURCES = sorted(ROOT.glob("dualad/**/*.py"))


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_page(page):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda n: n.name)
def test_notebook(notebook):
    cells = json.loads(notebook.read_text())["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})


PUBLIC = {name: getattr(m, name) for m in (ad, ad.verified) for name in m.__all__}


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_docstring(name):
    names = {"np": np, **PUBLIC}
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, None)
    assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("list_functions", "docs/functions.md"),
        ("fit_polynomials", "opencl_kernels/coefficients.cl"),
    ],
)
def test_generated_file(script, output):
    lines = runpy.run_path(str(ROOT / "scripts" / f"{script}.py"))["lines"]()
    assert (ROOT / output).read_text() == "\n".join(lines) + "\n"


def test_every_package_is_shipped():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in SOURCES}
    assert set(setup["options"]["packages"].split()) == found | {"dualad.opencl_kernels"}
