"""Networks from published studies, to train and compare with qpcell's own. See docs/own-models.md."""
