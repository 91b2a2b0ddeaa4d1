"""`adapt`, and the translation of whatever adapted code reads.

A function is rebuilt over a dict that reads its module's globals live and translates each value as
it is asked for. Its closure, defaults and arguments are translated at each call. The code is the
same but for `is` (see `identity.py`), and nothing that exists is changed.
"""

from __future__ import annotations

import dataclasses
import dis
import functools
import os
import sys
import sysconfig
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._adapt.identity import marked, seeing_through
from dualad._adapt.libraries import library_twin
from dualad._adapt.namespace import Globals
from dualad._adapt.objects import Objects
from dualad._adapt.probing import with_handlers_known
from dualad._adapt.twins import Constant, Instance, Twin, original
from dualad._array.boundary import call_traced, converter, require_callable
from dualad._array.convert import holds_values
from dualad._array.wrappers import BoundMethod, Recipe, Wrapper, name_of, transform
from dualad._autodiff.transforms.custom import Custom
from dualad._core.levels import inside_transform
from dualad._core.pytrees import flatten_all
from dualad._core.tracebacks import entry_point
from dualad._core.values import Handle, Value
from dualad.errors import DualadError, explain

_TWINNED = frozenset({"numpy", "scipy", "math", "cmath"})
_AS_THEY_ARE = frozenset(
    {float, int, bool, complex, str, bytes, type(None), list, tuple, dict, range, np.float64}
)
#: Real paths, since Homebrew's prefix is a link
_INSTALLED = tuple(
    os.path.realpath(sysconfig.get_path(x)) for x in ("stdlib", "purelib", "platlib")
)


def _package_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        name = value.__name__
    elif isinstance(value, types.FunctionType):
        name = value.__globals__.get("__name__", "")
    else:
        owner = value if isinstance(value, type | types.BuiltinFunctionType) else type(value)
        name = "numpy" if owner is type(np.sum) else owner.__module__
    return str(name).partition(".")[0]


@functools.cache
def _is_library(package: str) -> bool:
    if package in ("dualad", "numpy", "scipy", "builtins") or package in sys.builtin_module_names:
        return True
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = (
        path != "" and os.path.realpath(path).startswith(_INSTALLED)
    ) or "-packages" in path
    return installed and package != "__main__"


