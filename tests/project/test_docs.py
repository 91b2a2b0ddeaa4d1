"""The manual's examples print what it shows, its links hold, and generated files are current."""

import ast
import configparser
import doctest
import html
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import dualad as ad

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = sorted(ROOT.glob("dualad/**/*.py"))
PUBLIC = {name: getattr(m, name) for m in (ad, ad.verified) for name in m.__all__}


def holding(text, paths):
    return pytest.mark.parametrize(
        "path",
        [path for path in paths if text in path.read_text("utf-8")],
        ids=lambda path: path.relative_to(ROOT).as_posix(),
    )


def script(name):
    return runpy.run_path(str(ROOT / "scripts" / f"{name}.py"))


EXAMPLES = script("run_examples")


@holding("```python", EXAMPLES["PAGES"])
def test_each_example_prints_what_the_page_shows(path):
    page = path.read_text("utf-8")
    if "ad.devices()[0]" in page and not ad.devices():
        pytest.skip("no OpenCL device works")
    assert EXAMPLES["with_outputs"](page) == page
    assert "```text\n```" not in page


def test_a_wrong_or_missing_output_is_replaced():
    first, second = "```python\nx = 1\nprint(x)\n```\n", "\nSo\n\n```python\nprint(x + 1)\n```\n"
    right = f"{first}\n```text\n1\n```\n{second}\n```text\n2\n```\n"
    assert EXAMPLES["with_outputs"](f"{first}\n```text\n7\n```\n{second}") == right


@holding(">>> ", SOURCES)
def test_docstrings(path):
    """Each docstring is found in the source, since some classes claim another module."""
    runner = doctest.DocTestRunner()
    for text in re.findall(r'"""(.*?)"""', path.read_text("utf-8"), re.DOTALL):
        names = {"np": np, **PUBLIC}
        runner.run(doctest.DocTestParser().get_doctest(text, names, path.name, None, None))
    assert runner.tries == path.read_text("utf-8").count(">>> ")
    assert runner.failures == 0


def test_the_architecture_shows_what_is_printed(device, tmp_path):
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    (example,) = EXAMPLES["EXAMPLE"].findall(text)
    _, shown = EXAMPLES["printed"](example, {"__name__": "__main__"}, tmp_path).split("\n\n", 1)
    assert shown == "\n".join(re.findall(r"```text\n(.*?)```", text, re.DOTALL))


def texts_in(path):
    """The strings of a module, but for docstrings. An ellipsis stands for each field."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(x.value if isinstance(x, ast.Constant) else "…" for x in node.values)
        elif isinstance(node, ast.Constant) and node not in docstrings:
            yield str(node.value)


def test_troubleshooting_quotes_real_messages():
    page = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    quoted = re.findall(r'^### "(.+)"$', page, re.MULTILINE)
    assert len(quoted) == page.count("\n### ") > 0
    messages = "\n".join(text for path in SOURCES for text in texts_in(path))
    assert [words for words in quoted if words not in messages] == []


def test_the_pictures_and_the_readme_are_current():
    """If this fails, run scripts/draw_pictures.py."""
    drawing, readme = script("draw_pictures"), PAGES[0].read_text("utf-8")
    speed, graph = (
        html.unescape((drawing["PICTURES"] / name).read_text("utf-8"))
        for name in ("speed.svg", "graph.svg")
    )
    assert drawing["with_speed"](readme) == readme
    assert f">{drawing['description'](drawing['measured']())}<" in speed
    labels = re.compile(r">([^<>]+)</text>")
    fresh = html.unescape(drawing["example"]()._repr_svg_())
    assert sorted(labels.findall(graph)) == sorted(labels.findall(fresh)) != []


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
    ("name", "output"),
    [
        ("list_api", "docs/api.md"),
        ("list_functions", "docs/functions.md"),
        ("fit_polynomials", "opencl_kernels/coefficients.cl"),
    ],
)
def test_generated_file(name, output):
    lines = script(name)["lines"]()
    assert (ROOT / output).read_text("utf-8") == "\n".join(lines) + "\n"


def test_the_reference_has_exactly_the_public_names():
    listed = re.findall(r"^### (?:verified\.)?(\w+)", (ROOT / "docs/api.md").read_text(), re.M)
    assert sorted(listed) == sorted(PUBLIC.keys() - {"verified"})
    assert set(dir(ad)) == {*ad.__all__, "__version__", "scipy"}


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - {"verified"}))
def test_the_reference_describes_each_parameter(name):
    item, described = PUBLIC[name], script("list_api")["described"]
    is_error = isinstance(item, type) and issubclass(item, Exception)
    entries = described(inspect.getdoc(item).partition("Args:")[2].partition(">>>")[0])
    found = [name for names, _ in entries for name in names]
    assert sorted(found) == sorted(() if is_error else inspect.signature(item).parameters)


def test_every_package_is_shipped():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in SOURCES}
    assert set(setup["options"]["packages"].split()) == found | {"dualad.opencl_kernels"}
