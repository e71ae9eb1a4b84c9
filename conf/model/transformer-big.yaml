# The feed-forward width and the heads follow dim: 4096 and 16.
family: transformer
dim: 1024
