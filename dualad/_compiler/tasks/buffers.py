"""Merging the buffers that can be one, and giving each of the rest its place in one arena."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from dualad._compiler.tasks.schedule import (
    Block,
    Buffer,
    Machine,
    Nest,
    Strided,
    all_buffers,
    inner_blocks,
    own_buffers,
)
from dualad._rules.indexing import GATHER

#: From this size on, two buffers change places after each pass of a loop instead of being copied.
_WORTH_SWAPPING = 512
_LINE = 64
#: Large buffers lie this much further apart, so that they fall into different sets of the cache.
_SKEW, _PAGE = 5 * _LINE, 4096

Copier = Callable[[Strided, Strided], Block]


def coalesced(block: Block, owned: Container[Buffer], results: Iterable[Buffer]) -> Block:
    """`block` without the copies of `owned` buffers that nothing uses afterwards."""
    last = {buffer: k for k, item in enumerate(block) for buffer in all_buffers(item)}
    last.update(dict.fromkeys(results, len(block)))
    kept: Block = []
    for k, item in enumerate(block):
        if type(item) is Nest and item.is_claim:
            copy, original = (array.buffer for array in item.arrays)
            # What inner blocks have merged with it lies there too, but is dead by now.
            if original in owned and last[original] == k:
                copy.root.merged = original
                continue
        kept.append(item)
    return kept


class Carried(NamedTuple):
    #: What ends each pass. The other fields are those of a `Repeat`.
    copies: Block
    swaps: list[tuple[Buffer, Buffer]]
    epilogue: Block
    kept: list[Strided]


def carried(
    body: Block,
    pairs: Sequence[tuple[Strided, Strided]],
    owned: Container[Buffer],
    length: int | None,
    copy: Copier,
) -> Carried:
    """Bring each carry's next value to where the next pass expects it. Both are whole buffers.

    At best they are one buffer. If the loop's `length` is known, they may change places instead.
    """
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for k, item in enumerate(body):
        for buffer in all_buffers(item):
            first.setdefault(buffer.root, k)
            last[buffer.root] = k
    last.update({new.buffer.root: len(body) for _, new in pairs})
    taken = {old.buffer.root for old, _ in pairs}
    moves, epilogue, kept = [], Block(), [old for old, _ in pairs]
    swaps = []
    for old, new in pairs:
        here, there = old.buffer.root, new.buffer.root
        if here is there:
            continue
        is_free = there in owned and there not in taken and there in first
        start, end = first.get(there, 0), last.get(here, -1)
        if is_free and (end < start or (end == start and _is_pointwise(body[start], here, there))):
            there.merged = here
            last[here] = len(body)
        elif is_free and length and here.size >= _WORTH_SWAPPING:
            swaps.append((here, there))
            epilogue += copy(new, old) if length % 2 else []
            kept.append(new)
        else:
            moves.append((old, new))
            continue
        taken.add(there)
    return Carried(_moved(moves, copy), swaps, epilogue, kept)


def _is_pointwise(item: object, old: Buffer, new: Buffer) -> bool:
    """Whether it fills `new`, and reads of `old` only the element that would be overwritten."""
    if type(item) is not Nest or item.form.combine or len(item.form.results) > 1:
        return False
    target, *operands = item.arrays
    gathered = {step[2] for step in item.form.steps if step[0] is GATHER}
    is_shift = any(shift.root is old for array in item.arrays for shift, _ in array.shifts)
    return (
        target.buffer.root is new
        and not is_shift
        and all(
            x.buffer.root is not old or (x[1:] == target[1:] and k not in gathered)
            for k, x in enumerate(operands)
        )
    )


def _moved(moves: list[tuple[Strided, Strided]], copy: Copier) -> Block:
    """Copies that act as if they were made all at once."""
    block: Block = []
    while moves:
        sources = {new.buffer.root for _, new in moves}
        ready = [move for move in moves if move[0].buffer.root not in sources]
        if ready:
            block += [item for old, new in ready for item in copy(old, new)]
            moves = [move for move in moves if move[0].buffer.root in sources]
            continue
        moves = sorted(moves, key=lambda move: move[1].buffer.root is not moves[0][0].buffer.root)
        old, new = moves[0]
        spare = new._replace(buffer=Buffer(new.buffer.size, new.buffer.dtype))
        block += copy(spare, new)
        moves[0] = old, spare
    return block


def _lifetimes(body: Block) -> tuple[dict[Buffer, int], dict[Buffer, int]]:
    """The times of the first and the last use. What a region takes from outside outlasts it."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}

    def walk(block: Block, clock: int, used: set[Buffer]) -> int:
        for item in block:
            start = clock = clock + 1
            own = {buffer.root: None for buffer in own_buffers(item)}
            for buffer in own:
                first.setdefault(buffer, start)
            inside = set[Buffer]()
            for inner in inner_blocks(item):
                clock = walk(inner, clock, inside) + 1
            for buffer in (*own, *inside):
                if first[buffer] <= start:
                    last[buffer] = clock
                    used.add(buffer)
        return clock

    walk(body, 0, set())
    return first, last


def _rounded(size: int) -> int:
    """There are few sizes, so that a buffer is likely to fit the room of a dead one."""
    if size < _LINE:
        return _LINE if size > 8 else 8
    step = max(_LINE, 1 << (size.bit_length() - 5))
    return -(-size // step) * step + (_SKEW if size >= _PAGE else 0)


def allocate(
    body: Block, lasting: Iterable[Buffer], machine: Machine, start: int
) -> tuple[dict[Buffer, int], int]:
    """The address in bytes of each temporary, constant and `lasting` buffer, and the end of all."""
    first, last = _lifetimes(body)
    addresses: dict[Buffer, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    ending: dict[int, list[tuple[int, int]]] = defaultdict(list)
    clock, end = 0, start
    fixed = [*lasting, *(buffer for buffer in first if buffer.kind == "constant")]
    for buffer in (*fixed, *(buffer for buffer in first if buffer.kind == "temporary")):
        is_temporary = buffer.kind == "temporary"
        while is_temporary and clock < first[buffer]:
            for room, address in ending.pop(clock, ()):
                free[room].append(address)
            clock += 1
        room = _rounded(buffer.size * machine.held_as(buffer.dtype).itemsize)
        if room >= _PAGE and not free[room]:
            room = min((x for x in free if room < x <= 4 * room and free[x]), default=room)
        if free[room]:
            addresses[buffer] = free[room].pop()
        else:
            addresses[buffer] = end = end + -end % min(room, _LINE)
            end += room
        if is_temporary:
            ending[last[buffer]].append((room, addresses[buffer]))
    return addresses, end
