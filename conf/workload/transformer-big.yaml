# @package _global_
defaults:
  - override /model: transformer-big

batch_tokens: 13824
optim:
  label_smoothing: 0.1
