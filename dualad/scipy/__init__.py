"""Differentiable twins of SciPy's routines, under SciPy's names and signatures.

With no traced value in play, a twin gives SciPy's own result. A name that has no twin is SciPy's.
"""

try:
    import scipy as _scipy  # noqa: F401
except ImportError as error:
    raise ImportError("dualad.scipy needs SciPy: pip install scipy") from error

from dualad.scipy import integrate, linalg, optimize, sparse, special, stats

__all__ = ["integrate", "linalg", "optimize", "sparse", "special", "stats"]
