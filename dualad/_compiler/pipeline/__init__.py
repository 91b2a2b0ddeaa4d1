"""`batch` and `jit`: a function of one point, traced and then run at many points or many times."""
