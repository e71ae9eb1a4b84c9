"""A recurrence that is recorded by its addresses must launch just what its own loop would."""

from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("triton")

from triton.runtime.jit import JITFunction

from nmt.model.nematus.kernels.fused import repeating

ROWS = torch.zeros(30, 8)
TRITON, CUBLAS = SimpleNamespace(tile=True), SimpleNamespace(tile=None)


def source(X, OUT, step, WIDTH):
    pass


class Compiled:
    def __init__(self):
        self.launches = []

    def __getitem__(self, grid):
        return lambda *arguments: self.launches.append((grid, *arguments))


@pytest.fixture
def compiled(monkeypatch):
    kernel = Compiled()

    def run(function, x, out, step, *, grid, warmup, WIDTH, num_warps):
        if not warmup:
            kernel[(*grid, 1)](x.data_ptr(), out, step, WIDTH)
        return kernel

    monkeypatch.setattr(JITFunction, "run", run)
    monkeypatch.setattr(repeating, "_is_recording", lambda: True)
    return kernel


@pytest.mark.parametrize("steps", [range(9), range(9)[::-1], range(2)])
@pytest.mark.parametrize(
    ("row", "blocks", "weight", "is_even"),
    [
        (lambda step: 3 * step, lambda step: 4, TRITON, True),
        (lambda step: step % 2, lambda step: 4, TRITON, False),
        (lambda step: step, lambda step: 1 + step, TRITON, False),
        (lambda step: step, lambda step: 4, CUBLAS, False),
    ],
    ids=["even", "alternating rows", "growing grid", "not all Triton"],
)
def test_the_same_launches_in_the_same_order(compiled, steps, row, blocks, weight, is_even):
    kernel, worked_out = JITFunction(source), []

    def step(index):
        worked_out.append(index)
        kernel[blocks(index), 2](ROWS[row(index)], None, index, WIDTH=8, num_warps=1)
        kernel[5, 1](ROWS, None, 0, WIDTH=16, num_warps=1)

    for index in steps:
        step(index)
    expected, compiled.launches, worked_out[:] = compiled.launches, [], []
    repeating.run_steps(step, steps, [TRITON, weight])
    assert compiled.launches == expected
    assert (len(worked_out) < len(steps)) == (is_even and len(steps) > 2)
