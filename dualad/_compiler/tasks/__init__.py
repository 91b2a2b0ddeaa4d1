"""A whole program at one point, as a list of tasks over planned buffers.

A batch is fast because its rows fill the vectors and the cores. At one point the axes of the arrays
must do that. So the graph is cut into *tasks*: fused nests of loops, products of matrices, scalar
programs, and calls of a library.

`forms.py` rewrites the graph with a few kinds of node, and `fusion.py` decides which arrays are
stored. `planner.py` then walks the nodes, and keeps all other arrays as the lazy values of
`lazy.py`. Each stored array becomes a nest of `nests.py`. A task never overwrites what another
needs, since every write is to a new buffer. `buffers.py` then merges the buffers that can be one,
which is how a write comes to be in place. Nothing here knows OpenCL or calculus.
"""
