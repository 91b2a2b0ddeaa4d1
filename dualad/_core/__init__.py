"""Nesting levels, values, primitives and their dispatch. Start with `values.py`."""
