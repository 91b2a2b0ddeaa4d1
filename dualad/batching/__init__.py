"""`batch`: a function of one point, run at many."""
