"""A few eigenpairs of a large matrix. Each one's derivatives solve a bordered sparse system."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as theirs

from dualad.errors import NonSmoothError, explain, no_rule
from dualad.scipy._implicit import constant_inverse, refined
from dualad.scipy.sparse._direct import on_columns
from dualad.scipy.sparse._iterative import Operator

#: An eigenvalue counts as repeated if its gap is less than this, relative to the matrix.
_LEAST_GAP = 1e-12


def traced_pair(name: str, a: Operator, m: Operator | None, value: Any, vector: Any) -> Any:
    """The vector, then the value. `vector @ m @ vector` stays as it is."""
    if np.iscomplexobj(vector):
        raise no_rule(f"{name} of a complex matrix")
    n = len(vector)
    stiffness = scipy.sparse.csc_array(a.matrix)
    mass = scipy.sparse.eye_array(n) if m is None else scipy.sparse.csc_array(m.matrix)
    shifted, border = stiffness - value * mass, (mass @ vector)[:, None]
    size = theirs.norm(stiffness, 1) + abs(value) * theirs.norm(mass, 1)
    weight = size / np.max(abs(border))
    system = scipy.sparse.block_array([[shifted, -border], [weight * border.T, None]], format="csc")
    try:
        solve = on_columns(theirs.splu(system))
        probe = np.random.default_rng(0).normal(size=n + 1)
        growth = np.linalg.norm(solve(probe, False)[:n]) * size
    except RuntimeError:
        growth = np.inf
    if not growth < 1 / _LEAST_GAP:
        problem = f"{name} found a repeated eigenvalue, whose vectors have no derivative."
        raise NonSmoothError(explain(problem, "Break the symmetry, or ask only for simple ones."))

    def residual(z: Any) -> Any:
        v, w = z[:n], z[n]
        weighted = v if m is None else m(v)
        return np.concatenate([a(v) - w * weighted, np.stack([weight / 2 * (v @ weighted)])])

    return refined(np.append(vector, value), residual, constant_inverse(name, n + 1, solve)[0])
