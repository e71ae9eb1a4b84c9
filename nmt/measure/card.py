"""What NVML says about a GPU. Cards, drivers and containers differ in what they tell, so any answer may be None."""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pynvml
import torch

SHORTEST_ENERGY_SPAN_S = 1.0  # the counter moves about ten times a second
SETTLING_S = 1.5  # NVML's utilisation covers the last sixth of a second on some cards, and a whole second on others
_OVERHEATED = pynvml.nvmlClocksThrottleReasonSwThermalSlowdown | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown


class Card:
    def __init__(self, device: torch.device) -> None:
        self.handle = None
        if device.type == "cuda":
            try:
                pynvml.nvmlInit()
                self.handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
            except pynvml.NVMLError:
                pass

    def _ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self.handle is None else question(self.handle, *arguments)
        except pynvml.NVMLError:
            return None

    def joules(self) -> float | None:
        """Used by the whole card since some fixed time."""
        millijoules = self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption)
        return None if millijoules is None else millijoules / 1000

    def used_bytes(self) -> int | None:
        """By all processes. Asking takes no memory, so it works on a full card."""
        memory = self._ask(pynvml.nvmlDeviceGetMemoryInfo)
        return memory and memory.used

    def lost_to_heat(self) -> float:
        """How far below its top the clock is now, if heat is why. The power cap is part of what a card is."""
        if not (self._ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0) & _OVERHEATED:
            return 0.0
        clock = self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)
        top = self._ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM)
        return 1 - clock / top if clock and top else 0.0

    def lost_to_others(self, since: float) -> float:
        """The share of the card that other processes used since that `time.time()`, as far as NVML shows them."""
        by_process = defaultdict(list)
        for sample in self._ask(pynvml.nvmlDeviceGetProcessUtilization, int(since * 1e6)) or []:
            by_process[sample.pid].append(sample.smUtil / 100)
        shares = {pid: statistics.fmean(samples) for pid, samples in by_process.items()}
        # In a container, NVML may know this process by another number. It is then taken to be the busiest.
        own = shares.get(os.getpid(), max(shares.values(), default=0.0))
        return sum(shares.values()) - own

    def use(self) -> float | None:
        """The share of the last moments in which any process had a kernel running."""
        rates = self._ask(pynvml.nvmlDeviceGetUtilizationRates)
        return rates and rates.gpu / 100

    def use_at_rest(self, quiet: float) -> float:
        """The utilisation once our own work has left it, which shows even processes that a container hides.

        Returns as soon as it is below `quiet`.
        """
        deadline = time.monotonic() + SETTLING_S
        while (use := self.use() or 0.0) >= quiet:
            if time.monotonic() > deadline:
                return use
            time.sleep(0.02)
        return 0.0
