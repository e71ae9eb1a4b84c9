dim_word: 512
dim: 1024
