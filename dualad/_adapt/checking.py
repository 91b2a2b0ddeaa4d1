"""Checking a library's routine whose derivative may not be that of the function it computes.

The chain rule differentiates the steps that a routine took. That is wrong for a bisection, whose
steps depend on the input only through comparisons; for a cache or a shortcut that tests for
equality; and for a result that is rounded to many digits. The user cannot see such code. So when a
routine has shown a sign of it, we run it again on copies of its arguments, and compare the
derivative in one direction with difference quotients. A result that fails becomes `Unreliable`.
"""

from __future__ import annotations

import functools
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from dualad._adapt.mirrors import resolved_in
from dualad._adapt.packages import FOLLOWED, author_of, public_name
from dualad._adapt.reach import cloned, number_of, unnoted, with_floats
from dualad._adapt.settling import Placeholder, touch
from dualad._array.array import wrap
from dualad._array.boundary import converter
from dualad._array.protocol import ArrayLike
from dualad._autodiff.modes.dual import Dual, make_dual
from dualad._core import instances
from dualad._core.levels import Level, new_level
from dualad._core.values import Handle, Number, Primitive, Shape, Traced, Value, primal, unwrap
from dualad._core.watching import Step, unwatched, watching
from dualad._rules.elementwise import m
from dualad.errors import LostDerivativeError, needs_numbers, no_rule, warn

_EQUALITIES = frozenset({"equal", "not_equal"})
_ORDERINGS = frozenset({"less", "less_equal", "greater", "greater_equal", "sign", "signbit"})
_ROUNDINGS = frozenset({"rint", "floor", "ceil", "trunc"})
#: So many comparisons may be a search, whatever their operands are.
_MANY = 12
#: The relative steps of the differences
_STEPS = 1e-5, 1e-4
#: A step that spans the stairs of a coarse search
_LONG_STEP = 1e-2
_OUR_NAMES = re.compile(r"Adjoint|Dual|traced (array|number)")
_NUMBERS = float, complex, np.inexact, np.ndarray, Value, Handle

Path = tuple[Any, ...]


class Signs:
    """Watches one call for signs that its derivative may be wrong."""

    def __init__(self) -> None:
        self._caller = sys._getframe(1)
        self.comparisons = 0
        #: Whether a test would have come out otherwise very near the point, or at all other points
        self.is_close = self.has_tie = False
        #: Whether one of our solvers has run, whose derivative is only as good as its tolerance
        self.has_solver = False
        self.is_paused = False
        #: Whether it has kept several digits of a number, or caught an error that we caused
        self.has_rounded = self.has_strayed = False

    def __call__(self, step: Step) -> None:
        name = step.primitive.name
        if self.is_paused or not (name in _ORDERINGS or name in _EQUALITIES or name in _ROUNDINGS):
            return
        if isinstance(result := primal(step.result), Value):
            if isinstance(result, Traced) and not result._encloses:
                self._refuse_search()
                if name in _EQUALITIES and not result.shape:  # A row with a tie needs the check.
                    result._require(m.logical_not(result) if name == "equal" else result)
            return
        operands: list[Any] = [*map(primal, step.args), 0.0]
        a, b = operands[:2]
        if name in _ROUNDINGS:
            self.has_rounded |= bool(np.any(np.abs(a) > (100 if name == "rint" else 1e4)))
        elif name in _EQUALITIES:
            self.has_tie |= bool(np.any(a == b))
        else:
            self.comparisons += 1
            with np.errstate(all="ignore"):
                gap = abs(a - b)
                is_close = (gap > 0) & (gap < 1e-6 * (1 + abs(a)))
            self.is_close |= bool(is_close.any() if type(is_close) is np.ndarray else is_close)

    def _refuse_search(self) -> None:
        """A trace has no numbers to check with, so it takes no loop that may be a search."""
        if (convert := converter.get()) is not None:
            for frame, _ in traceback.walk_stack(sys._getframe()):
                if frame is self._caller:
                    return
                if convert.is_open_loop(frame):
                    raise needs_numbers("The derivative of a library's iteration")


