"""`adapt`: running unedited code against differentiable twins of NumPy, `math` and SciPy."""
