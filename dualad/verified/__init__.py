"""Proofs by interval arithmetic: guaranteed ranges, global minima, roots and pavings."""

from dualad.verified._minimize import enclose, minimize
from dualad.verified._pave import pave
from dualad.verified._root import root
from dualad.verified._roots import roots

__all__ = ["enclose", "minimize", "pave", "root", "roots"]
