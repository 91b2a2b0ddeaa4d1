"""Differentiation: the number types of each mode, and the transforms that are built on them."""

import dualad._numpy  # noqa: F401 (the modes build their fast paths from its tables)
