"""Twins of `scipy.spatial`: distances and rotations."""

import scipy.spatial as theirs

from dualad.scipy._twins import otherwise_from
from dualad.scipy.spatial import distance, transform
from dualad.scipy.spatial.distance import distance_matrix, minkowski_distance

__all__ = ["distance", "distance_matrix", "minkowski_distance", "transform"]
__getattr__, __dir__ = otherwise_from(theirs, __all__)
