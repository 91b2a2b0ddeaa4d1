"""The gradient of a structure's compliance through a sparse solve, beside one evaluation of it."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import spsolve

import dualad as ad
from timing import Table, best_of, print_machine, print_table

#: The numbers of elements along the beam and across it
MESHES = (40, 20), (80, 40), (160, 80)
#: A gradient may cost so many evaluations.
TARGET = 4
POISSON = 0.3


def element_stiffness() -> Any:
    """Of a square bilinear element in plane stress, by Gauss's rule."""
    law = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    sx, sy = np.array([-1, 1, 1, -1]), np.array([-1, -1, 1, 1])
    k = np.zeros((8, 8))
    for a, b in zip(sx / np.sqrt(3), sy / np.sqrt(3), strict=True):
        strain = np.zeros((3, 8))
        strain[0, 0::2] = strain[2, 1::2] = sx * (1 + sy * b) / 2
        strain[1, 1::2] = strain[2, 0::2] = sy * (1 + sx * a) / 2
        k += strain.T @ law @ strain / 4
    return k


def cantilever(nx: int, ny: int) -> Callable[[Any], Any]:
    """The compliance as a function of the elements' densities, in plain NumPy and SciPy."""
    element = element_stiffness()
    node = np.arange((nx + 1) * (ny + 1)).reshape(nx + 1, ny + 1)
    corners = np.stack([node[:-1, :-1], node[1:, :-1], node[1:, 1:], node[:-1, 1:]], -1)
    dofs = np.stack([2 * corners, 2 * corners + 1], -1).reshape(-1, 8)
    rows, columns = np.repeat(dofs, 8, axis=1).ravel(), np.tile(dofs, 8).ravel()
    n = 2 * node.size
    free, force = np.arange(2 * (ny + 1), n), np.zeros(n)
    force[2 * node[-1, ny // 2] + 1] = -1.0

    def compliance(x: Any) -> Any:
        density = gaussian_filter(x.reshape(nx, ny), 1.0).ravel()
        entries = np.outer(1e-6 + density**3, element.ravel()).ravel()
        stiffness = sp.coo_matrix((entries, (rows, columns)), shape=(n, n)).tocsc()
        u = np.zeros(n)
        u[free] = spsolve(stiffness[free, :][:, free], force[free])
        return force @ u

    return compliance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contestant")
    rounds = parser.parse_args().rounds
    print_machine("scipy")
    table: Table = defaultdict(list)
    for nx, ny in MESHES:
        f, rng = cantilever(nx, ny), np.random.default_rng(0)
        gradient = ad.grad(ad.adapt(f))
        x, direction = rng.uniform(0.3, 0.7, (2, nx * ny))
        difference = (f(x + 1e-4 * direction) - f(x - 1e-4 * direction)) / 2e-4
        np.testing.assert_allclose(gradient(x) @ direction, difference, rtol=1e-5)
        times = best_of({"value": partial(f, x), "gradient": partial(gradient, x)}, rounds)
        table["one evaluation, ms"].append(1e3 * times["value"])
        table["gradient, ms"].append(1e3 * times["gradient"])
        table["gradient, in evaluations"].append(times["gradient"] / times["value"])
    print_table("elements", [f"{nx} x {ny}" for nx, ny in MESHES], table)
    worst = max(table["gradient, in evaluations"])
    print(f"\nA gradient costs at most {worst:.2f} evaluations. The target is {TARGET}.")


if __name__ == "__main__":
    main()
