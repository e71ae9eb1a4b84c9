# @package _global_
# A small Transformer on Multi30k, in seconds on a GPU. The settings were chosen on the validation set.
defaults:
  - override /data: multi30k
  - override /model: transformer-tiny

precision: auto
batch_tokens: 4096
max_epochs: 90
data:
  vocab_size: 8000
model:
  dim: 192
  dim_feedforward: 384
  heads: 3
  dropout: 0.35
  share_embeddings: true
optim:
  lr: 6e-3
  beta2: 0.98
  weight_decay: 0.15
  label_smoothing: 0.1
  warmup_steps: 1000
  decay: linear
validation:
  every_steps: 1000
  target_bleu: 38
checkpoint:
  save: true
