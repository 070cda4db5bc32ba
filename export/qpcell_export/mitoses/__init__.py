"""Training the networks behind `qpcell mitoses`."""
