"""Twins of `scipy.spatial.transform`'s `Rotation` and `Slerp`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.spatial.transform as theirs

from dualad._array.array import wrap_writable
from dualad._array.registry import require_form
from dualad._core.levels import inside_transform
from dualad._core.pytrees import flatten_all
from dualad._numpy.composing import constant
from dualad.errors import no_rule
from dualad.scipy._arguments import arrays, plain, require, sample
from dualad.scipy._interpolation.knots import is_between, piece
from dualad.scipy._twins import TWINS, otherwise_from, stand_in
from dualad.scipy.spatial import _quaternions as quaternions

__all__ = ["Rotation", "Slerp"]
__getattr__, __dir__ = otherwise_from(theirs, __all__)


def _is_traced(x: Any) -> bool:
    return isinstance(x, theirs.Rotation) and getattr(x, "_traced", None) is not None


def _of(rotation: Any) -> Any:
    """The quaternions of a rotation of SciPy's or of ours."""
    if not isinstance(rotation, theirs.Rotation):
        raise TypeError(f"expected a Rotation, got {type(rotation).__name__}")
    return arrays(rotation._traced if _is_traced(rotation) else theirs.Rotation.as_quat(rotation))[
        0
    ]


def _from(q: Any) -> Rotation:
    return Rotation(q, normalize=False)


def _own(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_own, result))
    if type(result) is theirs.Rotation:
        return _from(result.as_quat())
    return wrap_writable(result) if inside_transform() else result


def _vectors(x: Any, *shape: int) -> Any:
    (x,) = arrays(x)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"expected an array whose shape ends in {shape}, got {x.shape}")
    return x


def _axes(seq: str, fewest: int) -> list[int]:
    axes = ["xyz".find(letter) for letter in seq.lower()]
    is_one_case = seq.islower() or seq.isupper()
    if not (fewest <= len(seq) <= 3 and is_one_case and min(axes) >= 0 and np.all(np.diff(axes))):
        raise ValueError(f"{seq!r} is no sequence of axes, such as 'xyz' or 'ZXZ'")
    return axes


class Rotation(theirs.Rotation):  # type: ignore[misc]
    """SciPy's `Rotation`, differentiable. A traced one keeps its quaternions to itself."""

    _traced: Any = None
    #: SciPy's object, if this one stands in for it under `adapt`
    _source: Any = None

    def __init__(
        self, quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
    ) -> None:
        q = _vectors(quat, 4)
        q = np.roll(q, -1, -1) if scalar_first else q
        if normalize:
            require(np.any(constant(q) != 0, -1), ValueError("Found zero norm quaternions."))
        self._traced = quaternions.normalised(q) if normalize else q

    @staticmethod
    def from_quat(quat: Any, *, scalar_first: bool = False) -> Any:
        return Rotation(quat, scalar_first=scalar_first)

    @staticmethod
    def from_rotvec(rotvec: Any, degrees: bool = False) -> Any:
        vector = _vectors(rotvec, 3)
        return _from(quaternions.from_rotvec(np.radians(vector) if degrees else vector))

    @staticmethod
    def from_matrix(matrix: Any, *, assume_valid: bool = False) -> Any:
        matrix = _vectors(matrix, 3, 3)
        matrix = matrix if assume_valid else quaternions.nearest_rotation(matrix)
        return _from(quaternions.from_matrix(matrix))

    @staticmethod
    def from_euler(seq: str, angles: Any, degrees: bool = False) -> Any:
        axes, (angles,) = _axes(seq, 1), arrays(angles)
        if len(axes) == 1 and angles.shape[-1:] != (1,):
            angles = np.expand_dims(angles, -1)
        angles = _vectors(np.radians(angles) if degrees else angles, len(axes))
        return _from(quaternions.from_turns(np.eye(3)[axes], angles, seq.isupper()))

    @staticmethod
    def from_mrp(mrp: Any) -> Any:
        p = _vectors(mrp, 3)
        square = np.sum(p * p, -1, keepdims=True)
        return _from(np.concatenate([2 * p, 1 - square], -1) / (1 + square))

    @staticmethod
    def concatenate(rotations: Any) -> Any:
        if isinstance(rotations, theirs.Rotation):
            return _from(_of(rotations))
        return _from(np.concatenate([np.atleast_2d(_of(each)) for each in rotations]))

    @staticmethod
    def align_vectors(a: Any, b: Any, weights: Any = None) -> Any:
        a, b = (np.atleast_2d(_vectors(x, 3)) for x in (a, b))
        (w,) = arrays(np.ones(len(a)) if weights is None else weights)
        if len(a) < 2 or np.any(np.isinf(sample(w))):
            raise no_rule("Rotation.align_vectors of one vector, or with an infinite weight")
        q = quaternions.dominant(quaternions.outer_form(a.T * w @ b))
        return _from(q), np.linalg.norm(np.sqrt(w)[:, None] * (a - quaternions.rotated(q, b)))

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Any:
        q = quaternions.canonical(_of(self)) if canonical else _of(self)
        return np.roll(q, 1, -1) if scalar_first else q

    def as_matrix(self) -> Any:
        return quaternions.as_matrix(_of(self))

    def as_rotvec(self, degrees: bool = False) -> Any:
        vector = quaternions.as_rotvec(_of(self))
        return np.degrees(vector) if degrees else vector

    def as_euler(self, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Any:
        angles = quaternions.as_euler(_of(self), _axes(seq, 3), seq.isupper())
        return np.degrees(angles) if degrees else angles

    def as_mrp(self) -> Any:
        q = _of(self)
        q = np.where(q[..., 3:] < 0, -q, q)
        return q[..., :3] / (1 + q[..., 3:])

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        q = quaternions.inverse(_of(self)) if inverse else _of(self)
        return quaternions.rotated(q, _vectors(vectors, 3))

    def inv(self) -> Any:
        return _from(quaternions.inverse(_of(self)))

    def magnitude(self) -> Any:
        q = _of(self)
        return 2 * np.arctan2(np.linalg.norm(q[..., :3], axis=-1), abs(q[..., 3]))

    def approx_equal(self, other: Any, atol: Any = None, degrees: bool = False) -> Any:
        atol = 1e-8 if atol is None else np.radians(atol) if degrees else atol
        return (other * Rotation.inv(self)).magnitude() < atol

    def mean(self, weights: Any = None) -> Any:
        q = np.reshape(_of(self), (-1, 4))
        weighted = q.T if weights is None else q.T * np.ravel(*arrays(weights))
        return _from(quaternions.dominant(weighted @ q))

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, theirs.Rotation):
            return NotImplemented
        return _from(quaternions.product(_of(self), _of(other)))

    def __pow__(self, n: Any, modulus: None = None) -> Any:
        return _from(quaternions.from_rotvec(n * quaternions.as_rotvec(_of(self))))

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return len(_of(self))

    def __getitem__(self, indexer: Any) -> Any:
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        return _from(_of(self)[indexer])

    def __setitem__(self, indexer: Any, value: Any) -> None:
        if self._source is not None:
            raise no_rule("a write of a traced rotation into one made outside the function")
        q = _of(self)
        q[indexer] = _of(value)
        self._traced = q

    def __repr__(self) -> str:
        return f"Rotation.from_quat({self._traced!r})"


