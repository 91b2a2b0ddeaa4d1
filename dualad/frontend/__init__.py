"""What users touch: operators, arrays with views and writes, and NumPy's functions.

Importing this package fills the tables in `registry.py`.
"""

from dualad.frontend import creation, products, reductions, shapes, ufuncs

__all__ = ["creation", "products", "reductions", "shapes", "ufuncs"]
