"""Deciding whether a trace may be used again. Start at `examination.py`."""
