"""pandas' constructors, for the libraries that return their results in a Series or a DataFrame."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualad._array.convert import as_inexact, holds_values
from dualad._array.labelled import Labelled, has_labels
from dualad._numpy.shapes import concatenate
from dualad._rules.structure import take


def labelled(kind: Any, needs_labels: bool, /, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    """`kind(data, ...)` as a traced object, if the data are numbers and some are traced.

    pandas builds the same from the positions of the numbers, and so does all the aligning.
    """
    columns = data if isinstance(data, dict) else {None: data}
    wanted = (type(x) is Labelled if needs_labels else holds_values(x) for x in columns.values())
    if not any(wanted):
        return kind(data, *args, **kwargs)
    try:
        numbers = [as_inexact(x) for x in columns.values()]
    except (TypeError, ValueError):  # Some are no numbers.
        return kind(data, *args, **kwargs)
    outlines, start = {}, 0
    for (key, x), number in zip(columns.items(), numbers, strict=True):
        places = np.arange(start, start := start + number.size).reshape(number.shape)[()]
        outlines[key] = getattr(x, "_map", x).isna() * 0 + places if has_labels(x) else places
    kwargs.pop("dtype", None)
    outline = kind(outlines if isinstance(data, dict) else outlines[None], *args, **kwargs)
    places = np.nan_to_num(outline.to_numpy(float), nan=start).astype(int)
    return Labelled(take(concatenate([*numbers, np.nan], None), places), outline)
