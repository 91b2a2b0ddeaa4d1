"""What dualad has in place of the names that people bring from other libraries."""

import opcode
import sys

_BATCH = "Use dualad.batch(f, in_axes=0), which runs f over the rows of its arguments."
_LOOPS = "Python's `if`, `for` and `while` work as they are, in batch and jit too."
_INSTEAD = {
    "vmap pmap vectorize": _BATCH,
    "jacfwd": 'Use dualad.jacobian(f, mode="forward").',
    "jacrev": 'Use dualad.jacobian(f, mode="reverse").',
    "gradient Gradient": "Use dualad.grad(f).",
    "grad_and_value": "Use dualad.value_and_grad(f), which gives the value first.",
    "elementwise_grad egrad deriv diff": "Use dualad.derivative(f), which is elementwise if f is.",
    "jet": "Use dualad.taylor(f, x, order).",
    "linearize make_jvp": "Use dualad.jvp(f, (x,), (v,)).",
    "make_vjp": "Use dualad.vjp(f, x).",
    "hessian_vector_product make_hvp": "Use dualad.hvp(f)(x, v).",
    "custom_jvp custom_vjp defjvp defvjp": "Use dualad.primitive(f, jvp=..., vjp=...).",
    "remat": "Use dualad.checkpoint(f).",
    "detach no_grad": "Use dualad.stop_gradient(x).",
    "check_grads gradcheck": "Use dualad.check_grad(f, x).",
    "compile njit": "Use dualad.jit(f).",
    "make_jaxpr": "Use dualad.graph(f, x), or print(dualad.jit(f).explain(x)).",
    "tensor Tensor Variable GradientTape": "Use dualad.Adjoint(x), or dualad.grad(f).",
    "backward": "It is a method: y.backward(), where y was computed from a dualad.Adjoint.",
    "lax": f"The loops are dualad.scan, dualad.fori_loop and dualad.while_loop. {_LOOPS}",
    "cond switch": _LOOPS,
    "numpy np array random": "Use NumPy itself: its functions take dualad's numbers.",
    "config": "There is nothing to set: float64 is the default.",
    "minimize roots root enclose pave": "The proofs are in dualad.verified, and SciPy's solvers in "
    "dualad.scipy.optimize.",
}
INSTEAD = {name: advice for names, advice in _INSTEAD.items() for name in names.split()}


def missing(name: str) -> Exception:
    """The error for the package's `__getattr__` to raise."""
    message = f"module 'dualad' has no attribute {name!r}"
    if name not in INSTEAD:
        return AttributeError(message)
    # `from dualad import vmap` would replace the message of an AttributeError with its own.
    caller = sys._getframe(1).f_back
    is_import = caller and caller.f_code.co_code[caller.f_lasti] == opcode.opmap["IMPORT_FROM"]
    return (ImportError if is_import else AttributeError)(f"{message}. {INSTEAD[name]}")
