"""From a graph of array operations to a program of scalar operations and loops.

`lower.py` explains the method. Nothing here knows OpenCL or calculus.
"""
