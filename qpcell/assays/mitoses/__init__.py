"""Mitotic figures on H&E, and the Nottingham mitotic score."""
