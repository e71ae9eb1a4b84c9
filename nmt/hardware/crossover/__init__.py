"""`bench=crossover`."""
