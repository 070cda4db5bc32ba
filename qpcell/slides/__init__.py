"""Slides: one thin reader per format, calibration, and resampling."""
