"""Programs with Python's control flow, as it is written. Each takes four numbers in (0.5, 1.5)."""

import math
from dataclasses import dataclass

import numpy as np

NOISE = np.random.default_rng(5).normal(size=300)
GRID = np.linspace(0, 3, 61)


def barrier(x):
    spot = 1.0
    for z in NOISE:
        spot *= math.exp(0.01 * x[0] * z - 0.0002 * x[1])
        if spot < 0.93:
            return 0.1 * x[2] * spot
    return max(spot - 0.9 * x[3], 0.0)


def bouncing(x):
    height, speed, bounces = x[0], 0.0, 0
    for _ in range(1000):
        speed -= 0.003 * 9.81 * x[1]
        height += 0.003 * speed
        if height < 0 and speed < 0:
            height, speed = -height, -0.6 * x[2] * speed
            bounces += 1
            if bounces == 3:
                break
    return height + speed * x[3]


def series(x):
    term, total, k = 1.0, 1.0, 0
    while abs(term) > 1e-15 * abs(total):
        k += 1
        term *= -x[0] * x[1] / (k * (k + x[2]))
        total += term
    return total * x[3]


def garch(x):
    variance, loss = 1.0, 0.0
    for t in range(1, len(NOISE)):
        gain = 0.1 * x[1] + (0.05 * x[3] if NOISE[t - 1] < 0 else 0.0)
        variance = 0.1 * x[0] + gain * NOISE[t - 1] ** 2 + 0.5 * x[2] * variance
        loss += np.log(variance) + NOISE[t] ** 2 / variance
    return loss / 300


def kalman(x):
    A = np.array([[1.0, 0.1], [0.0, 0.6 * x[0]]])
    mean, P, loss = np.zeros(2), np.eye(2), 0.0
    for y in NOISE:
        mean, P = A @ mean, A @ P @ A.T + 0.1 * x[1] * np.eye(2)
        S = P[0, 0] + x[2]
        if abs(y - mean[0]) > 2.5 * x[3]:
            continue
        K = P[:, 0] / S
        loss += (y - mean[0]) ** 2 / S + np.log(S)
        mean, P = mean + K * (y - mean[0]), P - np.outer(K, P[0])
    return loss / 300


def american(x):
    n = 40
    up = math.exp(0.2 * x[0] / math.sqrt(n))
    q = (math.exp(0.05 * x[1] / n) - 1 / up) / (up - 1 / up)
    values = np.zeros(n + 1)
    for j in range(n + 1):
        values[j] = max(x[2] - x[3] * up ** (2 * j - n), 0.0)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1):
            held = 0.999 * (q * values[j + 1] + (1 - q) * values[j])
            values[j] = max(held, x[2] - x[3] * up ** (2 * j - i))
    return values[0]


def rate(t, y, x):
    dose = x[3] if t % 1.0 < 0.25 else 0.0
    return np.array([dose - x[0] * y[0], x[0] * y[0] - x[1] * y[1] / (x[2] + y[1])])


def runge_kutta(x):
    y, t, h = np.zeros(2), 0.0, 1 / 64
    while t < 5:
        a = rate(t, y, x)
        b = rate(t + h / 2, y + h / 2 * a, x)
        c = rate(t + h / 2, y + h / 2 * b, x)
        y = y + h / 6 * (a + 2 * b + 2 * c + rate(t + h, y + h * c, x))
        t += h
    return y[1]


def stored(x):
    level = np.zeros(len(NOISE) + 1)
    for t, rain in enumerate(NOISE):
        inflow = x[0] * rain if rain > 0 else 0.0
        if level[t] > 2 * x[1]:
            level[t + 1] = level[t] + inflow - 0.3 * x[2] * (level[t] - x[1])
        else:
            level[t + 1] = (1 - 0.05 * x[3]) * level[t] + inflow
    return np.mean(level**2)


def appended(x):
    path, y = [], x[0]
    for z in NOISE:
        y = y + 0.1 * (x[1] - y) + 0.2 * x[2] * z
        if y < 0.3 * x[3]:
            y = 0.6 * x[3] - y
        path.append(y)
    return np.std(np.array(path))


def appended_on_each_side(x):
    flows = []
    for z in NOISE[:30]:
        if x[0] * z > x[1] - 1:
            flows.append(x[2] * z)
        else:
            flows.append(x[3] * z * z)
    return sum(flows)


def in_a_list(x):
    tanks = [x[0], x[1], 0.0]
    for z in NOISE:
        if tanks[0] > tanks[1]:
            moved = 0.1 * x[2] * (tanks[0] - tanks[1])
            tanks[0] -= moved
            tanks[1] += moved
        else:
            tanks[2] += 0.01 * tanks[1]
        tanks[0] += 0.05 * x[3] * z
    return tanks[1] * tanks[2]


def in_a_dict(x):
    state = {"cash": x[0], "debt": 0.0}
    for z in NOISE:
        state["cash"] += 0.3 * x[1] * z
        if state["cash"] < 0:
            state["debt"] -= state["cash"]
            state["cash"] = 0.0
        state["debt"] *= 1 + 0.001 * x[2]
    return state["cash"] - x[3] * state["debt"]


