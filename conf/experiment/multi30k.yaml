# @package _global_
# Multi30k in seconds on a GPU. The settings were chosen on the validation set.
defaults:
  - override /data: multi30k

precision: auto
batch_size: 256
max_epochs: 28
data:
  vocab_size: 6000
model:
  dropout: 0.3
  tie_embeddings: true
  scale_embeddings: true
  init: fan_in
optim:
  lr: 3e-3
  weight_decay: 0.2
  label_smoothing: 0.1
  warmup_steps: 200
  decay: linear
validation:
  target_bleu: 38
checkpoint:
  save: true
