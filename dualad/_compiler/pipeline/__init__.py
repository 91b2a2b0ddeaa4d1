"""From a call of `batch`, of `jit` or of a proof's function to its result.

There are four steps: capture (`traces.py`, kept by `cache.py`), transform (`executable.py`), plan
(`plan.py`) and run (`running.py` for many rows, and `replay.py` for one point).
"""
