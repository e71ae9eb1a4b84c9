# @package _global_
# The four Transformer workloads, in the precisions that people train them in.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      workload: transformer-small,transformer-base,transformer-base-25k,transformer-big
      precision: fp16,bf16,fp32
