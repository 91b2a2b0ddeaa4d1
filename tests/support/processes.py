"""Running Python in a fresh process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def python(*args, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("DUALAD", "OCL_"))}
    command = [sys.executable, *(args if len(args) > 1 else ["-c", textwrap.dedent(args[0])])]
    done = subprocess.run(
        command, env=environment | variables, cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
