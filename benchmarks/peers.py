"""Value and gradient of a workload at many points, in each peer, set up as well as we know how."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from workloads import NUMPY, lotka_volterra, lotka_volterra_step


class Contestant(NamedTuple):
    #: What is timed
    run: Callable[[], Any]
    #: From what `run` returns to NumPy arrays of values and gradients, for the check
    read: Callable[[Any], tuple[Any, Any]] = tuple


def _namespace(module: Any, **others: Any) -> SimpleNamespace:
    usual = {n: getattr(module, n) for n in vars(NUMPY) if n not in others}
    return SimpleNamespace(**{**usual, "has_arrays": False, "fori_loop": unrolled, **others})


def unrolled(start: int, stop: int, body: Callable[[int, Any], Any], state: Any) -> Any:
    for i in range(start, stop):
        state = body(i, state)
    return state


def casadi_function(f: Callable[..., Any], inputs: int, **options: Any) -> Any:
    import casadi as ca

    x = ca.SX.sym("x", inputs)
    y = f(x, _namespace(ca, where=ca.if_else))
    return ca.Function("f", [x], [y, ca.gradient(y, x)], {"cse": True, **options})


def jax_forms(f: Callable[..., Any], points: Any) -> dict[str, Contestant]:
    """`jit(vmap(value_and_grad))` in several forms, with the input already in JAX's arrays."""
    import jax

    jax.config.update("jax_enable_x64", True)
    m = _namespace(
        jax.numpy,
        erf=jax.scipy.special.erf,
        where=jax.numpy.where,
        fori_loop=jax.lax.fori_loop,
        has_arrays=True,
    )

    def function(x: Any) -> Any:
        if f is not lotka_volterra:
            return f(x, m)
        # Unrolled, XLA does not finish compiling this one in a minute.
        u, v = jax.lax.fori_loop(0, 20, lambda _, s: lotka_volterra_step(s[0], s[1], x), (1.0, 0.5))
        return u * u + v * v

    def form(axis: int, given: Any, read: Callable[[Any], Any]) -> Contestant:
        compiled = jax.jit(jax.vmap(jax.value_and_grad(function), axis, (0, axis)))
        given = jax.block_until_ready(jax.tree.map(jax.numpy.asarray, given))
        return Contestant(
            lambda: jax.block_until_ready(compiled(given)), lambda r: (r[0], read(r[1]))
        )

    columns = np.ascontiguousarray(points.T)
    return {
        "rows": form(0, points, np.asarray),
        "columns": form(1, columns, np.transpose),
        "separate arrays": form(0, list(columns), np.column_stack),
    }


def drjit(f: Callable[..., Any], points: Any) -> dict[str, Contestant]:
    """Reverse mode on the LLVM backend, in Dr.Jit's own arrays: traced each call, and frozen."""
    for library in sorted(glob.glob("/usr/lib/*/libLLVM-1[5-9].so*"))[:1]:
        os.environ.setdefault("DRJIT_LIBLLVM_PATH", library)
    import drjit as dr
    from drjit.llvm.ad import Float64

    m = _namespace(dr, where=dr.select)
    columns = [Float64(np.ascontiguousarray(column)) for column in points.T]
    dr.eval(columns)

    def value_and_grad(given: list[Any]) -> Any:
        x = [Float64(column) for column in given]
        dr.enable_grad(x)
        y = f(x, m)
        dr.backward(y)
        return dr.detach(y), [dr.grad(column) for column in x]

    def form(function: Callable[..., Any]) -> Contestant:
        def run() -> Any:
            result = function(columns)
            dr.eval(result)
            dr.sync_thread()
            return result

        return Contestant(run, lambda r: (r[0].numpy(), np.column_stack([g.numpy() for g in r[1]])))

    return {"traced": form(value_and_grad), "frozen": form(dr.freeze(value_and_grad))}


def casadi(f: Callable[..., Any], points: Any) -> dict[str, Contestant]:
    """An SX function mapped over threads, called through its buffer so that nothing is copied."""
    rows, inputs = points.shape
    buffer, call = casadi_function(f, inputs).map(rows, "thread", os.cpu_count()).buffer()
    values, gradients = np.zeros(rows), np.zeros((rows, inputs))
    buffer.set_arg(0, points.data)
    buffer.set_res(0, values.data)
    buffer.set_res(1, gradients.data)

    def run() -> Any:
        call()
        return values, gradients, buffer

    return {"map": Contestant(run, lambda result: result[:2])}
