"""What is known of libraries: which of their functions and classes are pure.

Pure means here that a result depends only on the arguments and on random generators, which are
watched. Whatever is not listed is unknown, if it belongs to Python or to a library in `_PURE`. Any
other Python code is the user's, and is read like the function itself.
"""

from __future__ import annotations

import builtins
import functools
import inspect
import os
import pathlib
import sys
import types
from typing import Any

import numpy as np

from dualad._array.registry import ufunc_name

#: Packages and modules in which everything is pure, but for `_EXCEPTIONS`
_PURE = frozenset(
    """_abc _bisect _collections _functools _hashlib _heapq _operator _py_warnings _random
    _statistics _struct _warnings _weakref abc array bisect cmath collections contextlib copy
    copyreg dataclasses enum fractions functools hashlib heapq itertools json math numbers operator
    pprint random re reprlib statistics string struct textwrap types typing warnings zlib
    dualad mpmath pandas._libs pandas.api pandas.arrays pandas.core
    numpy._typing numpy.dtypes numpy.exceptions numpy.fft numpy.lib._index_tricks_impl
    numpy.lib.mixins numpy.lib.stride_tricks numpy.linalg numpy.ma numpy.polynomial numpy.random
    numpy.testing
    scipy._lib scipy.cluster scipy.constants scipy.differentiate scipy.fft scipy.fftpack
    scipy.integrate scipy.interpolate scipy.linalg scipy.ndimage scipy.optimize scipy.signal
    scipy.sparse scipy.spatial scipy.special scipy.stats""".split()
)
_EXCEPTIONS = frozenset({"scipy.sparse._matrix_io", "pandas.core.computation.eval"})
_PATHS = "Path PosixPath PurePath PurePosixPath PureWindowsPath WindowsPath"
#: The pure functions and classes of other modules. NumPy's ufuncs, its numeric types and the
#: functions that it dispatches are pure too, and so are Python's own classes.
_PURE_NAMES = {
    module: frozenset(names.split())
    for module, names in {
        "builtins": """__build_class__ abs all any ascii bin callable chr delattr dir divmod format
            getattr hasattr hash hex isinstance issubclass iter len max min next oct ord pow print
            repr round setattr sorted sum vars""",
        "argparse": "Namespace _AttributeHolder",
        "datetime": "date datetime time timedelta timezone",
        "pathlib": _PATHS,
        "pathlib._local": _PATHS,
        "logging": "Logger RootLogger critical debug error exception getLogger info log warning",
        "_thread": "RLock allocate_lock lock",
        "numpy": """arange array asanyarray asarray asarray_chkfinite ascontiguousarray
            asfortranarray asmatrix bartlett binary_repr blackman broadcast broadcast_shapes
            diag_indices dtype empty errstate eye finfo format_float_positional
            format_float_scientific frombuffer fromfunction fromiter frompyfunc fromstring full
            generic hamming hanning identity iinfo indices isdtype isfortran isscalar issubdtype
            iterable kaiser mask_indices matrix ndarray ndenumerate ndindex nditer object_ ones
            poly1d printoptions promote_types recarray require row_stack set_printoptions seterr
            tri tril_indices triu_indices ufunc vectorize zeros""",
        "pandas": """Categorical CategoricalDtype CategoricalIndex DataFrame DatetimeIndex Index
            MultiIndex RangeIndex Series StringDtype Timedelta Timestamp concat isna merge notna
            to_numeric""",
    }.items()
}
_PACKAGES = frozenset(name.partition(".")[0] for name in [*_PURE, *_PURE_NAMES])

