"""The processes of a data-parallel run. A lone process is a team of one, for which all of this does nothing."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from nmt.measure.record import Failure, Status
from nmt.measure.timer import Mark, mark

# These only catch a hung rank, for a dead one is noticed at once.
EXCHANGE_PATIENCE = timedelta(minutes=10)
HOST_PATIENCE = timedelta(hours=2)  # rank 0 may be validating
_FAILURE_KEY = "failure"


class PeerLost(Exception):
    """Another rank has died or has left with a failure."""


def post_failure(store: dist.Store, rank: int, status: Status, failure: Failure) -> None:
    """The store belongs to torchrun, so it outlives the rank."""
    store.set(_FAILURE_KEY, json.dumps([status, asdict(failure) | {"message": f"Rank {rank}: {failure.message}"}]))


class Team:
    rank, size = 0, 1

    def sum_(self, tensors: list[Tensor], then: Callable[[], None]) -> None:
        """Start summing over all ranks. `then` may use the sums, and has been called once `finish_sums` returns."""
        then()

    def finish_sums(self) -> None:
        pass

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value. This passes between the hosts, and does not wait for any GPU."""
        return [value]

    def take_spans(self) -> list[tuple[Mark, Mark]]:
        """Since the last call: when a GPU was exchanging, or a CPU was waiting for an exchange."""
        return []

    def report_failure(self, status: Status, failure: Failure) -> None:
        """Say why this rank is leaving, for the others to find."""

    def failure_elsewhere(self) -> tuple[Status, Failure] | None:
        return None

    def close(self) -> None:
        pass


class DistributedTeam(Team):
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.spans: list[tuple[Mark, Mark]] = []
        self.pending: list[tuple[list[Any], Callable[[], None]]] = []
        on_gpu = device.type == "cuda"
        with self._peers():
            self.store, self.rank, self.size = next(dist.rendezvous("env://"))
            dist.init_process_group(
                "nccl" if on_gpu else "gloo", store=dist.PrefixStore("groups", self.store), rank=self.rank,
                world_size=self.size, timeout=EXCHANGE_PATIENCE, device_id=device if on_gpu else None,
            )  # fmt: skip
            self.hosts: Any = dist.new_group(backend="gloo", timeout=HOST_PATIENCE)

    @contextmanager
    def _peers(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # gloo has no class of its own for a closed connection
            raise PeerLost(str(error).splitlines()[0]) from error

    def sum_(self, tensors: list[Tensor], then: Callable[[], None]) -> None:
        if self.device.type == "cuda":  # the caller's stream runs beside the backward pass
            with self._exchanging():
                for tensor in tensors:
                    dist.all_reduce(tensor)
            then()
        else:  # gloo's own threads do
            with self._peers():
                self.pending.append(([dist.all_reduce(tensor, async_op=True) for tensor in tensors], then))

    def finish_sums(self) -> None:
        while self.pending:
            exchanges, then = self.pending.pop(0)
            with self._exchanging():
                for exchange in exchanges:
                    exchange.wait()
            then()

    @contextmanager
    def _exchanging(self) -> Iterator[None]:
        start = mark(self.device)
        with self._peers():
            yield
        self.spans.append((start, mark(self.device)))

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        with self._peers():
            dist.all_gather_object(values, value, self.hosts)
        return values

    def take_spans(self) -> list[tuple[Mark, Mark]]:
        spans, self.spans = self.spans, []
        return spans

    def report_failure(self, status: Status, failure: Failure) -> None:
        post_failure(self.store, self.rank, status, failure)

    def failure_elsewhere(self) -> tuple[Status, Failure] | None:
        try:
            if not self.store.check([_FAILURE_KEY]):
                return None
            status, fields = json.loads(self.store.get(_FAILURE_KEY))
            return status, Failure(**fields)
        except dist.DistError:  # the store went with its node
            return None

    def close(self) -> None:
        dist.destroy_process_group()


def join_team(device: torch.device) -> Team:
    """Under torchrun, even with one rank, the gradient goes through torch.distributed."""
    return DistributedTeam(device) if "WORLD_SIZE" in os.environ and "MASTER_ADDR" in os.environ else Team()
