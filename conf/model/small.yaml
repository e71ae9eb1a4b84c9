dim_word: 64
dim: 128
