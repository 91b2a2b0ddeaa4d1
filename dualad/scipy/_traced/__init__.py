"""The solvers as parts of a graph, so that `batch` and `jit` run them in kernels.

`calls.py` reads SciPy's arguments and traces the user's function. A `Solver` is a primitive whose
region is the iteration, and whose derivative is another solve. A row in which it fails, or meets
something that it does not account for, fails an assertion. The function itself then runs that row
with SciPy, which reports it in its own way.
"""
