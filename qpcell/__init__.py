"""Find and measure every cell on a pathology slide, and hand the result to QuPath."""
