"""The modules that released pickles name, as aliases of the modules that hold those names now."""

import importlib
import sys
import types

_MOVED = {
    "adapting.adapt": "_adapt.adapt",
    "batching.batch": "_compiler.pipeline.batch",
    "batching.jit": "_compiler.pipeline.jit",
    "domains.interval": "_domains.interval.interval",
    "opencl.devices": "_compiler.opencl.devices",
    "sparsity.jacobians": "_autodiff.sparse.jacobians",
    "transforms.checking": "_autodiff.transforms.checking",
    "transforms.checkpoint": "_autodiff.transforms.checkpoint",
    "transforms.custom": "_autodiff.transforms.custom",
    "transforms.directional": "_autodiff.transforms.directional",
    "transforms.jacobians": "_autodiff.transforms.jacobians",
    "transforms.taylor": "_autodiff.transforms.taylor",
}


def install_aliases() -> None:
    for old, new in _MOVED.items():
        package = f"dualad.{old.partition('.')[0]}"
        sys.modules.setdefault(package, types.ModuleType(package))
        sys.modules[f"dualad.{old}"] = importlib.import_module(f"dualad.{new}")
