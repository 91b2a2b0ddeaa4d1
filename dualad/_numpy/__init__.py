"""NumPy's functions, composed from the primitives.

Importing these modules fills the tables of `_array/registry.py`.
"""

from dualad._numpy import (  # noqa: F401
    creation,
    einsum,
    emath,
    fourier,
    grids,
    padding,
    polynomials,
    products,
    reductions,
    selection,
    sets,
    shapes,
    statistics,
    ufunc_methods,
    ufuncs,
)
