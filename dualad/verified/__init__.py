"""Proofs by interval arithmetic: guaranteed ranges, global minima and all roots."""

from dualad.verified._minimize import enclose, minimize
from dualad.verified._roots import roots

__all__ = ["enclose", "minimize", "roots"]
