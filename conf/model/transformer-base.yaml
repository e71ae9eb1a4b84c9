# The feed-forward width and the heads follow dim: 2048 and 8.
family: transformer
dim: 512
