"""The expression graph: tracing a function into one, and evaluating one with NumPy."""
