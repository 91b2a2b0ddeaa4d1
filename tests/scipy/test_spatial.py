"""The twins of `scipy.spatial` against SciPy's own values."""

import itertools

import numpy as np
import pytest
import scipy.spatial

import dualad as ad
from dualad.scipy import spatial
from dualad.scipy.spatial import distance
from dualad.scipy.spatial.transform import Rotation
from oracles import assert_close
from twin_oracle import assert_same, assert_same_in_kernels

POINTS = np.random.default_rng(0).uniform(0.1, 1, (5, 3))
WEIGHTED = (
    "braycurtis canberra chebyshev cityblock correlation cosine euclidean sqeuclidean".split()
)
FIXED = scipy.spatial.transform.Rotation.from_rotvec([0.3, -1.0, 0.4])


def check(call, x=POINTS, **options):
    assert_same(lambda x: call(spatial, x), lambda x: call(scipy.spatial, x), x, **options)


@pytest.mark.parametrize("name", [*WEIGHTED, "minkowski", "seuclidean", "mahal", "jensenshannon"])
def test_metrics(name):
    def call(m, x):
        d = m.distance
        found = [d.cdist(x[:2], x[2:], name), d.squareform(d.pdist(x, name))]
        if name in WEIGHTED:
            found += getattr(d, name)(x[0], x[1], x[2]), d.pdist(x, name, w=x[0])
        return found

    check(call)


@pytest.mark.filterwarnings("ignore:.* as of SciPy 1.18.0:DeprecationWarning")
def test_other_distances():
    def call(m, x):
        d = m.distance
        return (
            d.minkowski(x[0], x[1], 1 + x[2, 0], [1, 2, 3]),
            d.mahalanobis(x[0], x[1], x[2:].T @ x[2:]),
            d.jensenshannon(x[:2], x[2:4], 2, axis=1),
            d.cdist(x, x[:2], lambda u, v: u @ v),
            d.squareform(d.cdist(x, x, "sqeuclidean")),
            m.distance_matrix(x, x),
        )

    check(call)


def test_an_unknown_metric_is_refused():
    with pytest.raises(ad.LostDerivativeError, match="hamming"):
        ad.jacobian(lambda x: distance.pdist(x, "hamming"))(POINTS)


def forms(r):
    vectors = r.as_rotvec(True) / 60, r.as_mrp(), r.apply(POINTS[0]), r.apply([1, 2, 3], True)
    return r.as_quat(), r.as_quat(True, scalar_first=True), r.as_matrix(), *vectors


ROTATIONS = {
    "quat": lambda R, x: forms(R.from_quat(x[:4].T - 0.6)),
    "rotvec": lambda R, x: forms(R.from_rotvec(x * [[4], [1], [0.3], [0.1], [0.01]])),
    "identity": lambda R, x: forms(R.from_rotvec(x[0] - POINTS[0])),
    "mrp": lambda R, x: forms(R.from_mrp(2 * x[0])),
    "euler": lambda R, x: [
        R.from_euler(*args).as_quat()
        for args in [("xyz", x), ("ZXZ", 90 * x[0], True), ("y", x[0, 0]), ("zx", x[0, :2])]
    ],
    "matrix": lambda R, x: forms(R.from_matrix(x[:3] - np.diag([2, 2, -1]))),
    "orthogonal matrix": lambda R, x: forms(R.from_matrix(FIXED.as_matrix() + x[:3] - POINTS[:3])),
    "algebra": lambda R, x: forms(FIXED * R.from_rotvec(x).inv() * R.from_mrp(x[0]) ** 1.5),
    "stacks": lambda R, x: [
        R.concatenate([R.from_rotvec(x)[1:3], FIXED, *R.from_mrp(x[:2])]).magnitude(),
        R.from_rotvec(x).mean(x[:, 0]).as_matrix(),
        R.from_rotvec(x[:1]).mean().as_matrix(),
    ],
    "align_vectors": lambda R, x: [
        R.align_vectors(x[:2], x[2:4], x[4, :2])[0].as_matrix(),
        R.align_vectors(x, x[::-1] ** 2)[1],
    ],
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_rotations(name):
    check(lambda m, x: ROTATIONS[name](m.transform.Rotation, x), tolerance=1e-6)


def test_euler_angles_in_every_sequence():
    triples = ["".join(s) for s in itertools.product("xyz", repeat=3) if s[0] != s[1] != s[2]]

    def call(m, x):
        rotation = m.transform.Rotation.from_rotvec(x)
        return [rotation.as_euler(seq) for seq in triples + [s.upper() for s in triples]]

    check(call, POINTS[0] * 3)
    with pytest.raises(ad.NonSmoothError, match="gimbal"):
        ad.jacobian(lambda x: Rotation.from_rotvec(x).as_euler("zxz"))(np.zeros(3))


def test_slerp():
    def call(m, x):
        slerp = m.transform.Slerp(np.cumsum(x[:, 0]), m.transform.Rotation.from_rotvec(x))
        return slerp(x[0, 0] + x[:, 1]).as_matrix(), slerp(1.0).as_rotvec()

    check(call)


def test_a_power_scales_the_rotation_vector():
    turn = Rotation.from_rotvec(POINTS[0])
    assert_close(ad.jacobian(lambda n: (turn**n).as_rotvec())(0.7), POINTS[0])


def test_series_at_the_identity():
    """A turn about z takes the x axis to (cos t, sin t)."""
    series = ad.taylor(lambda t: Rotation.from_rotvec([0, 0, t]).apply([1, 0, 0])[1], 0.0, 5)
    assert_close(series, [0, 1, 0, -1 / 6, 0, 1 / 120])


@pytest.mark.parametrize(
    "f",
    [
        lambda v: (FIXED * Rotation.from_rotvec(v)).apply(POINTS[0])[0],
        lambda v: Rotation.from_matrix(Rotation.from_euler("xyz", v).as_matrix()).as_rotvec()[1],
        lambda v: np.sum(distance.cdist(v[None], POINTS + 1)),
    ],
)
def test_in_kernels(f):
    assert_same_in_kernels(f, POINTS * [[0], [1], [1], [2], [1]])
