"""Compile an update's kernels for a card that is not there. Prints each kernel's shared memory as JSON.

Run as a program, because Triton chooses between compiling and interpreting when it is imported:
python absent_gpu.py CARD '[PRECISION, ROWS, LENGTH, MODEL SETTINGS]' ...
"""

import json
import sys
from dataclasses import replace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from nmt.data.batches import Shape
from nmt.engine.backends import FUSED
from nmt.engine.config import OptimConfig
from nmt.engine.kernels.fused import card
from nmt.measure.device import select_precision
from nmt.model.families import model_config
from nmt.training.update import Updater

CARDS = {
    "A100": (80, card.Card(108, 163 * 1024, False)),
    "RTX3090": (86, card.Card(82, 99 * 1024, False)),
    "L4": (89, card.Card(58, 99 * 1024, False)),
    "H100": (90, card.Card(132, 227 * 1024, True, True)),
    "B200": (100, card.Card(148, 227 * 1024, True)),
    "RTX5090": (120, card.Card(170, 99 * 1024, True)),
}


def pretend(name):
    """From now on a launch compiles for that card and runs nothing. Returns the kernels as they accumulate."""
    capability, facts = CARDS[name]
    kernels, launch = {}, JITFunction.run

    class Driver:
        def get_current_target(self):
            return GPUTarget("cuda", capability, 32)

        def get_current_device(self):
            return 0

        def get_current_stream(self, device):
            return 0

    def compile_only(self, *args, warmup, **options):
        kernel = launch(self, *args, warmup=True, **options)
        kernels[kernel.hash] = kernel

    triton.runtime.driver.set_active(Driver())
    JITFunction.run, card.current = compile_only, lambda: facts
    return kernels


def weightless_updater(precision, shape, config, words=30_000):
    with torch.device("meta") as device:
        model = config.build(words, words)
    backend = replace(FUSED, graphs=False)
    return Updater(model, OptimConfig(), backend, device, select_precision(precision, device), [shape])


if __name__ == "__main__":
    kernels = pretend(sys.argv[1])
    for precision, rows, length, model in map(json.loads, sys.argv[2:]):
        shape = Shape(rows, length, length, rows * length, rows * length)
        updater = weightless_updater(precision, shape, model_config(model | {"dropout": 0.1}))
        for batch in updater.passes.rehearsals():
            updater.update([updater.passes.pack(batch)], 0.1)
    print(json.dumps([[kernel.name, kernel.metadata.shared] for kernel in kernels.values()]))
