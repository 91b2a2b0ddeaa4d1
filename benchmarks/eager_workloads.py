"""The workloads for one gradient without kernels. `m` is the array library."""

import math
from typing import Any

import numpy as np


def cluster(atoms: int) -> Any:
    """Flat coordinates of atoms near the sites of a cubic lattice."""
    side = math.ceil(atoms ** (1 / 3))
    sites: Any = np.array(list(np.ndindex(side, side, side))[:atoms])
    return (1.1 * sites + np.random.default_rng(0).uniform(-0.1, 0.1, sites.shape)).ravel()


def lennard_jones(x: Any, m: Any = np) -> Any:
    energy = 0.0
    for i in range(0, len(x), 3):
        for j in range(0, i, 3):
            r2 = (x[i] - x[j]) ** 2 + (x[i + 1] - x[j + 1]) ** 2 + (x[i + 2] - x[j + 2]) ** 2
            u = 1 / r2**3
            energy = energy + 4 * (u * u - u)
    return energy


def lennard_jones_rows(x: Any, m: Any = np) -> Any:
    """The same double loop, with a NumPy call on three numbers for each distance."""
    atoms, energy = x.reshape(-1, 3), 0.0
    for i in range(len(atoms)):
        for j in range(i):
            u = 1 / m.sum((atoms[i] - atoms[j]) ** 2) ** 3
            energy = energy + 4 * (u * u - u)
    return energy


def rosenbrock(x: Any, m: Any = np) -> Any:
    return m.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def mixture(points: int, d: int, k: int) -> tuple[Any, Any]:
    """ADBench's Gaussian-mixture objective without its constant, and parameters for it.

    The triangular factors are gathered, not written in place, since autograd cannot write.
    """
    rng = np.random.default_rng(0)
    data = rng.normal(size=(points, d))
    below = np.tril(np.ones((d, d)), -1)
    entry = np.zeros((d, d), int)
    entry.T[np.triu_indices(d, 1)] = d + np.arange(d * (d - 1) // 2)

    def objective(theta: Any, m: Any = np) -> Any:
        def constant(array: Any) -> Any:
            return m.from_numpy(array) if hasattr(m, "from_numpy") else array

        def logsumexp(a: Any) -> Any:
            top = m.amax(a, 0)
            return top + m.log(m.sum(m.exp(a - top), 0))

        alphas, means = theta[:k], theta[k : k + k * d].reshape(k, 1, d)
        factors = theta[k + k * d :].reshape(k, -1)
        diagonal, lower = m.exp(factors[:, :d]), factors[:, constant(entry)] * constant(below)
        centred = constant(data) - means
        z = diagonal[:, None, :] * centred + m.matmul(centred, m.swapaxes(lower, 1, 2))
        scores = (alphas + m.sum(factors[:, :d], 1))[:, None] - 0.5 * m.sum(z**2, 2)
        prior = 0.5 * (m.sum(diagonal**2) + m.sum(lower**2))
        return m.sum(logsumexp(scores)) - points * logsumexp(alphas) + prior

    return objective, 0.3 * rng.normal(size=k * (1 + d + d * (d + 1) // 2))
