"""Code that uses `scipy.sparse` as `sp` and its `linalg` as `sl`. `x` has six elements.

One of them is zero, since SciPy drops zeros and their derivatives must not go with them.
"""

import numpy as np
import scipy.sparse

X = np.array([0.7, 1.3, 0.0, -0.4, 0.9, 1.6])
ROWS, COLUMNS = np.array([[0, 2, 1, 2, 0, 2], [0, 1, 1, 2, 0, 0]], np.int32)
D = np.array([[4.0, -1, 0], [-1, 5, 2], [0, 2, 6]])
V = np.array([1.0, -2, 3])
PLAIN = scipy.sparse.csr_array(D)

#: `a` and `m` are traced, of the new and the old kind. `k` and `s` are regular, and `s` symmetric.
SETUP = """
a = sp.coo_array((x, (ROWS, COLUMNS)), shape=(3, 3)).tocsr()
m = sp.csc_matrix((x**2 + x, (COLUMNS, ROWS)))
k = (a + sp.csr_array(D)).tocsc()
s = k + k.T
"""

MATRICES = """
a, m, a.tocoo(), a.tolil(), m.todia(), m.todok(), a.tobsr(), a.asformat("csc"), a.copy()
sp.csr_array((x, [0, 2, 1, 1, 0, 2], [0, 2, 4, 6])), sp.csc_matrix((x, [0, 2, 1, 1, 0, 2], [0, 2, 4, 6]), shape=(4, 3))
sp.csr_array(x.reshape(2, 3)), sp.lil_matrix([[x[0], 0], [1, x[2]]]), sp.csc_matrix(a), sp.coo_array(x), sp.dok_array(m)
sp.dia_array((x.reshape(2, 3), [0, -1]), shape=(3, 3)), sp.bsr_matrix((x.reshape(1, 2, 3), [0], [0, 1]))
sp.diags(x), sp.diags([x[1:], -2 * x, 1.0], [-1, 0, 2], format="csr"), sp.diags([x[0], x[2]], [0, 1], shape=(3, 4))
sp.diags_array([x[:2], x[3:]], offsets=[1, 0], dtype=float), sp.spdiags(x.reshape(2, 3), [0, 1], 3, 3)
sp.kron(a, m), sp.kron(sp.eye(2), m, "csr"), sp.kron(x.reshape(2, 3), sp.eye_array(2), format="csc"), sp.kronsum(a, D)
sp.bmat([[m, None], [sp.eye(3), m.T]]), sp.block_array([[a, D], [None, a]], format="csc"), sp.block_diag([a, [[x[2]]], a])
sp.hstack([a, a]), sp.vstack([m, sp.csc_matrix(D)]), sp.tril(a), sp.triu(m, 1, "csr")
a.T, m.T, m.getH(), a.reshape(1, 9), m.reshape((9, 1), order="F"), a.diagonal(), m.diagonal(1), m.getrow(1), m.getcol(2)
a[1], a[:, 2], m[1], m[:, 1], a[1:, :2], a[[2, 0]][:, [0, 0, 1]], m[np.ix_([0, 2], [1, 2])], a[V > 0], a[1, 1], a[0, 1], m[-1, -1]
a[[0, 1, 0], [0, 1, 2]], m[[0, 1], [0, 1]], m.tolil()[1, 1], m.tolil()[np.ix_([0, 1], [1, 2])], a.todok()[2, 0], list(m)
a + m, m - a, -a, a + D, D - a, m + D, x[:3] + a, a + 0, 0 - m, sum([m, m]), sp.csr_array(D) + a, sp.csr_matrix(D) - m
2 * a, a * x[0], x[1] * m, m / x[1], x[2] * sp.eye(3), sp.eye(3) * x[2], sp.csr_array(D) / x[0], x[0] * PLAIN
a * a.T, m.multiply(m), a * V, m.multiply(V[:, None]), V * a, a / V, sp.csr_array(D) * x[:3], sp.csr_matrix(D).multiply(x[:3]), x[:3] * PLAIN
a[[1]].multiply(D), a.multiply(a[[2]]), a**2, m.power(3), m**2, m**0, a.sin(), m.expm1(), np.tanh(a), abs(k), (k * k).sqrt()
a @ a, m * m.T, a @ m, PLAIN @ a, a @ PLAIN, a.dot(a), sp.csr_matrix(D) * m, a[2] @ a, a @ a[2], a[2] @ a[0]
a @ V, V @ a, m * V, V * m, a @ D, D @ m, a @ x[3:], x.reshape(2, 3) @ a, m.dot(x.reshape(3, 2)), a[2] @ V, sp.csr_array(D) @ x[:3]
a.sum(), a.sum(0), a.sum(axis=-1), m.sum(0), m.sum(1), a.mean(), m.mean(1), a.trace(), k.max(), k.min(), k.max(1), np.sum(a.toarray())
k.maximum(0.5), k.minimum(0), k.maximum(k.T), k.maximum(D / 2 + 1), (a * (1 + 2j)).conj().imag, (k > 1).toarray() * x[0]
m.todense() * m.todense(), (m.todense() + 1) * V[:, None], x[0] * m.sum(1) * m.sum(0), m.sum(1).A1, m.todense()[1], m.todense() ** 2
np.exp(m.todense()) * D, np.ravel(m.sum(1)), np.linalg.inv(m.todense() + D) * D, 1 / (m.sum(0) + 9) * D, m * m.sum(1), m.todense().sum(0)
a.data, a.indices, a.indptr, m.data, m.indices, m.indptr, a.nnz, a.tocoo().row, a.T.data, sp.find(k), k.nonzero(), sp.issparse(a), sp.isspmatrix_csc(m), isinstance(a, sp.csr_array), isinstance(a, sp.csr_matrix)
b = k @ k; b.data, b.indices, (b @ k).data, (b + k).data, b.multiply(k).data, b[[2, 0]].data, k.multiply(V).data, sp.hstack([k, b]).data, sp.kron(k, k, "coo").data
b = sp.lil_matrix((3, 3)); b[0, 0] = 2; b[1, 2] = x[2]; b[1, 2] += x[0]; b[2, 1] -= x[1]; b[0, 1:] = x[:2]; b, b.tocsr() @ V
b = sp.lil_array((3, 3)); i, j = np.ix_([0, 2], [2, 0]), np.ix_([1, 2], [1, 2]); b[i] += x[0] * D[1:, 1:]; b[j] += x[2] * D[1:, 1:]; b[i] += 1.0 * D[1:, 1:]; b
b = sp.dok_matrix((3, 3)); b[1, 1] = x[2]; b[0, 2] += x[3]; b.tocsr()
b = m.tolil(); b[1, :] = 0; b[:, 2] = x[:3, None]; b[[0, 1], [1, 0]] = x[4:]; b.setdiag(x[1], -1); b += m; b
b = sp.eye(3, format="lil"); b.setdiag(x[1:3], 1); c = sp.csr_array(D); c *= x[2]; c /= x[0]; b, c
b = sp.csr_array(D); b.data = b.data * x[0]; b.data[1:3] = x[1:3]; c = b.T; b.data *= 2; b[0, 0] = x[5]; b.resize(2, 4); b
""".strip().splitlines()

