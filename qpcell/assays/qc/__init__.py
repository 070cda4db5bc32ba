"""Quality control: a command of its own, and a part of every other assay."""
