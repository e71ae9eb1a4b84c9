# @package _global_
# A small model for a few seconds a cell, to suit a laptop's CPU.
model:
  dim_word: 64
data:
  vocab_size: 1000
  max_length: 20
max_seconds: 5

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.dim: 64,128
      batch_size: 16,64
      precision: fp32,bf16
