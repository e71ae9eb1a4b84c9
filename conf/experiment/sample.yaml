# @package _global_
# The whole pipeline on the generated sample corpus, in under a minute on a CPU.
defaults:
  - override /data: sample
  - override /model: small

max_epochs: 3
model:
  init: fan_in
  scale_embeddings: true
optim:
  lr: 3e-3
  beta2: 0.98
checkpoint:
  save: true
