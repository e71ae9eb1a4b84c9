"""Every kernel compiles for the cards that users have, within their shared memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

LIMITS = {"A100": 163, "RTX3090": 99, "L4": 99, "H100": 227, "B200": 227, "RTX5090": 99}  # KiB


def nematus(precision, rows, dim):
    return [precision, rows, 2, {"family": "nematus", "dim": dim, "dim_word": dim // 2}]


def transformer(precision, dim, **settings):
    """With sentences both shorter and longer than a tile."""
    layers = {"encoder_layers": 1, "decoder_layers": 1}
    return [precision, 1, 65, {"family": "transformer", "dim": dim, **layers, **settings}]


# Each setting takes seconds, so the cards share them out. The widest tiles go to the cards with the least room.
SETTINGS = {
    "A100": [nematus("tf32", 40, 512), transformer("bf16", 512)],
    "RTX3090": [nematus("fp64", 40, 512), transformer("fp64", 128, activation="gelu")],
    "L4": [nematus("fp32", 80, 1024), transformer("tf32", 128, heads=1, norm="post")],
    "H100": [nematus("fp16", 40, 512), transformer("bf16", 1024), transformer("fp32", 128, heads=1)],
    "B200": [transformer("fp16", 512, activation="swish")],
    "RTX5090": [nematus("bf16", 256, 1024), transformer("bf16", 256, heads=1)],
}


@pytest.mark.parametrize("card", LIMITS)
def test_kernels_compile_and_fit(card):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).parents[1] / "absent_gpu.py", card, *map(json.dumps, SETTINGS[card])]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = json.loads(done.stdout)
    names = {name for name, _ in kernels}
    assert {"adam_kernel", "short_backward_kernel", "long_keys_backward_kernel"} <= names
    assert ("projection_kernel" in names) == (card in ("H100", "B200"))
    assert ("word_sweep_kernel" in names) == (card == "H100")
    assert not [kernel for kernel in kernels if kernel[1] > 1024 * LIMITS[card]]
