"""Pixels of one tile in, nuclei out."""
