"""Functions of a (3, 4) array that together use every array operation that we offer."""

import numpy as np

rng = np.random.default_rng(1)
X = rng.uniform(0.5, 1.5, (3, 4))
M, V, T = rng.normal(size=(4, 5)), rng.normal(size=4), rng.normal(size=(2, 4, 3))

EXPRESSIONS = """
x + V
x[:, :1] * x[0] - V / x
x[None, :, None] ** x[:, None, None, ::-1]
2.0 ** x + x ** np.arange(4) + x ** -2 + x ** [0.5, 1, 2, 2.5]
x[1, 2] * V + np.float64(2) * x[-1, -1]
divmod(3 * x, 0.7)[1] + x // 0.4 + 5 % x + abs(-x) + (+x)
x[::-1, 1::2]
x[..., None, 2]
x[1:1]
x[[2, 0, 2]]
x[np.array([[0, 1], [2, 2]]), [1, 3]]
x[X > 1]
x[1:, [True, False, True, False]]
sum(row * i for i, row in enumerate(x))
[x[0, 0] * x[1, 1], 2.0, x[2, 2]]
np.array([[x[0, 0], 1.0], [x[1, 1], x[0, 0]]]) @ x[:2]
np.sin(np.array([x[0, 0], x[1, 1]]))
M.T.dot(x[0])
np.exp(np.asarray(x))
x.reshape(2, -1)
x.T.reshape(6, 2)
x.reshape((2, 6), order="F")
x.reshape(2, 3, 2).transpose(2, 0, 1)
x.ravel()[2:10].reshape(2, 4)[:, 1:]
x.flatten() * x.T.ravel()
np.swapaxes(x[None], 0, 2).squeeze() + x.mT
np.moveaxis(np.expand_dims(x, 1), 0, -1)
np.rollaxis(np.atleast_3d(x), 2) + np.atleast_2d(x[0]) + np.atleast_1d(x[0, 0])
np.flip(x) + np.fliplr(x) + np.flipud(x) + np.matrix_transpose(np.rot90(x))
np.broadcast_to(x[:, None], (2, 3, 2, 4))
np.broadcast_arrays(x[0], x[:, :1], 2.0)[1]
np.diagonal(x, 1) + np.diag(x) + np.trace(x)
np.diag(x[0], -1)
np.tril(x) + 2 * np.triu(x, 1)
np.lib.stride_tricks.sliding_window_view(x, 2, axis=1)
np.take(x, [0, 5, 5]) + np.delete(x[0], 1)
np.take_along_axis(x, np.array([[0], [3], [1]]), 1)
np.repeat(x, 2, axis=0) + np.tile(np.roll(x, 1), (2, 1))
np.split(x, 2, axis=1)[1] * np.hsplit(x, [2])[0] + np.vsplit(x, 3)[1][:, :2]
np.array_split(x.ravel(), 5)[3]
np.stack([x, X, x * x], axis=-1)
np.stack([x[0, 0], 2, x[1, 1]])
np.concatenate([x, X[:1], x[::-1]])
np.concatenate([x, x[:, :1]], axis=-1)
np.append(x, [1.0, x[0, 0]])
np.hstack([x[0], x[1, 1], 1.0])
np.vstack([x, V])
np.dstack([x, x])
np.column_stack([x[0], V, x.T])
np.diff(x, 2) + np.diff(x, axis=0)[0, :2]
np.where(x > 1, x * x, V) + np.where(X > 1, 0.0, x)
np.where((x > 0.7) & ~(x > 1.3) | (x == 9), x, 1) * (x < 1.4)
np.clip(x, 0.8, x[0] + 0.03) + x.clip(max=1.1) + np.round(x, 1) * x + np.around(x)
np.sum(x)
x.sum(axis=0) + x.mean(0) + np.add.reduce(x)
x.sum(axis=(0, 1), keepdims=True)
x[0] / x[0].sum(axis=-1)[..., None]
np.sum(x[:0], axis=0) + np.prod(x[:0], axis=0)
np.prod(x) + x.prod(axis=0) + np.multiply.reduce(x)
np.max(x, axis=1, keepdims=True) - x.min() + np.ptp(x, axis=0) + np.amax(x) * np.amin(x)
np.maximum.reduce(x) + np.minimum.reduce(x)
x * np.argmax(x) + x.argmin(axis=0) + np.count_nonzero(x > 1) + np.sum(x > 1, axis=0)
x * np.any(x > 1.3, axis=0) + x * np.all(x > 0.6, axis=1, keepdims=True)
x * np.logical_and.reduce(x > 0.7) + x * np.logical_or.reduce(x > 1.3)
x * np.isclose(x, 0.9, atol=0.17) + np.allclose(x, X, atol=5) + (x > 1).astype(float)
np.var(x) + x.std(axis=0, ddof=1)
np.average(x, axis=1, weights=x[0]) + np.average(x, weights=X) + np.average(x)
np.linalg.norm(x) + np.linalg.norm(x - 1, 1, axis=0) + np.linalg.norm(x, 3, axis=0)
np.linalg.norm(x[0] - 1, np.inf) + np.linalg.norm(x, 1) + np.linalg.norm(x, -np.inf)
x @ M
M.T @ x.T
x @ x[0] + V @ x.T + x[0] @ x[1]
T @ x
x @ T
x[None] @ x.T
np.dot(x, T)
np.dot(x[0, 0], x) + x[0].dot(x[1]) + np.vdot(x, X)
np.inner(x, x)
np.outer(x[0], x) + np.subtract.outer(V, x.ravel())
np.tensordot(T, x, axes=([1, 2], [1, 0])) + np.tensordot(x, X)
np.vecdot(x, V)
np.zeros_like(x) + np.ones_like(x, shape=4) * x + np.full_like(x, x[0, 0])
np.copy(x) * x.astype(float) * x.real * np.conj(x) + x.imag
x * np.isscalar(x[0, 0]) + np.isscalar(x) + np.prod(x > 0.6) * 2
x * np.shape(x)[0] * np.ndim(x) * np.size(x) * len(x) / x.size**2
""".strip().splitlines()


def function(expression):
    return eval(f"lambda x: {expression}")
