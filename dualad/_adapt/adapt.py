"""`adapt`, which runs a function with its calls and operators redirected to differentiable twins.

`rewriting.py` puts hooks into a copy of the function's code, `calls.py` decides what each call
runs, and `operands.py` does so for operators and attributes. Objects, modules and globals are the
real ones, and nothing that exists is patched.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from dualad._adapt import arrays, libraries, operands  # noqa: F401
from dualad._adapt.calls import USER
from dualad._adapt.packages import module_of
from dualad._adapt.probing import with_handlers_known
from dualad._adapt.reach import TOO_MUCH, exposed, reached
from dualad._adapt.twins import original
from dualad._array.boundary import call_traced, require_callable
from dualad._array.wrappers import Recipe, Wrapper, name_of, transform
from dualad._core.levels import inside_transform
from dualad._core.tracebacks import entry_point
from dualad.errors import under_adapt


@dataclasses.dataclass(unsafe_hash=True, repr=False)
class Adapted(Wrapper):
    """What `adapt` returns."""

    function: Callable[..., Any]
    _always_binds = True

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = original(self.function)
        may_trace = inside_transform() or module_of(function).startswith("dualad.")
        if not may_trace and next(reached([args, kwargs], 100_000), TOO_MUCH) is TOO_MUCH:
            return function(*args, **kwargs)
        twin, token = USER.adapting(function), under_adapt.set(True)
        try:
            result = with_handlers_known(lambda: call_traced(twin, *args, **kwargs))
        finally:
            under_adapt.reset(token)
        return exposed((result, function, args))[0]

    def __reduce__(self) -> Recipe:
        return adapt, (self.function,)

    def __repr__(self) -> str:
        return f"adapt({name_of(self.function)})"


@transform
def adapt(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, and the code and libraries that it calls, with NumPy, `math` and SciPy differentiable.

    `np.zeros(n)` can then take traced values, `np.array([[a, b], [c, d]])` is one traced array,
    and `math.exp`, `float` and SciPy's routines resolve to twins. Nothing is patched.

    Args:
        f: A function that was written for plain numbers.

    >>> import math
    >>> print(grad(adapt(lambda x: x * math.exp(x)))(0.0))
    1.0
    """
    require_callable(f, "adapt")
    return f if isinstance(f, Adapted) else Adapted(f)
