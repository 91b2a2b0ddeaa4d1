"""`np.einsum`, as a series of matrix products."""

from __future__ import annotations

import math
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import Array
from dualad._array.convert import as_array
from dualad._array.registering import implements
from dualad._array.views import by_positions
from dualad._core.values import Number
from dualad._numpy.result_types import as_arrays, converted, is_traced_whole
from dualad._rules.contractions import MATMUL
from dualad._rules.elementwise import m
from dualad._rules.structure import SUM, permute, reshape

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    value: Number
    labels: list[str]

    @property
    def lengths(self) -> dict[str, int]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def arranged(self, *groups: Sequence[str]) -> Number:
        """The operand, with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        lengths = self.lengths
        shape = tuple(math.prod(lengths[label] for label in group) for group in groups)
        return reshape(permute(self.value, order), shape)

    def keeping(self, wanted: set[str]) -> _Term:
        """Summed over all other labels."""
        kept = {label: n if label in wanted else 1 for label, n in self.lengths.items()}
        total = SUM(self.value, self.value.shape, tuple(kept.values()))
        if is_traced_whole(total):  # Unlike `np.sum`, this does not widen them.
            total = as_array(converted(total, self.value.dtype, total))
        labels = [label for label in self.labels if label in wanted]
        return _Term(reshape(total, tuple(kept[label] for label in labels)), labels)


def _as_text(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]

    def spelt(labels: Sequence[Any]) -> str:
        return "".join("..." if label is ... else _LETTERS[label] for label in labels)

    result = "->" + spelt(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(spelt, operands[1::2])) + result, operands[:-1:2]


def _labels(text: str, dotted: int) -> list[str]:
    """The axes under `...` are named by their distance from its end."""
    before, dots, after = text.partition("...")
    return [*before, *(map(str, range(-dotted, 0)) if dots else ()), *after]


def _term(value: Number, labels: list[str], lengths: dict[str, int]) -> _Term:
    """The operand without repeated labels, and without the axes that are only broadcast."""
    unique = list(dict.fromkeys(labels))
    if unique != labels:
        numbers = [unique.index(label) for label in labels]
        value = by_positions(value, lambda x: np.einsum(x, numbers, list(range(len(unique)))))
    term = _Term(value, unique)
    return term.keeping({label for label, n in term.lengths.items() if n == lengths[label]})


def _product(a: _Term, b: _Term, wanted: set[str]) -> _Term:
    a, b = a.keeping(wanted | set(b.labels)), b.keeping(wanted | set(a.labels))
    stack = [label for label in a.labels if label in b.labels and label in wanted]
    inner = [label for label in a.labels if label not in wanted]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    times = MATMUL if inner else m.multiply
    product = times(a.arranged(stack, rows, inner), b.arranged(stack, inner, columns))
    labels, lengths = stack + rows + columns, a.lengths | b.lengths
    return _Term(reshape(product, tuple(lengths[label] for label in labels)), labels)


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False) -> Any:
    """`optimize` cannot change the result; the pair with the smallest product always goes first."""
    text, given = _as_text(operands)
    arrays = as_arrays(*given)
    dtype = np.result_type(*(x.dtype for x in arrays))
    values = [as_array(x if dtype.kind == "c" else converted(x, dtype, x)) for x in arrays]
    # NumPy checks the subscripts.
    np.einsum(text, *(np.empty([min(n, 1) for n in x.shape]) for x in values), optimize=optimize)
    if len(given) == 1 and isinstance(given[0], Array):
        shadow = given[0]._shadow
        if np.may_share_memory(np.einsum(text, shadow), shadow):  # NumPy gives a view
            return given[0]._view(lambda x: np.einsum(text, x))
    inputs, arrow, output = text.partition("->")
    parts = list(zip(values, inputs.split(","), strict=True))
    dotted = [x.ndim - len(part) + 3 if "..." in part else 0 for x, part in parts]
    labelled = [(x, _labels(part, k)) for (x, part), k in zip(parts, dotted, strict=True)]
    if not arrow:
        counts = Counter(filter(str.isalpha, inputs))
        output = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    result, lengths = _labels(output, max(dotted)), dict[str, int]()
    for x, labels in labelled:
        for label, n in zip(labels, x.shape, strict=True):
            (lengths[label],) = np.broadcast_shapes(n, lengths.get(label, 1))
    terms = [_term(x, labels, lengths) for x, labels in labelled]

    def needed(i: int, j: int) -> set[str]:
        return set(result).union(*(t.labels for k, t in enumerate(terms) if k not in (i, j)))

    def size(pair: tuple[int, int]) -> int:
        own = needed(*pair) & {label for k in pair for label in terms[k].labels}
        return math.prod(lengths[label] for label in own)

    while len(terms) > 1:
        i, j = min(((i, j) for j in range(len(terms)) for i in range(j)), key=size)
        terms[i] = _product(terms[i], terms[j], needed(i, j))
        del terms[j]
    return terms[0].keeping(set(result)).arranged(*([label] for label in result))
