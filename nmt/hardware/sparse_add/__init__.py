"""`bench=row_sparse`."""
