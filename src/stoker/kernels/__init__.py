"""Numba code. Nothing here checks bounds: callers pass C-contiguous arrays of the documented shapes."""
