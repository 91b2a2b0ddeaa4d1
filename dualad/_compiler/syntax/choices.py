"""What the attempts at one trace have learnt: the sites that must stay Python's own."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass(eq=False)
class Choices:
    """They outlive the trace, since a wider one must meet the same decisions."""

    #: The sites that are not converted, each with the reason. A loop's key has its context too.
    refused: dict[Hashable, str] = field(default_factory=dict)
    #: The keys of the loops that have been traced as regions
    rolled: set[Hashable] = field(default_factory=set)
    #: Whether the function runs as it is, with no conversion at all
    is_off: bool = False
    #: The loops for whose sake it runs under `adapt`, so that plain arrays take their counters
    adapted_for: set[Hashable] = field(default_factory=set)
    #: Whether the first branches over boxes fork, which gives tighter bounds than a join
    forks_over_boxes: bool = True
    #: How often an error has been blamed on a site, for want of knowing better
    guesses: int = 0


class Restart(BaseException):
    """The choices have changed. It unwinds the user's function, past its `except Exception`."""


class Refused(BaseException):
    """A site cannot be converted. The innermost loop that is being rolled gives up, if any is."""

    def __init__(self, site: Hashable, reason: str) -> None:
        super().__init__(reason)
        self.site, self.reason = site, reason
