"""Interval arithmetic. Start at `arithmetic.py`, and then `interval.py`.

Matrices start at `linalg.py`, and the special functions at `arb.py`.
"""
