# A small generated English-German corpus that ships with the project.
name: sample
vocab_size: 350
