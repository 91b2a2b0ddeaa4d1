"""Python's own control flow in a trace, with branches that join and loops that stay loops.

`bool(tracer)` cannot tell where two branches meet again, but a function's syntax tree can. So a
trace runs a copy of each function in which every such construct calls us.

`sources.py` finds the tree, `rewriting.py` converts it, and `calls.py` does so for whatever the
copy calls. The copy calls the methods of `sites.py`, which are plain Python where nothing is
traced. Otherwise `flow.py` runs both sides of a branch and joins them, and `rolling.py` traces a
loop as a region. Any site may be *refused*. The trace then starts again, and that site forks the
paths of `capture/paths.py`, or is unrolled.
"""
