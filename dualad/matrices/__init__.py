"""Linear algebra: its primitives, and `np.linalg`. Importing it registers those functions."""

from dualad.matrices import functions, norms  # noqa: F401