_signs: ContextVar[Signs | None] = ContextVar("dualad_signs", default=None)
#: Whether adapted library code takes a traced number to equal no constant, as almost all do not
breaks_ties: ContextVar[bool] = ContextVar("dualad_breaks_ties", default=False)


@contextmanager
def trusted(is_solver: bool) -> Iterator[None]:
    """A twin knows its own derivative, so what it compares is no sign of anything."""
    if (signs := _signs.get()) is None or signs.is_paused:
        yield
        return
    signs.is_paused, signs.has_solver = True, signs.has_solver or is_solver
    try:
        yield
    finally:
        signs.is_paused = False


def note_text() -> None:
    """A library reads a number from text, which it may have made of a traced one."""
    if (signs := _signs.get()) is not None:
        signs.is_close = True


def as_tested(name: str, result: Any) -> Any:
    """The `result` of `np.array_equal` or its kin, by which a library may look into a cache."""
    if (signs := _signs.get()) is not None and isinstance(result, bool | np.bool_) and result:
        signs.has_tie = True
    return False if name == "array_equal" and breaks_ties.get() else result


def is_about_us(error: BaseException) -> bool:
    """Whether an error seems to be one that plain numbers would not have caused."""
    return isinstance(error, TypeError | AttributeError) and bool(_OUR_NAMES.search(str(error)))


def note_caught(error: BaseException) -> None:
    """A library that catches such an error goes on along a path that it would not have taken."""
    if (signs := _signs.get()) is not None and is_about_us(error):
        signs.has_strayed = True


