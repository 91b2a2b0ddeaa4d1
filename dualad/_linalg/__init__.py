"""Linear algebra: its primitives, and `np.linalg`. Importing it registers those functions."""

from dualad._linalg import (
    functions,  # noqa: F401
    norms,  # noqa: F401
)
