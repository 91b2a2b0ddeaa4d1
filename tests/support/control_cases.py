"""Functions with branches, loops and look-ups, and points for them."""

import math

import numpy as np
import scipy.special

import dualad as ad

X = np.random.default_rng(0).uniform(0.05, 0.95, (101, 2))
KNOTS = np.sort(np.random.default_rng(1).uniform(0, 1, 300))
TABLE = np.cos(9 * KNOTS)


def kepler(x):
    mean, e = 6 * x[0], x[1]
    anomaly = mean
    while abs(step := (anomaly - e * np.sin(anomaly) - mean) / (1 - e * np.cos(anomaly))) > 1e-11:
        anomaly = anomaly - step
    return anomaly


def material(x):
    strain, limit = 2 * x[0] - 1, x[1]
    if strain < -limit:
        return -np.sqrt(-strain - limit) - limit
    if strain <= limit and not strain < 0:
        return strain
    return 0.0 if strain < 0 else min(max(limit + np.log(strain / limit), 0.4), 0.9)


def halving(x):
    y = x[0]
    for i in range(20):
        if y < x[1] / 9:
            break
        y = y * (0.6 - i / 99)
    return [y, y * y]


def picks(x):
    return x[np.argmax(x)] * np.sum(x[x > 0.5] ** 2) + sorted([x[0], x[1], 0.3])[1]


def counts(x):
    return sum(x[1] ** k for k in range(math.floor(4 * x[0]))) + [x[0], 2, 3][round(2 * x[1])]


def looks_up(x):
    i = np.floor(x * 299).astype(int)
    row = TABLE.reshape(-1, 2)[i[0] // 2]
    return (
        TABLE[i] @ x + row @ x + TABLE[np.searchsorted(KNOTS, x[0]) - 1] * np.digitize(x[1], KNOTS)
    )


def interpolates(x):
    return np.interp(x, KNOTS, TABLE) + np.interp(0.37, KNOTS[::9], TABLE[::9] * x[0])


def writes(x):
    u = np.ones(3, like=x) * x[0]
    u[np.argmin(x)] += x[1]
    return u * np.take(u, np.argmax(x))


def integrator(x, steps=30):
    def step(i, s):
        return {"q": s["q"] + 0.1 * s["p"], "p": s["p"] - 0.1 * x[0] * np.sin(s["q"]) + 0.01 * i}

    end = ad.fori_loop(0, steps, step, {"q": x[1], "p": 0})
    return end["q"] * end["p"]


def root(x):
    return ad.while_loop(
        lambda s: abs(s[0] ** 2 - x[0]) > 1e-13,
        lambda s: ((s[0] + x[0] / s[0]) / 2, s[1] + 1),
        (x[1], 0),
    )[0]


def nested(x):
    def outer(i, total):
        inner = ad.while_loop(lambda y: y < 2 + i, lambda y: y * (1.5 + x[0]), x[1])
        return total + ad.fori_loop(
            0, i, lambda j, y: y + j * x[0] if y > 3 else min(y, 2.5), inner
        )

    return ad.fori_loop(0, 3, outer, 0.0)


def on_a_branch(x):
    """The loop would never end for the rows that skip it."""
    if x[0] > 0.5:
        return ad.while_loop(lambda y: y < 3, lambda y: y + 4 * (x[0] - 0.5) + 1e-3, x[1])
    return ad.fori_loop(0, math.floor(9 * x[1]), lambda i, z: z * (1j + x[0]), 1).real * 1.0


def field(x):
    def step(i, u):
        u[1:-1] += x[0] / 3 * np.diff(u, 2)
        u[i] = u[i] + TABLE[i] * x[1]
        return u

    return ad.fori_loop(0, 12, step, np.linspace(0, 1, 40) ** 2)[::13]


def windows(x):
    """Its body needs the number of the round, so it is written out."""
    return ad.fori_loop(0, 3, lambda i, s: s * [2, 3, 5][i] + x @ TABLE[i : i + 2], 1.0)


def families(x):
    sp = scipy.special
    return (
        sp.gammaln(x[0] * 9) * sp.log_ndtr(-30 * x[1])
        + sp.betaln(*x)
        + sp.ndtri(x[0]) / sp.gamma(-x[1])
    )


FUNCTIONS = [kepler, material, halving, picks, counts, looks_up, interpolates, writes]
LOOPS = [integrator, root, nested, on_a_branch, field, windows]


def exploding(x):
    total = 0.0
    for k in range(1, 12):
        total = total + sorted([np.sin(k * k * x[0]), x[1] - 0.5])[1]
    return total
