"""Matching detections to the truth, and the scores that follow."""
