"""Numerical kernels as they are written, with loops and writes in place, for `jit`.

Each takes one square matrix, and gives a number. All are analytic in it but those in `KINKED`, so
the complex step checks their gradients.
"""

import numpy as np
import scipy.special

import dualad as ad


def weighted(x):
    return np.sum(x * np.cos(np.arange(x.size)).reshape(x.shape))


def jacobi(x):
    a, b = x.copy(), x * x
    for _ in range(21):
        b[1:-1, 1:-1] = 0.2 * (
            a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1]
        )
        a[1:-1, 1:-1] = 0.2 * (
            b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1]
        )
    return weighted(a)


def leapfrog(x):
    old, u = x.copy(), 0.9 * x
    for _ in range(75):
        new = 2 * u - old + 0.1 * x * (np.roll(u, 1, 0) + np.roll(u, -1, 1) - 2 * u)
        new[0], new[:, -1] = 0, new[:, -2]
        old, u = u, new
    return weighted(u)


def maxwell(x):
    ex, ey, hz, source = x.copy(), x.T.copy(), np.sin(x), np.linspace(0, 1, 33)
    for t in range(33):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return weighted(hz)


def seidel(x):
    a, n = x.copy(), len(x)
    for _ in range(3):
        for i in range(1, n - 1):
            a[i, 1:-1] += a[i - 1, :-2] + a[i - 1, 2:] + a[i, 2:] + a[i + 1, 1:-1]
            for j in range(1, n - 1):
                a[i, j] += a[i, j - 1]
                a[i, j] /= 6.0
    return weighted(a)


def sweeps(x):
    """Recurrences along columns and then along rows, as in an alternating-direction solver."""
    n, p, q = len(x), np.zeros_like(x), np.zeros_like(x)
    for j in range(1, n - 1):
        p[1:-1, j] = -0.3 / (0.2 * p[1:-1, j - 1] + 2 + x[1:-1, j])
        q[1:-1, j] = (x[j, :-2] + x[j, 2:] - 0.2 * q[1:-1, j - 1]) * p[1:-1, j]
    for j in range(n - 2, 0, -1):
        q[j, 1:-1] = p[1:-1, j] * q[j + 1, 1:-1] + q[1:-1, j]
    return weighted(q)


def cholesky(x):
    """Its slices change their length, so it is unrolled."""
    a = x @ x.T + len(x) * np.eye(len(x))
    for i in range(len(a)):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))
    return weighted(a)


def triangle(x):
    """Element loops whose bounds depend on each other, over lists of rows."""
    a, b = x + 3 * np.eye(len(x)), np.cos(x)
    for i in range(len(a)):
        for j in range(i):
            b[i][0] -= 0.1 * a[i][j] * b[j][0]
        b[i][0] /= a[i][i]
    return weighted(b)


def gram_schmidt(x):
    a, q, r = x + 4 * np.eye(len(x)), np.zeros_like(x), np.zeros_like(x)
    for k in range(len(a)):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, len(a)):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return weighted(q) + weighted(r)


def covariance(x):
    data, c = x - np.mean(x, axis=0), np.zeros_like(x)
    for i in range(len(x)):
        c[i:, i] = c[i, i:] = data[:, i] @ data[:, i:] / (len(x) - 1)
    return weighted(c)


def columns(x):
    """A triangular factor that is applied entry by entry."""
    points = np.sin(x[:, :, None] + np.arange(5))
    z = 2 * points
    pairs = np.tile(np.triu_indices(5, 1), 4)
    for column, row in zip(*pairs, strict=True):
        z[:, :, row] += x[row, :, None] * points[:, :, column]
    for column, row in pairs.T[:20].tolist():
        z[:, :, row] -= 0.1 * z[:, :, column]
    return weighted(z**2)


def products(x):
    u, v = x[0], x[:, 1]
    a = 1.5 * x @ x.T + np.outer(u, v)
    stack = np.stack([a, x, x.T]) @ x[:, :-1]
    return (a @ u) @ a @ v / len(x) ** 3 + weighted(np.tanh(stack / len(x)))


def convolution(x):
    n = len(x) - 2
    image, weights = np.stack([x, x * x, x.T], -1)[None], x[:3, :15].reshape(3, 1, 3, 5)
    result = np.empty((1, n, n + 2, 5), x.dtype)
    for i in range(n):
        for j in range(n + 2):
            result[:, i, j, :] = np.sum(
                image[:, i : i + 3, j : j + 1, :, None] * weights[None], (1, 2, 3)
            )
    return weighted(result)


