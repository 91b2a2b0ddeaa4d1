"""The items and attributes that a survey has met, each as a cell that can be read and set.

A converted branch or loop treats those that hold numbers as it does its local variables.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dualad._compiler.purity.state import ABSENT
from dualad._compiler.purity.survey import Survey


@dataclass(unsafe_hash=True)
class Field:
    """It has the interface of a closure's cell, but never makes or deletes its place."""

    location: Hashable
    read: Callable[[], Any] = field(compare=False)
    write: Callable[[Any], object] = field(compare=False)
    #: Whether it is the tuple of whatever has been appended to a list since the survey
    is_tail: bool = False

    @property
    def cell_contents(self) -> Any:
        try:
            return self.read()
        except LookupError:
            return ABSENT

    @cell_contents.setter
    def cell_contents(self, value: Any) -> None:
        if (old := self.cell_contents) is not value and old is not ABSENT:
            self.write(value)

    @cell_contents.deleter
    def cell_contents(self) -> None:
        pass

    def __repr__(self) -> str:
        return "item or attribute"


def _tail(items: list[Any], start: int) -> Any:
    return tuple(items[start:]) if len(items) >= start else ABSENT


def fields_of(found: Survey) -> Iterator[Field]:
    partial = functools.partial
    for (owner, key), (read, write) in found.names.variables.items():
        if read[0] is operator.getitem:  # an index from the end would move when the list grows
            items, key = read[1], read[2] % len(read[1])
            read, write = (operator.getitem, items, key), partial(operator.setitem, items, key)
        yield Field((owner, key), partial(read[0], *read[1:]), write)
    for item, base in found.state.containers:
        is_sequence = base in (list, collections.deque)
        keys = range(base.__len__(item)) if is_sequence else base.__iter__(item)
        for key in keys if base is not set else ():
            get = base.__getitem__ if is_sequence else base.get
            own = partial(get, item, key, *[ABSENT] * (not is_sequence))
            yield Field((id(item), key), own, partial(base.__setitem__, item, key))
        if type(item) is list:
            write = partial(item.__setitem__, slice(len(item), None))
            yield Field((id(item), len(item)), partial(_tail, item, len(item)), write, is_tail=True)
