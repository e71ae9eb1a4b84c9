# @package _global_
# A small model for a few seconds a cell, to suit a laptop's CPU.
model:
  dim_word: 64
data:
  vocab_size: 2000
max_seconds: 4

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.dim: 64,128
      batch_size: 16,64
      precision: fp32,bf16
