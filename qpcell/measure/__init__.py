"""Cell expansion, and QuPath's shape and intensity measurements, for many outlines at once."""
