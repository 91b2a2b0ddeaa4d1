"""The rules of `scipy.special`'s ufuncs. Importing it registers them, without importing SciPy.

`erf`, `erfc`, `ndtr` and `expit` are in the main table. A rule here that has a `formula` works
over intervals and in kernels too; the others need SciPy, mpmath for `mpf`s, a line in
`in_kernels.py` for kernels, and one in `enclosures.py` for intervals.
"""

from dualad._special import (
    bessel,  # noqa: F401
    elementary,  # noqa: F401
    elliptic,  # noqa: F401
    enclosures,  # noqa: F401
    erf,  # noqa: F401
    gamma,  # noqa: F401
    in_kernels,  # noqa: F401
    incomplete,  # noqa: F401
    orthogonal,  # noqa: F401
    others,  # noqa: F401
)
