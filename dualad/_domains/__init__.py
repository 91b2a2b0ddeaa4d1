"""The domains beside floats: intervals, and mpmath's numbers. They know no calculus."""