def _either(name: str, ours: Any, is_static: bool) -> Callable[..., Any]:
    """SciPy's method if nothing is traced. Otherwise ours, or a refusal if we have none."""
    original = getattr(theirs.Rotation, name)

    def either(*args: Any, **kwargs: Any) -> Any:
        is_traced = any(map(_is_traced, flatten_all((args, kwargs))[0]))
        if not is_traced and (given := plain((args, kwargs))) is not None:
            if name == "__setitem__" and args[0]._source is not None:
                original(args[0]._source, *given[0][1:])
            return _own(original(*given[0], **given[1]))
        if ours is None:
            raise no_rule(f"SciPy's Rotation.{name}")
        require_form(f"SciPy's Rotation.{name}", inspect.signature(ours), args, kwargs)
        return wrap_writable(ours(*args, **kwargs))

    either = functools.wraps(original, ("__name__", "__doc__"), ())(either)
    return staticmethod(either) if is_static else either


for _name in dir(theirs.Rotation):
    _ours, _theirs = vars(Rotation).get(_name), inspect.getattr_static(theirs.Rotation, _name)
    _is_static = isinstance(_theirs, staticmethod | classmethod)
    _is_offered = not _name.startswith("_") or inspect.isfunction(_ours)
    if _is_offered and (_is_static or callable(_theirs)):
        setattr(Rotation, _name, _either(_name, getattr(_ours, "__func__", _ours), _is_static))


def _each(self: Rotation) -> Iterator[Rotation]:
    return (self[i] for i in range(len(self)))


def _times_from_the_left(self: Rotation, other: Any) -> Any:
    return Rotation.__mul__(other, self) if isinstance(other, theirs.Rotation) else NotImplemented


Rotation.__iter__, Rotation.__rmul__ = _each, _times_from_the_left
Rotation.shape = property(lambda self: _of(self).shape[:-1])
Rotation.single = property(lambda self: _of(self).ndim == 1)


class Slerp:
    """SciPy's `Slerp`, differentiable in the times and the rotations."""

    def __init__(self, times: Any, rotations: Any) -> None:
        (self.times,), rotations = arrays(times), _from(_of(rotations))
        if self.times.ndim != 1 or self.times.shape != rotations.shape or len(rotations) < 2:
            raise ValueError("Slerp needs at least 2 rotations, and a time for each")
        self.timedelta = np.diff(self.times)
        require(constant(self.timedelta) > 0, ValueError("Times must be strictly increasing."))
        self.rotations = rotations[:-1]
        self.rotvecs = (self.rotations.inv() * rotations[1:]).as_rotvec()

    def __call__(self, times: Any) -> Any:
        knots, steps, t = arrays(self.times, self.rotvecs, times)
        error = ValueError("Interpolation times must be within the range of the given ones.")
        require(is_between(t, knots[0], knots[-1]), error)
        i = piece(knots[1:-1], t, 0, "left")
        share = np.expand_dims((t - knots[i]) / (knots[i + 1] - knots[i]), -1)
        turn = quaternions.from_rotvec(share * steps[i])
        return _from(quaternions.product(_of(self.rotations)[i], turn))


@stand_in(theirs.Rotation)
def _own_rotation(rotation: Any) -> Any:
    if type(rotation) is not theirs.Rotation:
        return rotation
    made = _own(rotation)
    made._source = rotation
    return made


@stand_in(theirs.Slerp)
def _own_slerp(slerp: Any) -> Slerp:
    made = object.__new__(Slerp)
    vars(made).update(vars(slerp))
    return made


TWINS[id(theirs.Rotation)], TWINS[id(theirs.Slerp)] = Rotation, Slerp
