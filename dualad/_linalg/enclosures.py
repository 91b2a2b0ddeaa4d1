"""Which function of the interval domain computes each primitive of linear algebra."""

from __future__ import annotations

import copy
from functools import partial

from dualad._domains.interval import linalg
from dualad._domains.interval.composed import ENCLOSURES
from dualad._linalg.decompositions import CHOLESKY, EIGH
from dualad._linalg.systems import DET, LOG_DET, SIGN_OF_DET, SOLVE, SOLVE_LOWER, SOLVE_UPPER

#: `EIGH` for callers that drop the vectors. Intervals cannot know which signs LAPACK gives those.
EIGVALSH = {triangle: copy.copy(primitive) for triangle, primitive in EIGH.items()}

ENCLOSURES.update(
    {
        SOLVE: linalg.solve,
        SOLVE_LOWER: linalg.solve,
        SOLVE_UPPER: linalg.solve,
        DET: partial(linalg.determinant, "value"),
        LOG_DET: partial(linalg.determinant, "log"),
        SIGN_OF_DET: partial(linalg.determinant, "sign"),
        CHOLESKY: linalg.cholesky,
        EIGVALSH["L"]: partial(linalg.eigenvalues, True),
        EIGVALSH["U"]: partial(linalg.eigenvalues, False),
    }
)
