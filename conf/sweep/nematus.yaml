# @package _global_
# The grid of the 2017 Nematus speed table.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      workload: base,base-256,large-80,large-256
      precision: fp16,fp32,fp64
