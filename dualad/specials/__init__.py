"""The rules of `scipy.special`'s ufuncs. Importing it registers them, without importing SciPy.

`erf`, `erfc`, `ndtr` and `expit` are in the main table. A rule here that has a `formula` works
over intervals and in kernels too; the others need SciPy, or mpmath for `mpf`s.
"""

from dualad.specials import bessel, elementary, errors, gamma, incomplete, others  # noqa: F401
