"""Detectors that take no training. Each is a `Classical` in a file of its own, listed in the catalogue."""
