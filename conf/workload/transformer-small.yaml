# @package _global_
defaults:
  - override /model: transformer-small

batch_tokens: 4096
optim:
  label_smoothing: 0.1
