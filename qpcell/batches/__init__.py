"""Many slides through one command."""
