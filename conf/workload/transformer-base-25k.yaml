# @package _global_
defaults:
  - override /model: transformer-base

batch_tokens: 25000
optim:
  label_smoothing: 0.1
