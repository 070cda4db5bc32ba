"""Scores built on the pipeline. Each assay adds a step to every tile, a scoring rule and a report."""
