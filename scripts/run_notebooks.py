"""Runs notebooks, and stores them with outputs that say nothing of when or where they ran."""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
_SECONDS_PER_CELL = 600
_CELL_FILE = re.compile(r"""[^\s"'(]*ipykernel_\d+[/\\]\d+\.py""")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_FOLDERS = sorted({sys.prefix, sys.base_prefix, str(ROOT)}, key=len, reverse=True)


def _manager(scratch: str) -> AsyncKernelManager:
    """With no folder to find a kernel in, Jupyter takes this interpreter's own."""
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.connection_file = os.path.join(scratch, "kernel.json")
    if os.name == "posix":  # kernels that start at once can pick the same port
        manager.transport, manager.ip = "ipc", os.path.join(scratch, "socket")
    return manager


def _environment(scratch: str) -> dict[str, str]:
    """The checkout's dualad, and none of the user's settings for IPython or a plot's window."""
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), *map(os.path.abspath, filter(None, inherited))]),
        "IPYTHONDIR": scratch,
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    }


def _scrubbed(text: str) -> str:
    text = _ADDRESS.sub("", _CELL_FILE.sub("<cell>", text))
    for folder in _FOLDERS:
        text = text.replace(folder + os.sep, "")
    return text


def _clean(notebook: Any) -> None:
    notebook.metadata = METADATA
    for number, cell in enumerate(notebook.cells, 1):
        cell.id, cell.metadata = f"cell-{number}", {}
        for output in cell.get("outputs", []):
            if "text" in output:
                output.text = _scrubbed(output.text)
            for kind, content in output.get("data", {}).items():
                if kind.startswith("text/"):
                    output.data[kind] = _scrubbed(content)


def execute(path: Path) -> Any:
    """The notebook, run in a new kernel and an empty folder. A cell that fails raises here."""
    notebook = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call, unused-ignore]
    with tempfile.TemporaryDirectory() as scratch:
        client = NotebookClient(
            notebook, _manager(scratch), timeout=_SECONDS_PER_CELL, coalesce_streams=True
        )
        client.execute(cwd=scratch, env=_environment(scratch), cleanup_kc=True)
    _clean(notebook)
    return notebook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="a notebook's path, or a part of its name")
    chosen = []
    for name in parser.parse_args().names or [""]:
        found = [Path(name)] if Path(name).is_file() else [p for p in NOTEBOOKS if name in p.name]
        if not found:
            parser.error(f"no notebook has {name!r} in its name")
        chosen += found
    for path in dict.fromkeys(chosen):
        start = time.perf_counter()
        nbformat.write(execute(path), path)  # type: ignore[no-untyped-call, unused-ignore]
        print(f"{path.name}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
