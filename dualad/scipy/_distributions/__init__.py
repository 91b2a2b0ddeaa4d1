"""The distributions of `scipy.stats`.

One generic distribution serves all those of one variable. `univariate.py` handles the location,
the scale and the support, and `standard.py` finds each function of the standard form: in
`formulas.py`, by following SciPy's own, or with `quadrature.py`.
"""
