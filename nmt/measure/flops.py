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


def least_bytes(parameters: int, looked_up: int, precision: Precision) -> float:
    """Adam reads and writes three values for each parameter. Unless that is `looked_up` in an embedding, an update
    also reads it twice, and writes and reads its gradient."""
    master, compute = precision.master.itemsize, precision.compute.itemsize
    return parameters * 6 * master + (parameters - looked_up) * 2 * (compute + master)
