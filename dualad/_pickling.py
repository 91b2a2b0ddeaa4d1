"""How our objects pickle: by public paths alone, so that a stored one outlives a change of layout.

A result pickles as an instance of `dualad.<its class>`, a name that exists for this purpose only.
The number types reduce themselves, and so does a transformed function (see `_array/wrappers.py`).
`_released.py` keeps older pickles open.
"""

from __future__ import annotations

import copyreg
import dataclasses
import types

from dualad._array.wrappers import Recipe
from dualad._autodiff.transforms.checking import Report
from dualad._compiler.opencl.devices import Device
from dualad._compiler.pipeline.batch import batch
from dualad.verified import _results

#: The classes of results, by the name that a pickle has for each
RESULTS: dict[str, type] = {
    kind.__name__: kind
    for kind in (Report, *vars(_results).values())
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


def _device(device: Device) -> Recipe:
    """`batch` is the public way from the name of a device to the device."""
    name = "numpy" if device.kind == "numpy" else f"{device.platform}: {device.name}"
    return getattr, (batch(abs, device=name), "device")


def install(*public: types.ModuleType) -> None:
    """Give results, devices and the functions of the `public` modules their public paths."""
    for module in public:
        for name in module.__all__:
            if isinstance(item := getattr(module, name), types.FunctionType):
                item.__module__ = module.__name__
    for kind in RESULTS.values():
        kind.__module__ = "dualad"
    copyreg.pickle(Device, _device)
