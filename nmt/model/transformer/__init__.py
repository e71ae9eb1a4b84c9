"""The Transformer (Vaswani et al. 2017), with pre- or post-norm."""
