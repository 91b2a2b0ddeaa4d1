"""The manual's table of limits has the numbers that the code uses."""

import importlib
import re
from pathlib import Path

import pytest

PAGE = Path(__file__).resolve().parents[2] / "docs" / "limits.md"
ROWS = re.findall(r"^\| (.+) \| ([\d,]+) \|", PAGE.read_text("utf-8"), re.MULTILINE)
TABLE = {what: int(limit.replace(",", "")) for what, limit in ROWS}
#: For each module, the rows that it decides, with an expression in its names
LIMITS = {
    "_compiler.capture.paths": {
        "Paths in a batch": "_MOST_PATHS",
        "Operations on all those paths": "_MOST_NODES",
        "Decisions on one path": "_MOST_DECISIONS",
        "Operations in a trace": "LONGEST_TRACE",
        "Paths through a right-hand side that is traced": "_MOST_PATHS_IN_REGION",
    },
    "_compiler.capture.loops": {
        "Rounds of a `while_loop`, unless you give `max_rounds`": "MOST_ITERATIONS",
    },
    "_compiler.capture.schedules": {
        "Numbers that reverse mode stores for one row's loop": "MOST_STORED",
    },
    "_compiler.syntax.sites": {
        "Rounds traced of a `for` that would pass that limit": "_MEASURED[1]",
    },
    "_compiler.syntax.rolling": {
        "Rounds of a `for`": "_FEW",
        "Rounds of a `for` with a light body": "_MANY",
        "Rounds of a `for` over boxes": "_MANY_OVER_BOXES",
        "Rounds of a `while`": "_MOST_ROUNDS",
        "Rounds of a `while` over boxes": "_MOST_OVER_BOXES",
    },
    "_compiler.pipeline.jit": {
        "Paths under `jit`": "_MOST_PATHS",
        "Rows of a batch inside `jit`": "_LARGE_BATCH",
    },
    "_compiler.pipeline.tiers": {
        "Operations in a batch's kernel": "LARGEST_PROGRAM",
        "Arrays into and out of that kernel": "_MOST_ARRAYS",
        "Doubles that it holds at once for a point": "PRIVATE_BYTES / FEWEST_LANES / 8",
        "KiB of private memory for a work-item": "PRIVATE_BYTES / 2**10",
    },
    "_compiler.pipeline.running": {
        "Rows that the function must run itself, as to raise an error": "FEW_ROWS",
    },
    "_compiler.pipeline.directions": {
        "Inputs of forward mode in a batch of few points": "_FEWEST_INPUTS",
    },
    "_compiler.opencl.task_runner": {"Cores that one `jit` call uses": "_MOST_WORKERS"},
    "_compiler.opencl.binaries": {"Kernels in the cache on disk": "_MOST_FILES"},
    "_compiler.opencl.memory": {"MiB of memory kept from dropped results": "MOST_KEPT / 2**20"},
    "_compiler.purity.objects": {"Items in a list that the function reads": "_LONGEST"},
    "_compiler.purity.state": {"MiB in an array that tracing changes": "_LARGEST_COPY / 2**20"},
    "_autodiff.transforms.dense": {"Inputs for which `jacobian` always takes forward mode": "FEW"},
    "_autodiff.transforms.checking": {
        "Inputs or outputs that `check_grad` checks one by one": "_MOST",
        "Those random combinations": "_COMBINATIONS",
    },
    "_autodiff.sparse.jacobians": {
        "Structures that a sparse Jacobian or Hessian remembers": "_REMEMBERED",
    },
    "_linalg.systems": {
        "Rows of a singular matrix whose `det` is differentiated in a batch": "_SMALL",
    },
    "_domains.interval.arrays": {
        "Terms in a matrix product that is computed term by term": "_FEW_TERMS",
    },
    "scipy._adjoints": {"Parameters and traced initial states of an ODE": "_FEW"},
    "scipy._rates": {
        "Decisions on one of those paths": "_MOST_DECISIONS",
        "Operations in that right-hand side": "_MOST_NODES",
    },
    "scipy._switches": {"Switches in one integral, or one step of an ODE": "MOST_SWITCHES"},
    "scipy._traced.integrate": {"States of a stiff ODE in a kernel": "MOST_STIFF_STATES"},
    "scipy._traced.optimize": {"Unknowns of a root or a fixed point in a kernel": "MOST_UNKNOWNS"},
    "scipy.sparse._direct": {
        "Rows of a traced sparse matrix that a kernel solves with": "MOST_IN_KERNELS"
    },
    "scipy._implicit": {
        "Rows of a plain sparse matrix that a kernel solves with": "_MOST_INVERTED"
    },
    "scipy._structured": {"Rows of `solve_banded` in a kernel": "_MOST_IN_KERNELS"},
    "scipy._matrix_equations": {
        "Unknowns of Sylvester's or Lyapunov's equation in a kernel": "_MOST_IN_KERNELS"
    },
    "scipy._traced.odes": {"Trial steps of a kernel's ODE solver between two times": "MOST_TRIALS"},
    "_domains.interval.linalg": {
        "Rows of an interval matrix that also gets Gaussian elimination": "_SMALL",
        "The same, if its entries are wide": "_MEDIUM",
    },
    "verified._running": {
        "Boxes in one round of a proof": "_MOST_AT_ONCE",
        "Boxes that a proof holds, unless you give `max_boxes`": "MOST_BOXES",
    },
    "_drawing.recording": {"Elements of an array that are shown one by one": "SMALL"},
    "_drawing.graph": {
        "Operations in the picture": "_PICTURE_ROOM",
        "Operations in the table": "_TABLE_ROOM",
    },
    "_drawing.limits": {
        "Numbers computed for a formula": "MOST_ELEMENTS",
        "Parts of a formula": "_LARGEST_TREE",
        "Levels of nesting in a formula": "_DEEPEST_TREE",
        "Conditions whose outcomes another condition depends on": "_MOST_INNER_CONDITIONS",
        "Seconds to build a formula": "_MOST_SECONDS",
    },
}


def test_each_row_is_checked():
    checked = [what for rows in LIMITS.values() for what in rows]
    assert sorted(what for what, _ in ROWS) == sorted(checked)


@pytest.mark.parametrize("module", LIMITS)
def test_the_table_agrees_with(module):
    names = dict(vars(importlib.import_module(f"dualad.{module}")))
    used = {what: eval(expression, names) for what, expression in LIMITS[module].items()}
    assert used == {what: TABLE[what] for what in used}
