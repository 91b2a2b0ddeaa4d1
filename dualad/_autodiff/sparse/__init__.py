"""Sparse Jacobians and Hessians. Start at `jacobians.py`."""
