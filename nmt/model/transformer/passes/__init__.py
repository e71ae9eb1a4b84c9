"""The model's forward and backward passes written out, over the engine's kernels and its own.

Both sides' tokens are packed, so no product sees a sentence's padding. Weights and activations are stacked over the
layers, so that one batched product gives a matrix's gradient in all of them.
"""
