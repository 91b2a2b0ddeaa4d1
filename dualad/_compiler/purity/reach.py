"""What a function's code can reach, judged by the names in it.

A library is *constant*, so a fingerprint does not look inside it. But some of its functions read
files, the clock or a random generator, or look names up at run time. Those are *volatile*: code
that reaches one can have no fingerprint, and `Unknowable` says why.
"""

from __future__ import annotations

import dis
import functools
import inspect
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

_CONSTANT_PACKAGES = sys.stdlib_module_names | {"numpy", "scipy", "mpmath", "dualad"}
_VOLATILE_NAMES = frozenset(
    """eval exec globals vars getattr __dict__ __import__ import_module modules open input environ
    getenv random rvs secrets time perf_counter datetime today load loadtxt genfromtxt fromfile
    fromregex memmap open_memmap load_npz loadmat loadarff mmread wavfile netcdf_file readsav
    read_text read_bytes""".split()
)
_VOLATILE_MODULES = frozenset(
    {"random", "_random", "secrets", "uuid", "time", "os", "posix", "nt", "io", "_io"}
)
#: Code that reaches one of these can read attributes that it does not name,
READS_ANY_ATTRIBUTE = frozenset(
    "attrgetter methodcaller __getattribute__ getattr_static getmembers".split()
)
#: and with one of these it can tell which there are.
LISTS_ATTRIBUTES = READS_ANY_ATTRIBUTE | {"hasattr", "dir"}
_HEAP_TYPE = 1 << 9


class Unknowable(Exception):
    """Its text tells the user what cannot be compared."""


def is_constant(module: Any) -> bool:
    """Whether the module of this name is a library's. Raises if it is volatile."""
    name = str(module)
    if name in _VOLATILE_MODULES or name.startswith(("numpy.random", "scipy.io")):
        raise Unknowable(f"it reaches the module {name}, or an object from it")
    return name.partition(".")[0] in _CONSTANT_PACKAGES and _is_installed(name)


@functools.cache
def _is_installed(name: str) -> bool:
    """False for a user's own module that has the name of a standard one, such as `code.py`."""
    top = name.partition(".")[0]
    path = getattr(sys.modules.get(top), "__file__", None)
    return top not in sys.stdlib_module_names or not path or path.startswith(sys.base_prefix)


def is_made_at_run_time(kind: type) -> bool:
    return bool(kind.__flags__ & _HEAP_TYPE)


def is_library_class(kind: type) -> bool:
    """A class made at run time can name a library's module without being part of it."""
    if not is_constant(kind.__module__):
        return False
    home = sys.modules.get(kind.__module__)
    return not is_made_at_run_time(kind) or getattr(home, kind.__name__, None) is kind


def _inner_codes(code: types.CodeType) -> list[types.CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> tuple[str, ...]:
    """The globals, attributes and imports that `code` mentions, its inner functions included."""
    names = [*code.co_names, *(name for inner in _inner_codes(code) for name in names_in(inner))]
    return tuple(dict.fromkeys(names))


def imported_by(function: types.FunctionType) -> tuple[types.ModuleType, ...]:
    """The modules that an `import` inside `function` may mean, a relative one included."""
    names = names_in(function.__code__)
    candidates = [name for name in names if name not in _CONSTANT_PACKAGES]
    if _imports(function.__code__):
        package = function.__globals__.get("__package__")
        while package:
            candidates += [package, *(f"{package}.{name}" for name in names)]
            package = package.rpartition(".")[0]
    return tuple(sys.modules[name] for name in candidates if name in sys.modules)


@functools.lru_cache(maxsize=4096)
def _imports(code: types.CodeType) -> bool:
    own = any(step.opname == "IMPORT_NAME" for step in dis.get_instructions(code))
    return own or any(map(_imports, _inner_codes(code)))


def require_not_volatile(function: Any) -> None:
    """For a library's function, which the user may hold under any name."""
    if function.__name__ in _VOLATILE_NAMES:
        raise Unknowable(f"it reaches the function {function.__name__}")


def require_no_volatile_name(function: types.FunctionType, closure: Sequence[Any]) -> None:
    """For the user's function. A name is harmless where it is seen to be that of a number."""
    code = function.__code__
    if _VOLATILE_NAMES.isdisjoint(names_in(code)):
        return
    scopes = {
        "LOAD_GLOBAL": function.__globals__,
        "LOAD_DEREF": dict(zip(code.co_freevars, closure, strict=True)),
    }
    for name, scope, path in _volatile_uses(code, frozenset(code.co_freevars)):
        if not _leads_to_number(scopes.get(scope, {}), path):
            raise Unknowable(
                f"{function.__name__} uses the name {name!r}; rename that if it is your own "
                "variable or attribute"
            )


@functools.lru_cache(maxsize=4096)
def _volatile_uses(code: types.CodeType, free: frozenset[str]) -> list[tuple[str, str, list[str]]]:
    """Each use of a volatile name, with the instruction that loads `a` and the path `a.b.name`.

    The instruction is "" unless `a` is a global or one of the outermost function's `free` names.
    """
    uses = list(_own_uses(code, free))
    for inner in _inner_codes(code):
        uses += _volatile_uses(inner, free.intersection(inner.co_freevars))
    return uses


def _own_uses(code: types.CodeType, free: frozenset[str]) -> Iterator[tuple[str, str, list[str]]]:
    scope, path = "", list[str]()
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL" or (step.opname == "LOAD_DEREF" and step.argval in free):
            scope, path = step.opname, [step.argval]
        elif step.opname == "LOAD_ATTR" and not step.is_jump_target:
            path = [*path, step.argval]
        else:
            scope, path = "", []
        if step.opcode in dis.hasname and step.argval in _VOLATILE_NAMES:
            yield step.argval, scope, path


def _leads_to_number(variables: dict[str, Any], path: Sequence[str]) -> bool:
    """Whether `path` ends at stored numbers. It runs none of the user's code to find out."""
    if not path or path[0] not in variables:
        return False
    item = variables[path[0]]
    for name in path[1:]:
        item = inspect.getattr_static(item, name, None)
    return type(item) in (bool, int, float, complex, np.ndarray) or isinstance(item, np.number)
