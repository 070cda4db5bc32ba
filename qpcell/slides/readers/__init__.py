"""One thin reader per format. `qpcell.slides.opening` lists them."""
