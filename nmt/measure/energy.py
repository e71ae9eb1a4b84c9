"""A GPU's energy counter, where NVML offers one."""

import pynvml
import torch

SHORTEST_SPAN_S = 1.0  # the counter moves about ten times a second


class EnergyMeter:
    def __init__(self, device: torch.device) -> None:
        self.handle = None
        if device.type == "cuda":
            try:
                pynvml.nvmlInit()
                self.handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
            except pynvml.NVMLError:
                pass

    def joules(self) -> float | None:
        """Used by the whole card since some fixed time."""
        try:
            return None if self.handle is None else pynvml.nvmlDeviceGetTotalEnergyConsumption(self.handle) / 1000
        except pynvml.NVMLError:
            return None
