"""A training-throughput benchmark for neural machine translation."""
