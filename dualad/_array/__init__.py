"""What users hold: operators, NumPy's dispatch, and arrays with views and writes.

Start at `protocol.py`, where NumPy's calls arrive, and `array.py`.
"""
