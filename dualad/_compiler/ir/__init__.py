"""The graph IR, with its printer, its interpreter and its passes. Start at `graph.py`."""