def softmax(x):
    e = np.exp(x[:, None, :] * x[None, :, :])
    return weighted(e / np.sum(e, axis=-1, keepdims=True)) + weighted(np.sum(e, axis=0))


def bodies(x):
    position, velocity = x[:, :3].copy(), np.zeros((len(x), 3), x.dtype)
    for _ in range(9):
        d = position[None] - position[:, None]
        velocity += 0.01 * np.sum(d * ((d * d).sum(-1) + 0.1)[..., None] ** -1.5, axis=1)
        position += 0.1 * velocity
    return weighted(position)


def network(x):
    h = np.zeros((7, len(x)))
    for row in x:
        h = np.tanh(h @ x / len(x) + row * np.arange(7)[:, None])
    return weighted(h)


def mesh(x):
    """Gathers and scatters at fixed, irregular places."""
    flat, rng = x.ravel(), np.random.default_rng(0)
    ends, total = rng.integers(0, x.size, (2, 3 * x.size)), np.zeros(x.size, x.dtype)
    flow = np.sin(flat[ends[0]] - flat[ends[1]])
    np.add.at(total, ends[0], flow)
    total[ends[1, :50]] = flow[:50]
    return weighted(total**2)


def running(x):
    return weighted(np.cumsum(x, 0) * np.cumsum(x[:, ::-1], 1)) + np.cumprod(1 + x[::2, 1] / 9)[-1]


def solved(x):
    a = x @ x.T + len(x) * np.eye(len(x))
    for _ in range(9):
        a = a + np.outer(y := np.linalg.solve(a, np.sin(x[0])), y)
    return weighted(np.linalg.inv(a))


def relaxed(x):
    """A loop that ends when it has converged."""
    u, change = np.zeros_like(x), 1.0
    while np.real(change) > 1e-8:
        new = 0.2 * (x + np.roll(u, 1, 0) + np.roll(u, 1, 1))
        change, u = np.sum((new - u) ** 2), new
    return weighted(u)


def layers(x):
    """It keeps each state in a list, so it is unrolled."""
    states = [x]
    for k in range(40):
        step = ad.checkpoint(lambda u, k=k: u + np.sin(u * x) / (k + 2))
        states.append(step(states[-1]))
    return weighted(states[-1] * states[20])


def now_and_then(x):
    """Costly work in branches that are seldom taken, or never."""
    u, n = x.copy(), len(x)
    for k in range(40):
        if k % 16 == 3:
            u = np.tanh(u @ x / n)
        elif np.real(u[0, 0]) > 9:
            u = np.sqrt(-u @ u)
        else:
            for _ in range(33):
                u = np.sin(u + x[0]) / 2
        u = u + 0.01 * x
    return weighted(u)


def spectral(x):
    u, k = x, np.fft.fftfreq(len(x))
    for _ in range(9):
        u = np.fft.ifft2(np.fft.fft2(u - 0.1 * u**2) * np.exp(-np.add.outer(k**2, k**2))).real
    return weighted(u)


def factorised(x):
    a = x @ x.T + np.diag(np.arange(len(x)))
    values = np.linalg.eigvalsh(a) + np.linalg.svd(x, compute_uv=False)
    return weighted(np.linalg.cholesky(a)) + weighted(values) + np.linalg.slogdet(a)[1]


def limited(x):
    u = np.where(x > 0.5, x, -x)
    for k in range(len(x)):
        u = np.minimum(u, np.add.outer(u[:, k], u[k]) / 2 + 0.3)
        if u[k, 0] > 0:
            u[k, 1] *= 0.9
    return weighted(u) + np.max(x, 0).sum() + np.min(x) + weighted(np.sort(x, 1))


def special(x):
    order = np.argsort(np.sin(9 * x[0]))
    return (
        weighted(x[order])
        + weighted(scipy.special.jv(1.5, 3 * x) * scipy.special.erf(x))
        + np.count_nonzero(x > 0.3)
    )


KINKED = [spectral, factorised, limited, special]
PROGRAMS = [
    *(jacobi, leapfrog, maxwell, seidel, sweeps, cholesky, triangle, gram_schmidt, covariance),
    *(
        columns,
        products,
        convolution,
        softmax,
        bodies,
        network,
        mesh,
        running,
        solved,
        relaxed,
        layers,
    ),
    now_and_then,
    *KINKED,
]


def point(n, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 0.9, (n, n))
