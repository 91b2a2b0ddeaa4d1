"""Every notebook runs in a real kernel, and is stored with clean outputs."""

import re
import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError

SCRIPT = runpy.run_path(str(Path(__file__).resolve().parents[2] / "scripts" / "run_notebooks.py"))
execute = SCRIPT["execute"]
each_notebook = pytest.mark.parametrize("path", SCRIPT["NOTEBOOKS"], ids=lambda path: path.stem)


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def stderr_of(notebook):
    return "".join(output.text for output in outputs_of(notebook) if output.get("name") == "stderr")


def has_plot(notebook):
    return any("image/png" in output.get("data", {}) for output in outputs_of(notebook))


def written(folder, source):
    path = folder / "small.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), path)
    return path


@each_notebook
@pytest.mark.exhaustive(every=7)
def test_it_runs(path):
    notebook = execute(path)
    assert has_plot(notebook)
    assert "Warning" not in stderr_of(notebook)  # a slow machine may show a progress bar there


@each_notebook
def test_it_is_stored_as_it_ran(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert any(re.search(r"^\s*assert ", cell.source, re.MULTILINE) for cell in code)
    assert has_plot(notebook)
    assert not any(output.output_type == "error" for output in outputs_of(notebook))
    assert stderr_of(notebook) == ""
    assert notebook.metadata == SCRIPT["METADATA"]
    assert not any(cell.metadata for cell in notebook.cells)


def test_a_failed_assertion_is_raised(tmp_path):
    with pytest.raises(CellExecutionError, match="the sum is off"):
        execute(written(tmp_path, "assert 0.1 + 0.2 == 0.3, 'the sum is off'"))


def test_outputs_name_no_place_on_this_machine(tmp_path):
    source = "import dualad; print(dualad.__file__, (lambda: 0).__code__.co_filename); object()"
    printed, shown = outputs_of(execute(written(tmp_path, source)))
    assert printed.text.split() == [str(Path("dualad", "__init__.py")), "<cell>"]
    assert shown.data["text/plain"] == "<object>"
