"""Recording a recurrence into a graph sooner, for most of start-up is that.

Each step launches the same kernels, on rows that lie a fixed distance further on. So Python works out only a few.
A step's scratch tensor has been freed by the time of its launches, which is safe as nothing is allocated meanwhile.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton.runtime.jit import JITFunction

from nmt.engine.kernels.fused.compiling import instead_of_launching
from nmt.model.nematus.kernels.fused.product import StepWeight

FEWEST_STEPS = 6


class Launch(NamedTuple):
    kernel: Any  # compiled
    grid: tuple[int, ...]
    arguments: list[Any]  # with addresses for tensors

    def moved(self, following: "Launch", steps: int) -> "Launch":
        """So many steps on, given what it is one step on."""
        pairs = zip(self.arguments, following.arguments, strict=True)
        return self._replace(arguments=[now if now == then else now + steps * (then - now) for now, then in pairs])


def run_steps(step: Callable[[int], None], steps: range, weights: Sequence[StepWeight]) -> None:
    is_all_triton = all(weight.tile for weight in weights)
    if is_all_triton and len(steps) >= FEWEST_STEPS and _is_recording() and _repeated(step, steps):
        return
    for index in steps:
        step(index)


def _is_recording() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _repeated(step: Callable[[int], None], steps: range) -> bool:
    """Launches nothing unless the first step and the second lead to the last."""
    first, second, last = (_launches(step, steps[index]) for index in (0, 1, -1))
    pairs = list(zip(first, second, strict=True))
    same_kernels = all((now.kernel, now.grid) == (then.kernel, then.grid) for now, then in pairs)
    if not same_kernels or [now.moved(then, len(steps) - 1) for now, then in pairs] != last:
        return False
    launchers = [now.kernel[now.grid] for now in first]
    for index in range(len(steps)):
        for launcher, (now, then) in zip(launchers, pairs, strict=True):
            launcher(*now.moved(then, index).arguments)
    return True


def _launches(step: Callable[[int], None], index: int) -> list[Launch]:
    launches = []

    def note(kernel: Any, function: JITFunction, arguments: Sequence[Any], options: dict[str, Any]) -> None:
        values = *arguments, *(options[name] for name in function.arg_names[len(arguments) :])
        addresses = [value.data_ptr() if isinstance(value, Tensor) else value for value in values]
        launches.append(Launch(kernel, (*options["grid"], 1, 1)[:3], addresses))

    with instead_of_launching(note):
        step(index)
    return launches