@functools.lru_cache(maxsize=4096)
def _rebound(code: types.CodeType) -> frozenset[str]:
    """The variables of enclosing functions that `code` may assign to."""
    names = set()
    for step in dis.get_instructions(code):
        if step.opname == "DELETE_GLOBAL":
            problem = f"adapt cannot run {code.co_name}, which deletes the global {step.argval}."
            raise DualadError(explain(problem, "Assign None to it instead."))
        if step.opname in ("STORE_DEREF", "DELETE_DEREF"):
            names.add(step.argval)
    inner = (_rebound(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return frozenset(names).union(*inner)


class _Translator:
    """Gives the stand-ins for one call of an adapted function."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._globals: dict[int, Globals] = {}
        self._objects = Objects(self.translate, lambda kind: self._is_users(_package_of(kind)))
        #: By id, each value and its stand-in. Holding the value keeps its id from being reused.
        self._known: dict[int, tuple[Any, Any]] = {}

    def translate(self, value: Any) -> Any:
        kind = type(value)
        if kind in _AS_THEY_ARE or issubclass(kind, Value | Handle | Twin | Instance | Constant):
            return value
        if kind is np.ndarray:
            is_numeric = value.ndim and value.dtype.kind in "biufc"
            return marked(value.view(Constant), value) if is_numeric else value
        if id(value) in self._known:
            _, twin = self._known[id(value)]
            return twin
        twin = self._stand_in(value)
        if twin is not value and kind is not types.MethodType:  # Each look-up makes a new method.
            self._known[id(value)] = value, twin
        return twin

    def _is_users(self, package: str) -> bool:
        return not _is_library(package) or package == self._home

    def _stand_in(self, value: Any) -> Any:
        translate, package = self.translate, _package_of(value)
        if isinstance(value, types.MethodType):
            owner = translate(value.__self__)
            # `checkpoint` and `adapt` return dataclasses.
            decorated = dataclasses.is_dataclass(value.__func__)
            if decorated or self._is_users(_package_of(value.__func__)):
                return types.MethodType(translate(value.__func__), owner)
            return value if owner is value.__self__ else getattr(owner, value.__name__)
        if isinstance(value, functools.partial):
            bound = functools.partial(translate(value.func), *value.args, **value.keywords)
            return marked(bound, value)
        if isinstance(value, types.ModuleType):
            wanted = package in _TWINNED or self._is_users(package)
            return Twin(value, None, translate) if wanted else value
        if package == "dualad":
            return marked(_with_adapted_function(value), value)
        if not self._is_users(package):
            return library_twin(value, package, translate)
        if isinstance(value, types.FunctionType):
            if isinstance(value.__globals__, Globals):
                return value
            return _Function(value, functools.partial(self._call, value), translate)
        if isinstance(value, type):
            return self._objects.constructor(value)
        return self._objects.instance(value)

    def _call(self, function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        code, real = function.__code__, function.__globals__
        rebound, seen = _rebound(code), self.translate

        def cell(name: str, own: types.CellType) -> types.CellType:
            try:
                value = own.cell_contents
            except ValueError:  # The variable has no value yet.
                return own
            twin = value if name in rebound or name == "__class__" else seen(value)
            return own if twin is value else types.CellType(twin)

        if id(real) not in self._globals:
            self._globals[id(real)] = Globals(real, self.translate)
        convert = converter.get()
        copy = types.FunctionType(
            seeing_through(convert.code(function) if convert else code),
            self._globals[id(real)],
            function.__name__,
            tuple(map(seen, function.__defaults__ or ())),
            tuple(map(cell, code.co_freevars, function.__closure__ or ())),
        )
        copy.__kwdefaults__ = {k: seen(v) for k, v in (function.__kwdefaults__ or {}).items()}
        args = tuple(map(seen, args))
        self._flush()
        try:
            return copy(*args, **{name: seen(value) for name, value in kwargs.items()})
        finally:
            self._flush()

    def _flush(self) -> None:
        for own in list(self._globals.values()):
            own.flush()


class _Function(Twin):
    """The stand-in for a function of the user's."""

    __slots__ = ()

    def __reduce__(self) -> Any:
        return adapt, (self._original,)


def _with_adapted_function(value: Any) -> Any:
    """A transformed function, around the adapted function. A `primitive` stays a black box."""
    if isinstance(value, BoundMethod):
        return BoundMethod(_with_adapted_function(value.function), value.instance)
    if isinstance(value, Wrapper) and not isinstance(value, Custom | Adapted):
        return value._around(Adapted(value.__wrapped__))
    return value


def _home_of(function: Any) -> str:
    """An installed package counts as the user's if the adapted function is from it."""
    while isinstance(function, functools.partial | types.MethodType):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    package = _package_of(function)
    return "" if package in {*_TWINNED, "dualad", *sys.stdlib_module_names} else package


@dataclasses.dataclass(unsafe_hash=True, repr=False)
class Adapted(Wrapper):
    """What `adapt` returns."""

    function: Callable[..., Any]
    _always_binds = True

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = original(self.function)
        nested = _package_of(function) == "dualad"
        leaves = flatten_all((args, kwargs))[0]
        if not (nested or inside_transform() or any(map(holds_values, leaves))):
            return function(*args, **kwargs)
        twin = _Translator(_home_of(function)).translate(function)
        return original(with_handlers_known(lambda: call_traced(twin, *args, **kwargs)))

    def __reduce__(self) -> Recipe:
        return adapt, (self.function,)

    def __repr__(self) -> str:
        return f"adapt({name_of(self.function)})"


@transform
def adapt(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, and the helpers of yours that it calls, with NumPy, `math` and SciPy differentiable.

    `np.zeros(n)` can then take traced values, `np.array([[a, b], [c, d]])` is one traced array,
    and `math.exp`, `float` and SciPy's routines resolve to twins. Nothing is patched.

    >>> import math
    >>> print(grad(adapt(lambda x: x * math.exp(x)))(0.0))
    1.0
    """
    require_callable(f, "adapt")
    return f if isinstance(f, Adapted) else Adapted(f)
