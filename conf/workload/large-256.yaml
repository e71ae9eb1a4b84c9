# @package _global_
defaults:
  - override /model: large

batch_size: 256
