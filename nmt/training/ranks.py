"""The processes of a data-parallel run. A lone process is a team of one, for which all of this does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from nmt.measure.timer import Mark, mark

# Only a hung rank takes this long, for a dead one is noticed at once. Rank 0 may be validating or preparing data.
PATIENCE = timedelta(hours=2)


class PeerLost(Exception):
    """Another rank has died or has left with a failure."""


class Team:
    rank, size = 0, 1

    def sum_(self, tensor: Tensor) -> None:
        """Over all ranks, on the current stream."""

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value. This passes between the hosts, and does not wait for any GPU."""
        return [value]

    def take_spans(self) -> list[tuple[Mark, Mark]]:
        """When each `sum_` since the last call began and ended."""
        return []

    def close(self) -> None:
        pass


class DistributedTeam(Team):
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.spans: list[tuple[Mark, Mark]] = []
        on_gpu = device.type == "cuda"
        with self._peers():
            dist.init_process_group("nccl" if on_gpu else "gloo", timeout=PATIENCE, device_id=device if on_gpu else None)
            self.hosts = dist.new_group(backend="gloo", timeout=PATIENCE)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()

    @contextmanager
    def _peers(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # gloo has no class of its own for a closed connection
            raise PeerLost(str(error).splitlines()[0]) from error

    def sum_(self, tensor: Tensor) -> None:
        start = mark(self.device)
        with self._peers():
            dist.all_reduce(tensor)
        self.spans.append((start, mark(self.device)))

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        with self._peers():
            dist.all_gather_object(values, value, self.hosts)
        return values

    def take_spans(self) -> list[tuple[Mark, Mark]]:
        spans, self.spans = self.spans, []
        return spans

    def close(self) -> None:
        dist.destroy_process_group()


def join_team(device: torch.device) -> Team:
    """Under torchrun, even with one rank, the gradient goes through torch.distributed."""
    return DistributedTeam(device) if "WORLD_SIZE" in os.environ and "MASTER_ADDR" in os.environ else Team()
