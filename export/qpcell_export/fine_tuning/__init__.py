"""Teaching a model with the cells that a user has corrected."""
