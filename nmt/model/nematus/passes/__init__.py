"""The model's forward and backward passes written out, over the engine's kernels and its own.

Whatever does not depend on a recurrence leaves its time loop and becomes one large product. Source
tokens are packed; target tokens are [T, B], where padding has zero gradient and so needs no mask.
"""
