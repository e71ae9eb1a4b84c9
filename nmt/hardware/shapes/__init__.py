"""`bench=shapes`."""
