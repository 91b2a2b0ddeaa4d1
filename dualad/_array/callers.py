"""The two operations that offer a foreign array no protocol, and that we know only by the caller.

Each function here is called directly by a special method of `Array`, and looks at the frame that
called that method. Nothing else in dualad lets a result depend on the caller.
"""

from __future__ import annotations

import opcode
import sys

from dualad.errors import LostDerivativeError, explain


def is_sparse_product() -> bool:
    """Whether `__array__` is being called for `matrix @ x`, with a matrix of `scipy.sparse`.

    SciPy ignores `__array_ufunc__` and `__array_priority__` there. It leaves the product to `x`
    only if `np.asanyarray(x)` is an object without axes, which no other caller must be given.
    """
    caller = sys._getframe(2)
    return caller.f_code.co_name == "_matmul_dispatch" and (
        caller.f_globals.get("__name__", "").startswith("scipy.sparse.")
    )


def refuse_shuffle() -> None:
    """Raise unless it is an assignment in Python that copies one row of an array to another.

    NumPy's `shuffle` treats what is no ndarray as a list, and does `x[i], x[j] = x[j], x[i]`. Rows
    are views, so that loses one of them. In the user's own code it must lose it, as in NumPy.
    """
    caller = sys._getframe(2)
    if caller.f_code.co_code[caller.f_lasti] != opcode.opmap["STORE_SUBSCR"]:
        raise LostDerivativeError(
            explain(
                "Compiled code, such as NumPy's shuffle, is moving the rows of a traced array in "
                "place. It takes the array for a list, and would lose some of them.",
                "Write x[...] = x[rng.permutation(len(x))], which gives the same order.",
            )
        )
