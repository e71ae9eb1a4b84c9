dim_word: 256
dim: 512
