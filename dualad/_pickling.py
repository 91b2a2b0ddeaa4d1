"""How our objects pickle: by public paths alone, so that a stored one outlives a change of layout.

A transformed function pickles as the call that made it. A result pickles as an instance of
`dualad.<its class>`, a name that exists for this purpose only. The number types, and the
transforms that hold a cache, reduce themselves. `_released.py` keeps older pickles open.
"""

from __future__ import annotations

import copyreg
import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any, TypeAlias

from dualad._adapt.adapt import Adapted, adapt
from dualad._autodiff.transforms import jacobians
from dualad._autodiff.transforms.checking import Report
from dualad._autodiff.transforms.checkpoint import _Checkpoint, checkpoint
from dualad._autodiff.transforms.custom import Custom, primitive
from dualad._autodiff.transforms.directional import _HessianProduct, hvp
from dualad._autodiff.transforms.taylor import _Derivative, derivative
from dualad._compiler.opencl.devices import Device
from dualad._compiler.pipeline.batch import batch
from dualad.verified import _results

_Call: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]

#: The classes of results, by the name that a pickle has for each
RESULTS: dict[str, type] = {
    kind.__name__: kind
    for kind in (Report, *vars(_results).values())
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


def _jacobian(f: jacobians.Jacobian) -> _Call:
    make = functools.partial(getattr(jacobians, f._name), mode=f.mode, has_aux=f.has_aux)
    return make, (f.function, f.argnums)


def _primitive(f: Custom) -> _Call:
    return functools.partial(primitive, partials=f.partials, jvp=f.jvp, vjp=f.vjp), (f.function,)


def _device(device: Device) -> _Call:
    """`batch` is the public way from the name of a device to the device."""
    name = "numpy" if device.kind == "numpy" else f"{device.platform}: {device.name}"
    return getattr, (batch(abs, device=name), "device")


_REDUCERS: dict[type, Callable[[Any], _Call]] = {
    jacobians.Jacobian: _jacobian,
    Custom: _primitive,
    Device: _device,
    Adapted: lambda f: (adapt, (f.function,)),
    _Checkpoint: lambda f: (checkpoint, (f.function,)),
    _Derivative: lambda f: (derivative, (f.function, f.order)),
    _HessianProduct: lambda f: (hvp, (f.gradient.function,)),
}


def install(*public: types.ModuleType) -> None:
    """Register the reducers, and give the functions of the `public` modules their public paths."""
    for module in public:
        for name in module.__all__:
            if isinstance(item := getattr(module, name), types.FunctionType):
                item.__module__ = module.__name__
    for kind in RESULTS.values():
        kind.__module__ = "dualad"
    for kind, reducer in _REDUCERS.items():
        copyreg.pickle(kind, reducer)
