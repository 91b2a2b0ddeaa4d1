"""What users touch: operators, arrays with views and writes, and NumPy's functions.

Start at `protocol.py`, where NumPy's calls arrive, and `array.py`. The modules imported here hold
our versions of NumPy's functions; importing them fills the tables in `registry.py`.
"""

from dualad.frontend import (  # noqa: F401
    creation,
    einsum,
    fourier,
    grids,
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
