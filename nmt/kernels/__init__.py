"""The operations that an update is made of, twice: `fused` in Triton, and `plain` in PyTorch.

Both packages export the same names, which `plain` documents. They write into buffers that the
caller owns. Shapes: B sentences, T target steps, S source positions, N packed source tokens,
D directions, H hidden units, C = 2H annotation width. Widths are padded to `WIDTH_MULTIPLE`.
"""
