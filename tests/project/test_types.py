"""A type checker finds the mistakes in a user's script, and objects to nothing else in it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def test_a_users_script(tmp_path):
    """It uses the project's settings, and so the cache that a run of `mypy` has left."""
    pytest.importorskip("mypy")
    script = (ROOT / "tests/project/typed_script.txt").read_text("utf-8")
    (path := tmp_path / "users_script.py").write_text(script, "utf-8")
    command = [sys.executable, "-m", "mypy", str(path)]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = set(re.findall(r"users_script\.py:(\d+): error: .*\[([\w-]+)\]$", report, re.MULTILINE))
    lines = enumerate(script.splitlines(), 1)
    marked = {(str(n), line.split()[-1]) for n, line in lines if "# error: " in line}
    assert found == marked, report
