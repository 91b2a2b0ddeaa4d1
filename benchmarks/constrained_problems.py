"""Classic constrained problems: minimise f over box, with every g(x) <= 0 and h(x) == 0.

`fmin` is the minimum of the problem as written: each float literal, `np.pi` and each bound is that
double. So it can differ from the literature's value from the 14th digit on. It comes from the KKT
system, solved in mpmath. `x` is one minimiser, rounded to doubles, so it can be infeasible by a
rounding error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Constrained(NamedTuple):
    f: Callable[[Any], Any]
    box: list[Any]
    inequalities: list[Callable[[Any], Any]]
    equalities: list[Callable[[Any], Any]]
    fmin: str
    x: list[float]

    @property
    def constraints(self) -> list[dict[str, Any]]:
        """In SciPy's form, where an inequality means `g(x) >= 0`."""
        flipped = [{"type": "ineq", "fun": lambda x, g=g: -g(x)} for g in self.inequalities]
        return flipped + [{"type": "eq", "fun": h} for h in self.equalities]


CONSTRAINED = {
    # A thin crescent between two circles
    "g06": Constrained(
        f=lambda x: (x[0] - 10) ** 3 + (x[1] - 20) ** 3,
        box=[(13, 100), (0, 100)],
        inequalities=[
            lambda x: 100 - (x[0] - 5) ** 2 - (x[1] - 5) ** 2,
            lambda x: (x[0] - 6) ** 2 + (x[1] - 5) ** 2 - 82.81,
        ],
        equalities=[],
        fmin="-6961.81387558014207325766396020",
        x=[14.094999999999999, 0.8429607892154757],
    ),
    # Two minimisers, which differ in the sign of x[0]
    "g11": Constrained(
        f=lambda x: x[0] ** 2 + (x[1] - 1) ** 2,
        box=[(-1, 1), (-1, 1)],
        inequalities=[],
        equalities=[lambda x: x[1] - x[0] ** 2],
        fmin="0.750000000000000000000000000000",
        x=[0.7071067811865476, 0.5],
    ),
    "tension_spring": Constrained(
        f=lambda x: (x[2] + 2) * x[1] * x[0] ** 2,
        box=[(0.05, 2), (0.25, 1.3), (2, 15)],
        inequalities=[
            lambda x: 1 - x[1] ** 3 * x[2] / (71785 * x[0] ** 4),
            lambda x: (
                (4 * x[1] ** 2 - x[0] * x[1]) / (12566 * (x[1] * x[0] ** 3 - x[0] ** 4))
                + 1 / (5108 * x[0] ** 2)
                - 1
            ),
            lambda x: 1 - 140.45 * x[0] / (x[1] ** 2 * x[2]),
            lambda x: (x[0] + x[1]) / 1.5 - 1,
        ],
        equalities=[],
        fmin="0.0126652327883194166286091711146",
        x=[0.05168906108276346, 0.3567177397994408, 11.28896575161334],
    ),
    # With continuous thicknesses
    "pressure_vessel": Constrained(
        f=lambda x: (
            0.6224 * x[0] * x[2] * x[3]
            + 1.7781 * x[1] * x[2] ** 2
            + 3.1661 * x[0] ** 2 * x[3]
            + 19.84 * x[0] ** 2 * x[2]
        ),
        box=[(0.0625, 6.1875), (0.0625, 6.1875), (10, 200), (10, 200)],
        inequalities=[
            lambda x: 0.0193 * x[2] - x[0],
            lambda x: 0.00954 * x[2] - x[1],
            lambda x: 1296000 - np.pi * x[2] ** 2 * x[3] - 4 / 3 * np.pi * x[2] ** 3,
        ],
        equalities=[],
        fmin="5885.33277361645866569359065330",
        x=[0.7781686413751053, 0.3846491626279018, 40.31961872409872, 200.0],
    ),
    "hs71": Constrained(
        f=lambda x: x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2],
        box=[(1, 5)] * 4,
        inequalities=[lambda x: 25 - x[0] * x[1] * x[2] * x[3]],
        equalities=[lambda x: x[0] ** 2 + x[1] ** 2 + x[2] ** 2 + x[3] ** 2 - 40],
        fmin="17.0140172891563015510151914271",
        x=[1.0, 4.742999637264417, 3.8211499841848737, 1.3794082931726723],
    ),
    # Also known as g13. Changing the signs of x[3] and x[4], for one, gives another minimiser.
    "hs80": Constrained(
        f=lambda x: np.exp(x[0] * x[1] * x[2] * x[3] * x[4]),
        box=[(-2.3, 2.3)] * 2 + [(-3.2, 3.2)] * 3,
        inequalities=[],
        equalities=[
            lambda x: x[0] ** 2 + x[1] ** 2 + x[2] ** 2 + x[3] ** 2 + x[4] ** 2 - 10,
            lambda x: x[1] * x[2] - 5 * x[3] * x[4],
            lambda x: x[0] ** 3 + x[1] ** 3 + 1,
        ],
        fmin="0.0539498477702720109129117457144",
        x=[
            -1.7171435703943823,
            1.5957096901835544,
            1.8272457529271946,
            -0.7636430781841304,
            -0.7636430781841304,
        ],
    ),
    # Also known as g09
    "hs100": Constrained(
        f=lambda x: (
            (x[0] - 10) ** 2
            + 5 * (x[1] - 12) ** 2
            + x[2] ** 4
            + 3 * (x[3] - 11) ** 2
            + 10 * x[4] ** 6
            + 7 * x[5] ** 2
            + x[6] ** 4
            - 4 * x[5] * x[6]
            - 10 * x[5]
            - 8 * x[6]
        ),
        box=[(-10, 10)] * 7,
        inequalities=[
            lambda x: 2 * x[0] ** 2 + 3 * x[1] ** 4 + x[2] + 4 * x[3] ** 2 + 5 * x[4] - 127,
            lambda x: 7 * x[0] + 3 * x[1] + 10 * x[2] ** 2 + x[3] - x[4] - 282,
            lambda x: 23 * x[0] + x[1] ** 2 + 6 * x[5] ** 2 - 8 * x[6] - 196,
            lambda x: (
                4 * x[0] ** 2 + x[1] ** 2 - 3 * x[0] * x[1] + 2 * x[2] ** 2 + 5 * x[5] - 11 * x[6]
            ),
        ],
        equalities=[],
        fmin="680.630057374402148953801270486",
        x=[
            2.33049937287957,
            1.951372372896889,
            -0.4775413923888716,
            4.36572623365581,
            -0.6244869705268175,
            1.0381310186079584,
            1.5942267116118685,
        ],
    ),
    # Golinski's, with a continuous number of teeth
    "speed_reducer": Constrained(
        f=lambda x: (
            0.7854 * x[0] * x[1] ** 2 * (3.3333 * x[2] ** 2 + 14.9334 * x[2] - 43.0934)
            - 1.508 * x[0] * (x[5] ** 2 + x[6] ** 2)
            + 7.4777 * (x[5] ** 3 + x[6] ** 3)
            + 0.7854 * (x[3] * x[5] ** 2 + x[4] * x[6] ** 2)
        ),
        box=[(2.6, 3.6), (0.7, 0.8), (17, 28), (7.3, 8.3), (7.3, 8.3), (2.9, 3.9), (5, 5.5)],
        inequalities=[
            lambda x: 27 / (x[0] * x[1] ** 2 * x[2]) - 1,
            lambda x: 397.5 / (x[0] * x[1] ** 2 * x[2] ** 2) - 1,
            lambda x: 1.93 * x[3] ** 3 / (x[1] * x[2] * x[5] ** 4) - 1,
            lambda x: 1.93 * x[4] ** 3 / (x[1] * x[2] * x[6] ** 4) - 1,
            lambda x: np.sqrt((745 * x[3] / (x[1] * x[2])) ** 2 + 16.9e6) / (110 * x[5] ** 3) - 1,
            lambda x: np.sqrt((745 * x[4] / (x[1] * x[2])) ** 2 + 157.5e6) / (85 * x[6] ** 3) - 1,
            lambda x: x[1] * x[2] / 40 - 1,
            lambda x: 5 * x[1] / x[0] - 1,
            lambda x: x[0] / (12 * x[1]) - 1,
            lambda x: (1.5 * x[5] + 1.9) / x[3] - 1,
            lambda x: (1.1 * x[6] + 1.9) / x[4] - 1,
        ],
        equalities=[],
        fmin="2994.47106614681962948589209579",
        x=[3.5, 0.7, 17.0, 7.3, 7.715319911478244, 3.350214666096447, 5.286654464980222],
    ),
}
