"""What every model family is trained by: flat weights, queues and graphs, the optimiser and shared kernels."""
