"""Interval arithmetic. Start at `arithmetic.py`, and then `interval.py`."""
