"""`bench=gram`."""
