import torch
from torch import nn


class BagOfWords(nn.Module):
    """A GRU decoder that starts from the mean of the source's embeddings."""

    def __init__(self, source_vocab_size, target_vocab_size, width=64):
        super().__init__()
        self.source, self.target = nn.Embedding(source_vocab_size, width), nn.Embedding(target_vocab_size, width)
        self.cell, self.output = nn.GRUCell(width, width), nn.Linear(width, target_vocab_size)

    def forward(self, source, source_length, target):
        logits, state = [], self.start(source, source_length)
        for words in [None, *target.unbind(1)[:-1]]:
            next_logits, state = self.step(words, state)
            logits.append(next_logits)
        return torch.stack(logits, 1)

    def start(self, source, source_length):
        real = torch.arange(source.shape[1], device=source.device) < source_length[:, None]
        return (self.source(source) * real[..., None]).sum(1) / source_length[:, None]

    def step(self, words, state):
        state = state if words is None else self.cell(self.target(words), state)
        return self.output(state), state