class Spring:
    def __init__(self, stiffness, limit):
        self.stiffness, self.limit, self.plastic = stiffness, limit, 0.0

    def stress(self, strain):
        trial = self.stiffness * (strain - self.plastic)
        if abs(trial) <= self.limit:
            return trial
        self.plastic += np.sign(trial) * (abs(trial) - self.limit) / self.stiffness
        return np.sign(trial) * self.limit


def in_an_object(x):
    spring, work = Spring(x[0], x[1]), 0.0
    for z in NOISE:
        work += spring.stress(x[2] * z) ** 2
    return x[3] * work / 300


@dataclass
class Battery:
    charge: float
    cycles: int = 0


def charge(battery, power):
    battery.charge += power
    if battery.charge > 2:
        battery.charge, battery.cycles = 2.0, battery.cycles + 1
    elif battery.charge < 0:
        battery.charge = 0.0


def in_a_dataclass(x):
    battery, total = Battery(x[0]), 0.0
    for z in NOISE:
        charge(battery, 0.3 * x[1] * z + 0.01 * x[2])
        total += battery.charge
    return total / 300 + x[3] * battery.cycles


def filtered(x):
    gaps = [x[0] * z - x[1] for z in NOISE[:40]]
    return sum(gap**2 for gap in gaps if gap > x[2] - 1) * x[3]


def any_and_all(x):
    if any(x[0] * z > 2.5 * x[1] for z in NOISE[:30]):
        return x[2] ** 2
    tests = [x[2] * z > -2 for z in NOISE[:30]]
    return x[3] ** 3 if all(tests) else x[0] * x[1]


def searched(x):
    def interpolate(t):
        for k in range(len(GRID) - 1):
            if t < GRID[k + 1]:
                break
        return NOISE[k] + (NOISE[k + 1] - NOISE[k]) * (t - GRID[k]) / 0.05

    return sum(interpolate(x[k] * x[k - 1]) for k in range(4))


def nested_solves(x):
    y = x[0]
    for z in NOISE[:100]:
        new = y
        for _ in range(50):
            step = (new - y - 0.1 * (x[1] * z - x[2] * new**3)) / (1 + 0.3 * x[2] * new**2)
            new -= step
            if abs(step) < 1e-13:
                break
        else:
            raise RuntimeError("no convergence")
        y = new
    return y * x[3]


def pairs(x):
    positions = np.outer(NOISE[:60], x[:3]) + NOISE[60:240].reshape(60, 3)
    energy = 0.0
    for i in range(60):
        for j in range(i):
            r = np.linalg.norm(positions[i] - positions[j])
            if r < 2 * x[3]:
                energy += (r - 2 * x[3]) ** 2
    return energy


def upwind(x):
    u = x[0] * np.sin(GRID * x[1] * 3)
    for _ in range(100):
        new = u.copy()
        for i in range(1, len(u) - 1):
            slope = u[i] - u[i - 1] if u[i] > 0 else u[i + 1] - u[i]
            new[i] = u[i] - 0.2 * x[2] * u[i] * slope
        u = new
    return x[3] * np.sum(u * u)


def generated(x):
    return sum(np.exp(-x[0] * k / 1000) * np.cos(x[1] * k / 300) for k in range(2000)) * x[2] / x[3]


def autoregression(x):
    y = np.zeros(len(NOISE))
    for t in range(3, len(y)):
        y[t] = 0.2 * np.dot(x[:3], y[t - 3 : t]) + x[3] * NOISE[t - 2 : t + 1].mean()
    return np.mean(y**2)


def patches(x):
    image, total = np.tanh(x[3] * NOISE[:240].reshape(6, 40)), 0.0
    for j in range(19):
        image[1:3, 2 * j : 2 * (j + 1)] *= x[2]
    for i in range(38):
        window = image[:2, i : i + 3]
        window[0, 1] += 0.1 * x[1]
        total += max(np.sum(window * x[:3]), 0.0)
    return total


def swapped_buffers(x):
    u, new = x[0] * np.sin(GRID * x[1]), np.zeros(len(GRID))
    for _ in range(101):
        new[1:-1] = u[1:-1] + 0.2 * x[2] * (u[2:] - 2 * u[1:-1] + u[:-2])
        u, new = new, u
    return x[3] * u @ u + new[-1]


def dosed(x):
    y = x[:2]
    for _ in range(100):
        y[0] += 0.1 * x[3]
        y = y + 0.1 * np.array([-x[2] * y[0], y[0] - y[1] ** 2])
    return y[1] * x[0]


def solved_on_a_side(x):
    A, total = np.array([[2.0, x[0]], [x[0], 3.0]]), 0.0
    for z in NOISE[:5]:
        if x[1] * z > x[2] - 1:
            total += np.linalg.solve(A + z * z * np.eye(2), np.array([1.0, x[3]]))[0]
    return total


#: Their branches all join, and their long loops stay loops.
JOINED = [
    *(barrier, bouncing, series, garch, kalman, american, runge_kutta, stored),
    *(appended_on_each_side, in_a_list, in_a_dict, in_an_object, in_a_dataclass, filtered),
    *(any_and_all, searched, nested_solves, pairs, upwind, generated),
    *(autoregression, patches, swapped_buffers, dosed),
]
CASES = [*JOINED, appended, solved_on_a_side]
