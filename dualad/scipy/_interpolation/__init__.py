"""The mathematics of `scipy.interpolate`, over any kind of number.

A spline's value is a search and a polynomial, and its fit is a banded solve. The first axis of
the data always runs along the knots.
"""
