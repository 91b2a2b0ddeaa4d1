"""Runs the examples of the manual, and writes what each prints into the `text` block after it.

python scripts/run_examples.py [PAGE ...]
"""

from __future__ import annotations

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
#: The architecture shows its one output in several parts, and so has a test of its own.
PAGES = [ROOT / "README.md", *sorted({*ROOT.glob("docs/*.md")} - {ROOT / "docs/architecture.md"})]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n.*?^```\n)?", re.DOTALL | re.MULTILINE)


def printed(code: str, names: dict[str, Any], folder: str) -> str:
    """What `code` prints when it runs from a file, in which `batch` can read its source."""
    path = Path(tempfile.mkdtemp(dir=folder), "example.py")
    path.write_text(code, "utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(code, path, "exec", dont_inherit=True), names)
    return re.sub(r'File "[^"]*example.py"', 'File "example.py"', output.getvalue())


def with_outputs(page: str) -> str:
    """The page with the output of each example. Later examples see the names of earlier ones."""
    names = {"__name__": "__main__"}

    def run(example: re.Match[str]) -> str:
        return f"```python\n{example[1]}```\n\n```text\n{printed(example[1], names, folder)}```\n"

    with tempfile.TemporaryDirectory() as folder:
        return EXAMPLE.sub(run, page)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or PAGES):
        path.write_text(with_outputs(path.read_text("utf-8")), "utf-8")
