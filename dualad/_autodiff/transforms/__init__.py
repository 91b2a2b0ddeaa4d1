"""Functions of functions: `grad` and its kin. `passes.py` runs the two modes for them."""
