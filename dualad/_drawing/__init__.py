"""`graph`: a computation as a picture, a table or an expression. Start at `graph.py`."""
