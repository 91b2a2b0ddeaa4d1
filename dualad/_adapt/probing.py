"""Finding out which errors a function catches, when it runs over intervals.

Intervals drop the points at which `math.sqrt` or `np.linalg.cholesky` raises, since the function
has no value there. But if an `except` clause gives it one, that value counts. So the function is
run once more for each such call, with the error raised there as a probe. If the probe is caught,
the call becomes a branch like any other.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import TypeVar

from dualad._array.catching import may_catch
from dualad.errors import is_ours

Result = TypeVar("Result")


class _Probing:
    def __init__(self) -> None:
        self.root = sys._getframe(1)
        #: For each call, whether its error is caught. A call is known by its stack.
        self.is_caught: dict[Hashable, bool | None] = {}
        self.site: Hashable = None
        self.probe: Exception | None = None

    def frames(self) -> Iterator[FrameType]:
        """The frames of this run, innermost first."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self.root:
            yield frame
            frame = frame.f_back

    def survives(self, run: Callable[[], object], site: Hashable) -> bool:
        self.site = site
        try:
            run()
        except Exception as error:
            return error is not self.probe
        finally:
            self.site = self.probe = None
        return True


_probing: ContextVar[_Probing | None] = ContextVar("dualad_probing", default=None)


def with_handlers_known(run: Callable[[], Result], afresh: bool = False) -> Result:
    """The result of `run`, once it is known for each call whether its error is caught.

    Inside another such run, that one finds it out, unless this must be done `afresh`.
    """
    if _probing.get() is not None and not afresh:
        return run()
    token = _probing.set(probing := _Probing())
    try:
        while True:
            result = run()
            sites = [site for site, is_caught in probing.is_caught.items() if is_caught is None]
            found = {site: probing.survives(run, site) for site in sites}
            probing.is_caught |= found
            if not any(found.values()):
                return result
    finally:
        _probing.reset(token)
        del probing.root


def is_caught(error: Exception) -> bool:
    """Whether the function is known to catch `error` if it is raised here."""
    if (probing := _probing.get()) is None:
        return False
    frames = [frame for frame in probing.frames() if not is_ours(frame)]
    if not any(frame.f_code.co_exceptiontable for frame in frames):
        return False
    site = type(error), *((frame.f_code, frame.f_lasti) for frame in frames)
    if site == probing.site:
        probing.probe = error
        raise error
    return bool(probing.is_caught.setdefault(site, None))


def has_handler(error: type[Exception]) -> bool:
    """Whether the function may catch such an error here, judged without running it again."""
    probing = _probing.get()
    return probing is not None and any(may_catch(x, error, broadly=True) for x in probing.frames())


def is_probe(error: Exception) -> bool:
    return (probing := _probing.get()) is not None and error is probing.probe
