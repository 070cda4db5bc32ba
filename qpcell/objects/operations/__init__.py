"""What `qpcell objects` does. Each function has the name of its command."""
