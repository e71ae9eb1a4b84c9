# The feed-forward width and the heads follow dim: 1024 and 4.
family: transformer
dim: 256
