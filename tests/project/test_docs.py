"""The examples in docs and docstrings run, links hold, and generated files are current."""

import configparser
import doctest
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import dualad as ad

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = sorted(ROOT.glob("dualad/**/*.py"))
PUBLIC = {name: getattr(m, name) for m in (ad, ad.verified) for name in m.__all__}


def holding(text, paths):
    return pytest.mark.parametrize(
        "path",
        [path for path in paths if text in path.read_text("utf-8")],
        ids=lambda path: path.relative_to(ROOT).as_posix(),
    )


@holding("```python", PAGES)
def test_page(path, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL)
    (script := tmp_path / "examples.py").write_text("\n".join(examples), "utf-8")
    runpy.run_path(str(script))


@holding(">>> ", SOURCES)
def test_docstrings(path):
    """Each docstring is found in the source, since some classes claim another module."""
    runner = doctest.DocTestRunner()
    for text in re.findall(r'"""(.*?)"""', path.read_text("utf-8"), re.DOTALL):
        names = {"np": np, **PUBLIC}
        runner.run(doctest.DocTestParser().get_doctest(text, names, path.name, None, None))
    assert runner.tries == path.read_text("utf-8").count(">>> ")
    assert runner.failures == 0


def test_the_architecture_shows_what_is_printed(device, capsys, tmp_path):
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    test_page(ROOT / "docs/architecture.md", tmp_path)
    _, shown = capsys.readouterr().out.split("\n\n", 1)
    assert shown == "\n".join(re.findall(r"```text\n(.*?)```", text, re.DOTALL))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@holding("](", PAGES)
def test_links(path):
    prose = re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = path.parent / name if name else path
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page_and_notebook():
    for path in (*PAGES[1:], *ROOT.glob("notebooks/*.ipynb")):
        assert f"({path.relative_to(ROOT).as_posix()})" in PAGES[0].read_text("utf-8")


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("list_api", "docs/api.md"),
        ("list_functions", "docs/functions.md"),
        ("fit_polynomials", "opencl_kernels/coefficients.cl"),
    ],
)
def test_generated_file(script, output):
    lines = runpy.run_path(str(ROOT / "scripts" / f"{script}.py"))["lines"]()
    assert (ROOT / output).read_text("utf-8") == "\n".join(lines) + "\n"


def test_the_reference_has_exactly_the_public_names():
    listed = re.findall(r"^### (?:verified\.)?(\w+)", (ROOT / "docs/api.md").read_text(), re.M)
    assert sorted(listed) == sorted(PUBLIC.keys() - {"verified"})
    assert set(dir(ad)) == {*ad.__all__, "__version__", "scipy"}


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - {"verified"}))
def test_the_reference_describes_each_parameter(name):
    item, described = PUBLIC[name], runpy.run_path(str(ROOT / "scripts/list_api.py"))["described"]
    is_error = isinstance(item, type) and issubclass(item, Exception)
    entries = described(inspect.getdoc(item).partition("Args:")[2].partition(">>>")[0])
    found = [name for names, _ in entries for name in names]
    assert sorted(found) == sorted(() if is_error else inspect.signature(item).parameters)


def test_every_package_is_shipped():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in SOURCES}
    assert set(setup["options"]["packages"].split()) == found | {"dualad.opencl_kernels"}
