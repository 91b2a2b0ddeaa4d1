"""The rules of `scipy.special`'s ufuncs. Importing it registers them, without importing SciPy.

`erf`, `erfc`, `ndtr` and `expit` are in the main table. A rule here that has a `formula` works
over intervals and in kernels too; the others need SciPy, mpmath for `mpf`s, and a line in
`in_kernels.py` for kernels.
"""

from dualad.specials import bessel, elementary, erf, gamma, in_kernels, incomplete, others  # noqa: F401
