"""Eigenpairs and least squares. Their derivatives solve a larger sparse system, by LU factors."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as theirs

from dualad._autodiff.transforms.sensitivity import floats_of
from dualad.errors import NonSmoothError, explain, no_rule
from dualad.scipy._implicit import change, constant_inverse, refined
from dualad.scipy.sparse._direct import on_columns
from dualad.scipy.sparse._iterative import Operator, not_converged

#: A system counts as singular from this condition number on.
_MOST_CONDITION = 1e12


def _regular(system: Any, count: int, size: float) -> Any:
    """A solver, or None if the first `count` unknowns are undetermined in a system of that norm."""
    try:
        solve = on_columns(theirs.splu(system))
    except RuntimeError:
        return None
    probe = np.random.default_rng(0).normal(size=system.shape[0])
    return solve if np.linalg.norm(solve(probe, False)[:count]) * size < _MOST_CONDITION else None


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
    if (solve := _regular(system, n, size)) is None:
        problem = f"{name} found a repeated eigenvalue, whose vectors have no derivative."
        raise NonSmoothError(explain(problem, "Break the symmetry, or ask only for simple ones."))

    def residual(z: Any) -> Any:
        v, w = z[:n], z[n]
        weighted = v if m is None else m(v)
        return np.concatenate([a(v) - w * weighted, np.stack([weight / 2 * (v @ weighted)])])

    return refined(np.append(vector, value), residual, constant_inverse(name, n + 1, solve)[0])


def traced_fit(name: str, a: Operator, b: Any, damp: Any, start: Any, x: Any) -> Any:
    """The `x` that minimises |a @ x - b|^2 + damp^2 |x - start|^2, and lies nearest to `start`."""
    if np.iscomplexobj(x):
        raise no_rule(f"{name} with complex numbers")
    (m, n), matrix = a.shape, scipy.sparse.csc_array(a.matrix)
    size = theirs.norm(matrix, 1) + abs(floats_of(damp, name))
    # The second unknown is the residual over `inner`, which stays finite in a wide system.
    inner, outer = (size, damp**2 / size) if m >= n else (damp**2 / size, size)

    def residual(z: Any) -> Any:
        x, y = z[:n], z[n:]
        return np.concatenate([a(y, True) - outer * (x - start), a(x) + inner * y - b])

    first, second = (
        floats_of(c, name) * scipy.sparse.eye_array(k) for c, k in ((outer, n), (inner, m))
    )
    system = scipy.sparse.block_array([[-first, matrix.T], [matrix, second]], format="csc")
    if (solve := _regular(system, m + n, size)) is None:
        problem = f"The matrix given to {name} has no full rank, or is very ill-conditioned."
        raise NonSmoothError(
            explain(problem, "Give it a damping, which makes the solution smooth.")
        )
    exact = solve(-floats_of(residual(np.zeros(m + n)), name), False)
    if not np.linalg.norm(exact[:n] - x) <= 1e-2 * np.linalg.norm(x):
        raise not_converged(name)
    return x + change(refined(exact, residual, constant_inverse(name, m + n, solve)[0])[:n])
