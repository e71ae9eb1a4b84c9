# @package _global_
defaults:
  - override /model: base

batch_size: 256
