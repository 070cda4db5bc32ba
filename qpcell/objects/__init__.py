"""The object table, its operations and its file formats."""