def checked(routine: Any, function: Any, adapted: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`adapted(*args, **kwargs)`, where `adapted` stands for the library's `function`."""
    token = _signs.set(signs := Signs())
    try:
        with watching(signs):
            result = adapted(*args, **kwargs)
    finally:
        _signs.reset(token)
        del signs._caller
    has_stairs = signs.has_rounded or signs.comparisons >= _MANY
    if not (signs.is_close or signs.has_tie or signs.has_strayed or has_stairs):
        return result
    check = _Check(function, adapted, args, kwargs, 0.05 if signs.has_solver else 1e-5)
    wrong = unwatched(check.wrong_paths, signs.has_strayed, has_stairs)
    if wrong is None and signs.is_close and signs.comparisons >= _MANY:
        warn(
            f"{public_name(routine)} iterates, and dualad cannot check that the derivative of its "
            "steps is that of its result. Compare them with dualad.check_grad."
        )
    if (
        wrong
        and signs.has_tie
        and unwatched(_without_ties, check.wrong_paths, True, has_stairs) == []
    ):
        return _without_ties(adapted, *args, **kwargs)
    outputs = [result, args[:1]]
    for path in wrong or ():
        outputs = _replaced(outputs, path, lambda x: Unreliable(x, public_name(routine)))
    return outputs[0]


def _without_ties(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = breaks_ties.set(True)
    try:
        return function(*args, **kwargs)
    finally:
        breaks_ties.reset(token)


class _Check:
    """Runs of one call on copies of its arguments, which move along a fixed random direction."""

    def __init__(self, function: Any, adapted: Any, args: Any, kwargs: Any, rtol: float) -> None:
        self._function, self._adapted, self._rtol = function, adapted, rtol
        self._call = args, kwargs
        self._found = with_floats(self._call)
        generator = random.Random(0)
        self._moves = {id(x): _move(primal(number_of(x)), generator) for x in self._found or ()}

    def _run(self, function: Any, replace: Callable[[Any, Any], Any]) -> dict[Path, Any] | None:
        """The numbers in the result and in the first argument, which may be an object's `self`."""

        def moved(x: Any) -> Any:
            value = np.array(primal(number := number_of(x)))[()]
            return replace(value, self._moves[id(x)]) if isinstance(number, Value) else value

        call = cloned(self._call, self._found or [], moved)
        try:
            with unnoted():
                outputs = call and [function(*call[0], **call[1]), call[0][:1]]
        except Exception:  # The step may have left the routine's domain.
            return None
        return {path: unwrap(x) for path, x in _numbers(outputs, (), set())} if outputs else None

    @np.errstate(all="ignore")
    def wrong_paths(self, values_too: bool, has_stairs: bool) -> list[Path] | None:
        """The places of the results that are wrong, or None if that is unknown."""
        if not self._found:
            return None
        with new_level() as level:
            ours = self._run(self._adapted, lambda x, move: wrap(make_dual(level, x, move)))
        if ours is None:
            return None
        lines: dict[Path, tuple[Any, Any]] = {
            path: (x._value, x._tangent) if type(x) is Dual else (x, np.zeros_like(x))
            for path, x in ours.items()
            if type(x) is Dual or not isinstance(x, Value)
        }
        found: dict[Path, list[Any]] = {path: [] for path in lines}
        suspects = list(lines)
        for step in _STEPS:
            for path, quotients in self._quotients(lines, step).items() if suspects else ():
                found[path] += quotients
            suspects = [p for p in suspects if not self._agrees(*lines[p], found[p])]
        for path, quotients in self._quotients(lines, _LONG_STEP).items() if has_stairs else ():
            if len(quotients) == 2 and _is_on_a_stair(*lines[path], *quotients):
                suspects.append(path)
        if values_too:
            exact = self._run(self._function, lambda x, _: x) or {}
            suspects += [p for p in lines if p in exact and not _is_same(*lines[p], exact[p])]
        return list(dict.fromkeys(suspects))

    def _quotients(self, lines: dict[Path, tuple[Any, Any]], step: float) -> dict[Path, list[Any]]:
        """For each result, its one-sided difference quotients, as far as they exist."""
        found: dict[Path, list[Any]] = {path: [] for path in lines}
        for h in (step, -step):
            near = self._run(self._function, functools.partial(_moved, h)) or {}
            for path in near.keys() & lines.keys():
                if np.shape(near[path]) == np.shape(value := lines[path][0]):
                    found[path].append((near[path] - value) / h)
        return found

    def _agrees(self, value: Any, slope: Any, quotients: list[Any]) -> bool:
        """The slope must lie among the one-sided quotients, which a kink or noise spreads out."""
        if len(quotients) < 2:
            return True
        precision = np.finfo(np.asarray(value).dtype).eps
        rounding = (
            1e3 * precision * np.max(np.abs(np.nan_to_num(value, posinf=0, neginf=0)), initial=0)
        )
        for part in (np.real, np.imag):
            all_of = part(np.array(quotients))
            margin = self._rtol * np.abs(all_of).max(0) + rounding / _STEPS[0]
            if np.any(
                (part(slope) < all_of.min(0) - margin) | (part(slope) > all_of.max(0) + margin)
            ):
                return False
        return True


def _moved(step: float, x: Any, move: Any) -> Any:
    return x + step * move


def _is_on_a_stair(value: Any, slope: Any, right: Any, left: Any) -> bool:
    """Whether the function is nearly straight over a long step, but not with this slope."""
    trend = (right + left) / 2
    allowed = (
        4 * np.abs(right - left) + 0.1 * np.abs(trend) + 1e-4 * np.max(np.abs(value), initial=0)
    )
    is_straight = np.abs(right - left) < 0.2 * np.abs(trend)
    is_ramp = np.abs(slope) > 2 * np.abs(trend)  # A smooth rise can be narrower than the step.
    return bool(np.any(is_straight & ~is_ramp & (np.abs(slope - trend) > allowed)))


def _is_same(value: Any, slope: Any, exact: Any) -> bool:
    if np.shape(value) != np.shape(exact) or np.any(np.isnan(slope) & np.isfinite(exact)):
        return False
    floor = 1e-9 * np.max(np.abs(np.nan_to_num(slope, posinf=0, neginf=0)), initial=0)
    return bool(np.allclose(value, exact, 1e-7, floor, equal_nan=True))


def _move(x: Any, generator: random.Random) -> Any:
    """A direction for `x`. Zeros and ones in an array are likely to be constants, and stay."""
    shares = np.random.default_rng(generator.getrandbits(32)).uniform(0.5, 1, np.shape(x))
    size = np.where(np.isfinite(x), np.abs(x), 0)
    size = np.where(size == 0, 1, size) * np.isfinite(x) if np.size(x) == 1 else size * (size != 1)
    return (shares * size * generator.choice((-1, 1))).astype(np.asarray(x).dtype)[()]


def _parts(x: Any) -> dict[Any, Any]:
    """What a container or an object holds. An attribute's key is its name in a tuple."""
    parts: dict[Any, Any] = {}
    if isinstance(x, dict):
        parts = {key: item for key, item in dict.items(x) if isinstance(key, str | int)}
    elif isinstance(x, list | tuple):
        parts = dict(enumerate(instances.stored_elements(x)))
    if not isinstance(x, type) and author_of(str(type(x).__module__)) in FOLLOWED:
        parts |= {(name,): item for name, item in instances.stored_attributes(x).items()}
    return parts


def _numbers(x: Any, path: Path, seen: set[int]) -> Iterator[tuple[Path, Any]]:
    x = resolved_in(x, 0)
    if isinstance(x, _NUMBERS):
        if np.dtype(getattr(x, "dtype", type(x))).kind in "fc" and path != (1, 0):
            yield path, x
    elif len(path) < 6 and id(x) not in seen and len(seen) < 1000 and (parts := _parts(x)):
        seen.add(id(x))
        for key, part in parts.items():
            yield from _numbers(part, (*path, key), seen)


def _replaced(x: Any, path: Path, change: Callable[[Any], Any]) -> Any:
    """`x` with `change` applied at `path`. Only tuples are copied."""
    if not path:
        return change(resolved_in(x, 0)) if isinstance(x, _NUMBERS) else x
    key, parts = path[0], _parts(x)
    if key not in parts:
        return x
    new = _replaced(parts[key], path[1:], change)
    if type(key) is tuple:
        touch(x)
        instances.store_attribute(x, key[0], new)
    elif isinstance(x, tuple):
        items = instances.stored_elements(x)
        items[key] = new
        return instances.rebuilt(type(x), (), items, instances.stored_attributes(x))
    else:
        (dict if isinstance(x, dict) else list).__setitem__(x, key, new)
    return x


class _Refusing(Level):
    """The level of an `Unreliable`. It lies above all others, and no transform accepts it."""

    __slots__ = ("_message",)

    def __init__(self, routine: str) -> None:
        super().__init__(sys.maxsize)
        reason = (
            "The derivative of its steps is not that of this result, as happens with a search by "
            "comparisons, a cache or rounding."
        )
        with unnoted():  # The message quotes the line of the call, and not that of the use.
            self._message = no_rule(routine, reason).args[0]

    def require_alive(self) -> NoReturn:
        raise LostDerivativeError(self._message)


class Unreliable(Placeholder, ArrayLike):
    """A result whose derivative is wrong. It can be compared and printed, but not computed with."""

    __slots__ = ("_level",)
    _level: _Refusing

    def __init__(self, x: Any, routine: str) -> None:
        self.plain = np.array(primal(unwrap(x)))[()]
        self._level = _Refusing(routine)

    @property
    def shape(self) -> Shape:
        return np.shape(self.plain)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.plain.dtype

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        if primitive.differentiable:
            self._level.require_alive()
        return primitive.bind([x.plain if type(x) is Unreliable else x for x in args], params)

    def _primal(self) -> Any:
        return self.plain

    def _constant(self, plain: Number) -> Number:
        return plain

    def _refuse_conversion(self) -> NoReturn:
        self._level.require_alive()

    def __repr__(self) -> str:
        return str(self.plain)
