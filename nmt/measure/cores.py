"""How much of a run's time on the host's cores goes to something else."""

import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from nmt.measure import cgroup

CPUS = Path("/sys/devices/system/cpu")
SIBLING_COST = 0.3  # roughly what a thread loses when its core's other hardware thread is busy


class Tenant(NamedTuple):
    """One of a run's processes."""

    host: str
    pid: int
    cores: frozenset[int]
    threads: int  # that want a core all the time

    @classmethod
    def here(cls, device: torch.device) -> "Tenant":
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        threads = torch.get_num_threads() if device.type == "cpu" else 1
        return cls(socket.gethostname(), os.getpid(), frozenset(cores), threads)


class Counters(NamedTuple):
    """Seconds since some fixed time, or their growth."""

    wall: float
    own: float  # CPU time of the run's processes on this host
    busy: float  # of the cores that they may use
    siblings_busy: float  # of those cores' other hardware threads
    stolen: float
    over_quota: float
    overheated: float


class Losses(NamedTuple):
    """Seconds, summed over the run's threads, since one that waits soon holds up all the others."""

    crowded: float
    stolen: float
    over_quota: float
    overheated: float


class Cores:
    def __init__(self, device: torch.device, tenants: Sequence[Tenant]) -> None:
        neighbours = [tenant for tenant in tenants if tenant.host == socket.gethostname()]
        self.pids = [tenant.pid for tenant in neighbours]
        self.cores = frozenset().union(*(tenant.cores for tenant in neighbours))
        self.threads = sum(tenant.threads for tenant in neighbours)
        self.computes = device.type == "cpu"  # feeding a GPU needs a core, but not its whole speed
        physical = {_hardware_threads(core) for core in self.cores}
        self.physical_cores, self.siblings = len(physical), frozenset().union(*physical) - self.cores

    def read(self) -> Counters:
        times = dict(enumerate(psutil.cpu_times(percpu=True)))

        def total(cores: frozenset[int], *states: str) -> float:
            return sum(getattr(times.get(core), state, 0.0) for core in cores for state in states)

        working = "user", "nice", "system"
        return Counters(
            wall=time.monotonic(),
            own=sum(map(_cpu_seconds, self.pids)),
            busy=total(self.cores, *working),
            siblings_busy=total(self.siblings, *working),
            stolen=total(self.cores, "steal"),
            over_quota=cgroup.throttled_seconds(),
            overheated=_overheated_seconds(min(self.cores)) if self.computes else 0.0,
        )

    def losses(self, grown: Counters) -> Losses:
        """Other processes cost nothing while they fit on the cores that the run leaves free."""

        def beyond_spare(others: float, cores: int) -> float:
            return max(others - max(cores - self.threads, 0) * grown.wall, 0.0)

        others = max(grown.busy - grown.own, 0.0)
        crowded = beyond_spare(others, len(self.cores))
        if self.computes:
            crowded = max(crowded, SIBLING_COST * beyond_spare(others + grown.siblings_busy, self.physical_cores))
        own_share = grown.own / (grown.own + others) if grown.own else 0.0
        return Losses(crowded, grown.stolen * own_share, grown.over_quota, grown.overheated)


def _cpu_seconds(pid: int) -> float:
    with suppress(psutil.Error):  # a rank that has died is reported elsewhere
        times = psutil.Process(pid).cpu_times()
        return times.user + times.system + times.children_user + times.children_system
    return 0.0


def _hardware_threads(core: int) -> frozenset[int]:
    with suppress(OSError):
        mask = int((CPUS / f"cpu{core}/topology/thread_siblings").read_text().replace(",", ""), 16)
        return frozenset(bit for bit in range(mask.bit_length()) if mask >> bit & 1)
    return frozenset([core])


def _overheated_seconds(core: int) -> float:
    """Linux counts this for Intel's processors."""
    with suppress(OSError):
        return int((CPUS / f"cpu{core}/thermal_throttle/package_throttle_total_time_ms").read_text()) / 1000
    return 0.0
