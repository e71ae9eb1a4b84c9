# @package _global_
defaults:
  - override /model: transformer-base

batch_tokens: 4096
optim:
  label_smoothing: 0.1
