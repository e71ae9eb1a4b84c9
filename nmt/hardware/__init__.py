"""Matmul and row-sparse benchmarks."""
