"""The one timer: marks on a device's own timeline, which cost no synchronisation until they are read."""

import time
from typing import Protocol

import torch


class Mark(Protocol):
    def wait(self) -> None:
        """Block until the device has done all the work that was queued before this mark."""

    def seconds_since(self, earlier: "Mark") -> float:
        """Wall time between two marks, idle gaps included. Waits for this one."""


class _HostMark:
    def __init__(self) -> None:
        self.time = time.perf_counter()

    def wait(self) -> None:
        pass

    def seconds_since(self, earlier: Mark) -> float:
        assert isinstance(earlier, _HostMark)
        return self.time - earlier.time


class _CudaMark:
    def __init__(self) -> None:
        self.event = torch.cuda.Event(enable_timing=True)
        self.event.record()

    def wait(self) -> None:
        self.event.synchronize()

    def seconds_since(self, earlier: Mark) -> float:
        assert isinstance(earlier, _CudaMark)
        self.wait()
        return earlier.event.elapsed_time(self.event) / 1000


def mark(device: torch.device) -> Mark:
    return _CudaMark() if device.type == "cuda" else _HostMark()


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
