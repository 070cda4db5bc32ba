"""Label images: each object is the pixels that share a value, and 0 is background."""
