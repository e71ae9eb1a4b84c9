"""The operations that an update is made of, as Triton kernels and in plain PyTorch."""