#: The methods of pure classes that read the clock, files or the caller's variables, by package
IMPURE_METHODS = {
    "datetime": ("now", "today", "utcnow"),
    "pandas": ("now", "today", "utcnow", "eval", "query"),
    "pathlib": tuple(sorted({*dir(pathlib.Path)} - {*dir(pathlib.PurePath), *dir(object)})),
}
#: As text, these make a date's constructor read the clock.
CLOCK_WORDS = frozenset({"now", "today"})
#: The packages whose code may draw from a global generator
MAY_SAMPLE = ("numpy.random", "scipy", "dualad.scipy", "pandas", "mpmath", "random", "statistics")
#: The methods of their objects that may make a generator
SAMPLING_METHODS = frozenset({"random", "resample", "rvs", "sample", "samples", "seed"})
#: Pure functions that read the attributes of an object without naming them
REFLECTIVE = frozenset(
    "asdict astuple attrgetter dir getattr hasattr methodcaller setattr vars".split()
)
#: The attributes that pure libraries read from the objects that they are given
PROTOCOL = frozenset(
    [name for name in dir(np.ndarray) if not name.startswith("_")]
    + [name for name, value in vars(np).items() if isinstance(value, np.ufunc)]
    + """keys items values write matvec rmatvec matmat rmatmat toarray tocsr tocsc pdf logpdf dpdf
    pmf cdf sf ppf rvs support""".split()
)

DISPATCHER = type(np.sum)
_HEAP_TYPE = 1 << 9
_STANDARD_FOLDER = os.path.dirname(os.path.realpath(os.__file__))


@functools.cache
def _is_standard(path: str) -> bool:
    """False for a user's own module that has the name of a standard one, such as `code.py`."""
    return not path.endswith(".py") or os.path.realpath(path).startswith(_STANDARD_FOLDER)


def _path_of(package: str) -> str:
    return getattr(sys.modules.get(package), "__dict__", {}).get("__file__") or ""


def is_library(module: object) -> bool:
    """Whether the module of this name is judged by the lists here, and not by reading it."""
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:
        return _is_standard(_path_of(package))
    return package in _PACKAGES


def is_installed(module: object) -> bool:
    """A notebook's `__main__` is the user's, although its file is the kernel's."""
    return module != "__main__" and "-packages" in _path_of(str(module).partition(".")[0])


def is_member(item: Any) -> bool:
    """Whether a function or class is what a library has under its name, and not made later."""
    module = getattr(item, "__module__", None)
    if not is_library(module):
        return False
    found: Any = sys.modules.get(str(module))
    for name in str(getattr(item, "__qualname__", "")).split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found is item


def is_written_in_python(kind: type) -> bool:
    """Whether the class adds no state to its instances but attributes."""
    is_compiled = isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)
    is_immutable = kind.__flags__ & (1 << 8)
    return bool(kind.__flags__ & _HEAP_TYPE) and not is_compiled and not is_immutable


def is_library_class(kind: type) -> bool:
    return is_member(kind) or not is_written_in_python(kind)


def is_pure_module(module: object) -> bool:
    parts = str(module).split(".")
    enclosing = {".".join(parts[:length]) for length in range(1, len(parts) + 1)}
    return is_library(module) and not _PURE.isdisjoint(enclosing) and module not in _EXCEPTIONS


def is_pure(item: Any) -> bool:
    """For a library's function or class."""
    module = getattr(item, "__module__", None)
    if isinstance(item, np.ufunc):
        return ufunc_name(item) != item.__name__
    if isinstance(item, type):
        if issubclass(item, BaseException | np.number | np.bool_ | np.str_):
            return True
        if vars(builtins).get(item.__name__) is item or item in vars(types).values():
            return True
    is_listed = is_library(module) and item.__name__ in _PURE_NAMES.get(str(module), ())
    return is_listed or type(item) is DISPATCHER or is_pure_module(module)


@functools.lru_cache(maxsize=1024)
def may_make_generator(item: Any) -> bool:
    """For a pure function or class. Any that does so takes a seed, under one of three names."""
    module = str(getattr(item, "__module__", None))
    if not module.startswith(MAY_SAMPLE):
        return False
    try:
        parameters = inspect.signature(item).parameters
    except (TypeError, ValueError):  # compiled code need not tell
        return True
    return "random" in module or not {"rng", "seed", "random_state"}.isdisjoint(parameters)


def wraps_purely(module: object) -> bool:
    """Whether a function that this module's code has made depends only on its closure."""
    return is_pure_module(module) or module == "numpy._core._ufunc_config"


def full_name(item: Any) -> str:
    module = getattr(item, "__module__", None)
    name = getattr(item, "__qualname__", None) or item.__name__
    return str(name if module in (None, "builtins") else f"{module}.{name}")