SOLVES = """
sl.spsolve(k, V), sl.spsolve(k.tocsr(), x[3:]), sl.spsolve(k, x.reshape(3, 2)), sl.spsolve(k, V[:, None]), sl.spsolve(sp.csc_array(D), x[:3])
sl.spsolve(k, a.tocsc()), sl.inv(k), sl.spsolve(k, 1j * V), sl.spsolve(k + 1j * a.T, x[:3])
lu = sl.splu(k); lu.solve(V), lu.solve(x[:3], "T"), lu.solve(lu.solve(D)), sl.splu(sp.csc_array(D + np.tri(3))).solve(x[1:4], trans="T")
lu = sl.splu(k + 1j * a.T); lu.solve(x[:3] + 0j, "H"), sl.factorized(k)(x[:3])
lu = sl.splu(s, permc_spec="NATURAL"); lu.L, lu.U, sl.splu(k[[2, 0, 1]]).U.diagonal()
sl.spsolve_triangular(sp.tril(k, format="csr"), x[:3]), sl.spsolve_triangular(sp.triu(k, format="csr"), D, False, unit_diagonal=True)
sl.cg(s, x[:3], rtol=1e-13)[0], sl.minres(s, V, shift=x[2], rtol=1e-13)[0], sl.cg(s.toarray(), V, x0=x[:3], rtol=1e-13, M=sp.diags(1 / s.diagonal()))[0]
[solve(k, x[3:], rtol=1e-13)[0] for solve in (sl.gmres, sl.bicgstab, sl.bicg, sl.cgs, sl.qmr, sl.lgmres, sl.gcrotmk, sl.tfqmr)]
sl.gmres(k, V, rtol=1e-13, M=sl.LinearOperator((3, 3), sl.spilu(k).solve))[0], sl.cg(sl.aslinearoperator(s), V, rtol=1e-13)[0]
o = sl.LinearOperator((3, 3), lambda v: D @ v.ravel() + x[:3] * v.ravel(), dtype=float); sl.cg(o, V, rtol=1e-13)[0], o @ x[3:], o.matvec(V), o @ D
w, v = sl.eigsh(s, 2, v0=V); w, v**2, sl.eigsh(s, 2, which="SA", v0=V, return_eigenvectors=False)
w, v = sl.eigsh(s, 1, M=sp.diags(x[:3] + 1).tocsc(), sigma=0, v0=V); w, v**2
tight = dict(atol=1e-15, btol=1e-15); sl.lsqr(k[:, :2], x[:3], **tight)[0], sl.lsqr(k[:2], x[:2], **tight)[0], sl.lsmr(k[:2], V[:2], x[1], x0=x[3:], maxiter=9, **tight)[0]
sl.norm(a), sl.norm(k, 1), sl.norm(k, np.inf), sl.norm(k, axis=0), sl.matrix_power(a, 3), sl.expm(a.tocsc())
sl.expm_multiply(a, x[:3]), sl.expm_multiply(-k, D), sl.expm_multiply(a, V, 0.5, x[1], 3)
""".strip().splitlines()


def function(case, sp, sl):
    """The case as a function of `x`, which returns a list of its results."""
    *steps, results = case.split("; ")
    lines = [*SETUP.strip().splitlines(), *steps, f"return [{results}]"]
    scope = {**globals(), "sp": sp, "sl": sl}
    exec("def f(x):\n    " + "\n    ".join(lines), scope)
    return scope["f"]
