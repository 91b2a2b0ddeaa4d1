"""Tracing a function with its control flow converted, and again after each refusal."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypeVar

from dualad._adapt.probing import is_probe
from dualad._array.boundary import converter
from dualad._array.cell import write_observer
from dualad._compiler.capture.regions import current_paths
from dualad._compiler.capture.state import CaptureState
from dualad._compiler.syntax.choices import Choices, Refused, Restart
from dualad._compiler.syntax.flow import Flow, active, is_deliberate
from dualad._compiler.syntax.sites import convert

Result = TypeVar("Result")

#: After so many errors that were blamed on the wrong site, nothing is converted any more.
_MOST_GUESSES = 6
#: A trace of more nodes is too long to be made again for each side of a branch that can join.
_MOST_FORKED = 4000


def run_converted(run: Callable[[], Result], state: CaptureState, choices: Choices) -> Result:
    """One run of the user's function. It raises `Restart` if it has changed the `choices`."""
    flow = state.flow = Flow(state, choices)
    flow.root = sys._getframe()
    tokens = (
        active.set(flow),
        converter.set(None if choices.is_off else convert),
        write_observer.set(None if choices.is_off else flow.before_write),
    )
    try:
        return _checked(run, flow)
    except Refused as refusal:
        choices.is_off |= refusal.site in choices.refused
        choices.refused[refusal.site] = refusal.reason
    finally:
        for token in tokens:
            token.var.reset(token)  # type: ignore[arg-type]
        flow.root = flow.failure = state.flow = None
    raise Restart


def _checked(run: Callable[[], Result], flow: Flow) -> Result:
    try:
        result = run()
    except Exception as error:
        if flow.failure is not None:
            raise flow.failure from None
        if not (flow.state.wants_adapt or is_probe(error) or is_deliberate(error)):
            _blame(flow, error)
        flow.copies.check_since(0)
        raise
    if flow.failure is not None:
        raise flow.failure
    flow.copies.check_since(0)
    if flow.has_forked and (paths := current_paths()) and paths.size > _MOST_FORKED:
        flow.choices.forks_over_boxes = False
        raise Restart
    if flow.has_shown:
        flow.refuse_inventions("a value is turned into text")
    return result


def _blame(flow: Flow, error: Exception) -> None:
    """The error may come from a value that a join has made traced, most likely the latest."""
    choices = flow.choices
    if flow.joined:
        choices.guesses += 1
    if not choices.is_off and (choices.guesses > _MOST_GUESSES or type(error) is RecursionError):
        choices.is_off = True
        raise Restart
    reason = f"the function then raises {type(error).__name__}"
    flow.refuse_inventions(reason)
    for site in reversed(flow.joined):
        flow.refuse(site, reason)
