"""Functions of a (3, 4) array that together use every array operation that we offer."""

import numpy as np
import scipy.sparse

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
np.sum(x, 0, where=X > 0.9, initial=x[0, 0]) + x.prod(0, where=X > 0.9) + x.mean(where=X > 1)
np.max(x, 0, where=X < 1.3, initial=0.7) + np.var(x, where=X > 0.8) + np.min(x[:0], initial=2)
x * np.any(x > 1.3, where=X < 1.4) + np.average(x, 0, x[:, 0], returned=True)[1]
np.sqrt(x - 1, where=X > 1.25, out=x * 2) + np.add(x, 1, dtype=float)
np.cumsum(x, 0) * x.cumprod(1) + np.cumprod(x)[7] + x.cumsum()[-2]
np.cumulative_sum(x[0], include_initial=True) * np.cumulative_prod(x[1], include_initial=True)
np.maximum.accumulate(x, 1) + np.subtract.accumulate(x) + np.logaddexp.accumulate(x)
np.logaddexp.reduce(x, None) + np.divide.reduce(x, initial=2) + np.hypot.reduce(x, 1, keepdims=True)
np.add.reduceat(x, [0, 3, 1], 1) + np.multiply.reduceat(x[0], [1, 1, 2])
np.bincount([0, 2, 2, 5], x[0], minlength=7)
changed(x, np.add.at, ([0, 0, 2], [1, 1, 3]), x[:, 0]) + changed(x, np.multiply.at, [0, 1, 0], x[2])
changed(x, np.sin.at, [1, 1]) + changed(x, np.copyto, x[0], where=X > 1)
changed(x, np.fill_diagonal, x[0, :2]) * changed(x, np.put, [0, 13], x[1, 1], "wrap")
changed(x, np.putmask, X > 1, x[0, :3]) * changed(x, np.place, X < 1, x[1])
changed(x, np.put_along_axis, np.array([[1], [0], [3]]), x[2, 2], 1) + x.flat[3:7] + x.item(5)
np.sort(x) * np.sort(x, 0) + np.sort(x, None)[4] + changed(x, lambda y: y.sort())
np.partition(x, 1)[:, 1] + np.median(x, 1) + np.median(x) + np.median(x, 0, keepdims=True)[:, :3]
np.quantile(x, [0.1, 1], 1) + np.percentile(x, 30, method="nearest") + np.percentile(x, 42)
np.cov(x) + np.corrcoef(x) + np.cov(x[0]) + np.cov(x.T, rowvar=False, fweights=[1, 2, 1, 3], aweights=x[0])
np.nansum(x * HOLES, 0) + np.nanmean(x * HOLES) + np.nanmax(x * HOLES, 0) + np.nanmin(x * HOLES)
np.nanprod(x * HOLES, 0) + np.nanvar(x * HOLES) + np.nanstd(x * HOLES, ddof=1)
np.nancumsum(x * HOLES, 1) + np.nancumprod(x * HOLES, 0) + np.nan_to_num(x * HOLES, nan=3)
np.select([x < 0.7, x > 1.3], [x * x, V], x[0]) + np.choose([0, 1, 2, 0], x) + np.fix(3 * x) * x
np.piecewise(x, [x < 0.7, x > 1.3], [np.log, 2.0, lambda y: y * y])
np.compress([True, False, True], x, 0) + np.extract(X > 1, x)[0] + x.compress([0, 1], 1)[:2]
np.interp(x, [0.6, 0.9, 1.0, 1.2, 1.35], [1, 3, -1, 2, 0]) + np.interp(1.7, np.cumsum(x[0]), x[1])
np.interp(V, [-1, 0, 1.5], x[:, 0], left=x[0, 0]) + np.interp(V, [0, 2, 1.2], x[:, 1], period=3)
np.linspace(x[0], x[1, 1], 3) + np.linspace(0, x[0, 0], 4, endpoint=False, retstep=True)[1]
np.logspace(x[0, 0], 1, 4, base=x[1, 1]) + np.geomspace(-x[0], -3, 4, axis=1)
np.meshgrid(x[0], x[:, 0])[1] * np.meshgrid(x[:, 1], V, indexing="ij", sparse=True)[0]
np.diff(x, prepend=0, append=x[:, :1])[:, 1:] + np.ediff1d(x[0], to_begin=x[1, 1])
np.gradient(x)[0] + np.gradient(x, x[0, 0], axis=1) + np.gradient(x[0], np.cumsum(x[1]), edge_order=2)
np.trapezoid(x, x[0])[0] + np.trapezoid(x, dx=x[0, 0], axis=0) + np.trapezoid(X, x, axis=0)
np.unwrap(x * [1, 9, 2, -7]) + np.unwrap(x, period=0.37, axis=0)
np.hstack([f(x[0], v, mode) for f in SLIDES for v in (x[1, :2], M[0]) for mode in MODES])
np.polyval(x[0], x) + np.polyval(V, x[0, 0]) + np.polyadd(x[0], x[1, :2]) + np.polysub(V, x[1])
np.polyder(x[0], 2) + np.polyint(x[0], 2, [1, 2])[3:5] + np.vander(x[:, 0], 2)
np.pad(x, ((1, 0), (2, 1)), constant_values=x[0, 0]) + np.pad(x, ((0, 1), (1, 2)))
sum(np.pad(x[:2, :3], (4, 1), mode) * i for i, mode in enumerate(["edge", "wrap", "reflect"], 1))
np.pad(x[0], 9, "reflect", reflect_type="odd") * np.pad(x[0], 9, "symmetric", reflect_type="odd")
np.pad(x, 2, "linear_ramp", end_values=(1, 2)) + np.pad(x, 2, "mean", stat_length=2) + np.pad(x, 2, "maximum")
np.einsum("ij,kj->ik", x, x) + np.einsum("ii", x[:, :3]) + np.einsum("ij,j,kj", x, V, x)
np.einsum("...ji,ij->...", T, x) + np.einsum(x, [0, 1], x[:1], [0, 1], [])
np.einsum("ii->i", x[:, 1:]) * np.einsum("iij,j->i", x[:, None] * x, x[0]) + np.einsum("ij->i", x)
np.kron(x[:2, :2], x[0]) + np.kron(2, x[0, 0])
np.cross(x[:, :3], x[0, 1:]) + np.linalg.cross(x[:, 0], V[:3]) + np.cross(x, X, axis=0)[:, :3]
np.block([[x, np.ones((3, 1))], [x[0], x[1, 1]]]) + np.insert(np.insert(x, 1, V, 0), 0, 2.0, 1)
np.resize(x, (2, 2)) + np.diagflat(x[0, :2]) + np.dsplit(x[None], 2)[1][0, :2] + np.unstack(x)[1][:2]
np.apply_along_axis(lambda row: np.outer(row, row), 0, x) + np.fft.fftshift(x) * np.fft.ifftshift(x)
SPARSE @ x.T + SPARSE.dot(x[0])[:, None] + (x @ SPARSE.T).T + scipy.sparse.csr_matrix(SPARSE) * x.T
np.flip(m=x) + np.sum(x[0, 0], axis=0) + np.polymul(x[0, :2], x[1, :3]) + np.stack(x, dtype=float)
np.linalg.norm(x[0], 2 + (x[1, 1] - X[1, 1]))
np.sinc(x - 1) + np.sinc(3 * x)
np.linalg.solve(S + x[:, :3], x) + np.linalg.solve(S, x[:, 0])[:, None]
np.linalg.solve(np.stack([S, x[:, 1:] + S[::-1]]), x[:, 1]) + np.linalg.inv(x[:, :3] + S)[:2]
np.linalg.det(x[:, :3]) + np.linalg.det(x.T @ X + M[:, 1:]) + np.linalg.det(x.reshape(3, 2, 2))
np.multiply(*np.linalg.slogdet(x[:, :3] + S[::-1])) + np.linalg.matrix_power(x[:, :3] + S, -3)
np.linalg.cholesky(x[:, :3] + S) + np.linalg.cholesky(x[:, 1:] + S, upper=True)
np.hstack([np.ravel(part) for part in np.linalg.qr(x.T + 5 * np.eye(4, 3), "complete")])
np.linalg.qr(x + 5 * np.eye(3, 4)).Q[0, 1] + np.linalg.qr(x + 5 * np.eye(3, 4), "r")
np.linalg.multi_dot([x, M, M[0]]) + np.linalg.vecdot(x, V) + np.linalg.trace(x) + np.linalg.diagonal(x)
np.linalg.vector_norm(x, ord=3) + np.linalg.matrix_norm(x, ord=1) + np.linalg.cond(x[:, :3] + S, "fro")
np.linalg.tensorsolve(np.kron(S[:2, :2], x[:2, :2] + S[1:, 1:]).reshape(4, 2, 2), V)
np.linalg.tensorinv((x.T @ x + 9 * np.eye(4)).reshape(4, 2, 2), 1)
abs(np.exp(1j * x) / (x[0] + 2j) + x) + np.angle(np.sqrt(x + 1j) * np.sign(1 - 1j * x))
np.real(np.sin(x + 1j) ** 3 * np.conj(np.log(x - 0.5j))) + np.imag(np.tanh(1j * x / 3 + 1) ** x[0])
np.imag(np.cos(1j * x + 1) @ np.tan(x.T / 3 + 1j)) + np.var(x * 1j + X) + np.linalg.norm(x + 1j)
np.imag(np.linalg.solve(S + 1j * x[:, :3], x[:, 0])) + np.real(np.vdot(x * 1j, x.astype(complex) + 1j))
np.fft.fft(x).imag + np.fft.ifft(x, 4, 0, "ortho").real[:3] + abs(np.fft.rfft(x[0], 6))
np.fft.irfft(np.fft.rfft(x) * x[:, :3]) + np.fft.hfft(x[0] * 1j + 1, 4) + np.fft.ihfft(x[0], 7).imag
np.fft.ifft2(np.fft.fft2(x) * x).real + np.fft.irfftn(np.fft.rfftn(x) * 1j, (3, 4), (0, 1))
""".strip().splitlines()

#: These go to LAPACK, so they need floats, and `batch` runs them on its NumPy engine.
ON_FLOATS = """
np.hstack([np.ravel(part) for part in np.linalg.eigh(x[:, :3] + S)])
np.linalg.eigvalsh(x[:, :3] + S, "U") + np.linalg.svdvals(x)
np.hstack([np.ravel(part) for part in np.linalg.svd(x + 2 * M[:3, :4])])
np.hstack([np.ravel(part) for part in np.linalg.svd(x.T[:, :2] + M[:, :2], full_matrices=False)])
np.linalg.pinv(x + M[:3, :4]) + np.linalg.pinv(x.T + M[:, :3]).T + np.linalg.pinv(x, 0.5)
np.linalg.pinv(np.outer(x[0], x[1, :3]), 1e-13)
np.hstack(np.linalg.lstsq(x.T + M[:, :3], x[0])[::3]) + np.linalg.lstsq(M[:, :2], x[0])[1]
np.linalg.norm(x, 2) + np.linalg.norm(x + M[:3, :4], "nuc") + np.linalg.cond(x + M[:3, :4])
np.polyfit(V + x[0] / 9, x[1], 2, w=x[2])
""".strip().splitlines()
#: Further forms, whose results depend on the type of `x`
TYPED = """
np.nanmax(x, 0), np.nanmin(x), np.nancumsum(x, 1), np.nancumprod(x, 0), np.nan_to_num(x)
np.nansum(x), np.nanprod(x, 0), np.nanmean(x, 0), np.nanvar(x), np.nanstd(x, 1)
np.polysub(x[0], x[1, :2]), np.polyint(x[0]), np.polyval(x[0], 3), np.polyval([1, 2], x)
np.polyint(x[0], 1, x[1, 0])
np.convolve(x[0], x[1, :2]), np.correlate(x[0], x[1, :3], "same")
np.linalg.vecdot(x, x), np.linalg.multi_dot([x, x.T, x]), np.linalg.matrix_power(x[:, :3], 3)
np.linalg.matrix_power(x[:, :3], 0)
np.linalg.norm(x[0], 0), np.linalg.norm(x, 1), np.linalg.vector_norm(x, ord=np.inf)
np.dot(x, 2), np.inner(x, 2.5)
np.quantile(x, 0.3), np.quantile(x, [0.2, 0.9], 0, method="lower"), np.percentile(x, 50, 1)
np.quantile(x, 1), np.quantile(x, 0.4, method="midpoint")
np.linspace(x[0, 0], x[1], 5), np.linspace(-7.3, x[0, 0], 5, dtype=int)
np.logspace(0, x[0, 0] % 3, 4)
np.gradient(x, 0.1, axis=0), np.gradient(x[0], [0, 1, 3, 7]), np.trapezoid(x), np.trapezoid(x, dx=2)
np.average(x, 0, np.float32([1, 2, 3])), np.average(x, 0, [1, 2, 3])
np.average(x, weights=x * x + 1, returned=True)
np.pad(x, 1, "median"), np.pad(x, 1, constant_values=2.7), np.pad(x, 1, "minimum")
np.sum(x, initial=3), np.prod(x, 0, initial=2), np.sum(x, where=x > 1), np.prod(x, where=x > 1)
np.sum(x, initial=0.5, where=x>1), np.mean(x, where=X > 1), np.subtract.reduce(x, initial=3)
np.divide.accumulate(x), np.divide.reduce(x[:1])
np.sum(x, dtype=np.int8), np.cumsum(x, dtype=np.int8), np.mean(x, dtype=np.float32)
np.add.reduce(x, dtype=np.int8), np.add.accumulate(x, dtype=np.int8)
np.cumulative_sum(x[0], dtype=np.int8, include_initial=True), np.add.reduceat(x, [0, 2], dtype=np.int8)
np.bitwise_xor.reduce(x), np.bitwise_or.accumulate(x, 1), np.logical_xor.reduce(x)
np.logical_or.accumulate(x), np.logical_and.accumulate(x[:1])
changed(x, np.add.at, (x[0] > 1) + 0, x[1])
changed(x[0], np.subtract.at, np.argmax(x, 0), x[1])
changed(x[0], np.maximum.at, np.argmax(x, 0), x[1])
changed(x.ravel(), np.add.at, np.argmax(x), 1)
changed(x[0], np.multiply.at, [0, 1, 0], 0.5), changed(x[0], np.add.at, [0, 1, 0], 0.75)
changed(x, lambda y: np.add.at(y[1], np.argmin(x, 0), 3))
np.bincount(np.argmax(x, 0), minlength=3)
np.bincount(np.argmax(x, 0), x[0], minlength=3)
np.round(x, -1)
np.clip(x, 2, 5), np.clip(x, 0.5, None), np.clip(x, None, 1)
np.fix(x), np.real(x), np.imag(x), np.angle(x), np.sinc(x % 5)
np.select([x > 2], [x]), np.choose([0, 1, 1, 0], [x[0], 2])
np.diff(x, append=0.5), np.ediff1d(x, to_end=1), np.append(x, 1), np.diff(x, prepend=0)
np.einsum("ij,", x, 2), np.einsum("ij,j", x, V), np.einsum("ij->", x)
np.polyfit(np.arange(4, dtype=x.dtype), x[0], 1)
np.linalg.lstsq(M[:, :2].astype("f4"), x[0])
np.searchsorted(np.sort(x[0]), x), np.digitize(x, [1, 2, 5]), np.isclose(x, 2)
np.median(x, 0), np.ptp(x), np.trace(x), np.vander(x[0], 3, True), np.kron(x, 2)
np.unwrap(x), np.cov(x[0], x[1]), np.fft.fft(x), np.fft.irfft(x)
np.linalg.det(x[:, :3] % 5), np.linalg.inv(x[:, :3] % 2 + 4 * np.eye(3, dtype=x.dtype))
np.hstack([x[0], 1]), np.block([x[0], 2.0]), np.stack([x[0, 0], 1]), np.full_like(x, 2.5)
np.linalg.cross(x[:, :3], x[:, 1:]), np.vecdot(x, x), np.vdot(x, x), np.isposinf(x)
""".strip().splitlines()
S = np.array([[5.0, 1, 0], [1, 7, -1], [0, -1, 10]])
SPARSE = scipy.sparse.csr_array(np.where(M.T > 0, M.T, 0))
HOLES = np.where(np.eye(3, 4), np.nan, 1)
SLIDES, MODES = (np.convolve, np.correlate), ("full", "same", "valid")


def changed(x, write, *args, **kwargs):
    y = x.copy()
    write(y, *args, **kwargs)
    return y


def function(expression):
    return eval(f"lambda x: {expression}")


WEIGHTS = np.random.default_rng(2).normal(size=1000)


def scalar(f):
    def squashed(x):
        y = np.ravel(f(x) * np.ones_like(x[0, 0]))
        return np.sin(y) @ WEIGHTS[: y.size]

    return squashed
