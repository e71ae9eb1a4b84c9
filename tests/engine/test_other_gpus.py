"""Every kernel compiles for the cards that users have, within their shared memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

LIMITS = {"A100": 163 * 1024, "RTX3090": 99 * 1024, "L4": 99 * 1024, "H100": 227 * 1024}


@pytest.mark.parametrize("card", LIMITS)
def test_kernels_compile_and_fit(card):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    settings = [
        "fp16,40,512",
        "bf16,256,1024",
        {"A100": "tf32,40,512", "RTX3090": "fp64,40,512"}.get(card, "fp32,80,1024"),
    ]
    command = [sys.executable, Path(__file__).parents[1] / "absent_gpu.py", card, *settings]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = json.loads(done.stdout)
    assert len({name for name, _ in kernels}) == 21
    assert not [kernel for kernel in kernels if kernel[1] > LIMITS[card]]
