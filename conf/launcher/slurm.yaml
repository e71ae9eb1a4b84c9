# @package _global_
# One Slurm job a cell, on one GPU. Needs the slurm extra.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  launcher:
    gpus_per_node: 1
    cpus_per_task: 8
    mem_gb: 32
    timeout_min: 60
