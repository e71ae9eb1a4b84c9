"""The work that the model itself requires, however a back end arranges it."""

from nmt.config import ModelConfig
from nmt.measure.device import Precision


def training_flops(model: ModelConfig, target_vocab_size: int, source_tokens: float, target_tokens: float) -> float:
    """Six operations for each matrix weight that a real token meets: two forward and four backward."""
    word, dim = model.dim_word, model.dim
    first_cell, second_cell = 3 * dim * (word + dim), 3 * dim * (2 * dim + dim)
    keys, query, readout = 4 * dim * dim, 2 * dim * dim, (3 * dim + word) * word
    source = 2 * first_cell + keys
    target = first_cell + query + second_cell + readout + word * target_vocab_size
    return 6 * (source * source_tokens + target * target_tokens)


def least_bytes(parameters: int, precision: Precision) -> float:
    """An update reads each weight twice and writes its gradient; Adam reads four values and writes three."""
    return parameters * (2 * precision.compute.itemsize + 8 * precision.master.itemsize)
