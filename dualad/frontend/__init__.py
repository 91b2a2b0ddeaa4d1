"""What users touch: operators, arrays with views and writes, and NumPy's functions.

Importing this package fills the tables in `registry.py`.
"""

from dualad.frontend import (  # noqa: F401
    creation,
    einsum,
    fourier,
    grids,
    labels,
    padding,
    polynomials,
    products,
    reductions,
    selection,
    shapes,
    statistics,
    ufunc_methods,
    ufuncs,
)
