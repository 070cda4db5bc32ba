"""Object files. A format is one module here and one line in `registry`."""
