# Multi30k task 1 (en, de, fr), downloaded once or read from data.root. For research and education only.
name: multi30k
vocab_size: 4000
max_length: 100
