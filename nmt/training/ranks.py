"""The processes of a data-parallel run. A lone process is a team of one, for which all of this does nothing."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from nmt.errors import UserError
from nmt.measure.record import Failure, Status
from nmt.measure.timer import Mark, mark

# These only catch a hung rank, for a dead one is noticed at once.
EXCHANGE_PATIENCE = timedelta(minutes=10)
HOST_PATIENCE = timedelta(hours=2)  # rank 0 may be saving
ENDLESS_PATIENCE = timedelta(days=20)  # for work that takes as long as the user's corpus makes it


class PeerLost(Exception):
    """Another rank has died or has left with a failure."""


def post_failure(store: dist.Store, rank: int, status: Status, failure: Failure) -> None:
    """The store belongs to torchrun, so it outlives the rank. The first failure stays: the others follow from it."""
    fields = asdict(failure) | {"message": f"Rank {rank}: {failure.message}"}
    with suppress(dist.DistError):  # the store went with its node
        store.compare_set(_failure_key(), "", json.dumps([status, fields]))


def posted_failure(store: dist.Store) -> tuple[Status, Failure] | None:
    try:
        if not store.check([_failure_key()]):
            return None
        status, fields = json.loads(store.get(_failure_key()))
        return status, Failure(**fields)
    except dist.DistError:
        return None


def _failure_key() -> str:
    return f"failure in attempt {os.environ.get('TORCHELASTIC_RESTART_COUNT')}"


class Team:
    rank, size = 0, 1

    def sum_(self, tensors: list[Tensor], then: Callable[[], None]) -> None:
        """Start summing over all ranks. `then` may use the sums, and has been called once `finish_sums` returns."""
        then()

    def finish_sums(self) -> None:
        pass

    def gather(self, value: Any, patiently: bool = False) -> list[Any]:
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
        try:
            self.store, self.rank, self.size = next(dist.rendezvous("env://"))
            dist.init_process_group(
                "nccl" if on_gpu else "gloo", store=dist.PrefixStore("groups", self.store), rank=self.rank,
                world_size=self.size, timeout=EXCHANGE_PATIENCE, device_id=device if on_gpu else None,
            )  # fmt: skip
            self.hosts: Any = dist.new_group(backend="gloo", timeout=HOST_PATIENCE)
            self.patient_hosts: Any = dist.new_group(backend="gloo", timeout=ENDLESS_PATIENCE)
        except (RuntimeError, ValueError) as error:
            raise UserError(f"The ranks could not connect: {str(error).splitlines()[0]}") from error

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

    def gather(self, value: Any, patiently: bool = False) -> list[Any]:
        values = [None] * self.size
        with self._peers():
            dist.all_gather_object(values, value, self.patient_hosts if patiently else self.hosts)
        return values

    def take_spans(self) -> list[tuple[Mark, Mark]]:
        spans, self.spans = self.spans, []
        return spans

    def report_failure(self, status: Status, failure: Failure) -> None:
        post_failure(self.store, self.rank, status, failure)

    def failure_elsewhere(self) -> tuple[Status, Failure] | None:
        return posted_failure(self.store)

    def close(self) -> None:
        dist.destroy_process_group()


def join_team(device: torch.device) -> Team:
    """Under torchrun, even with one rank, the gradient goes through torch.distributed."""
    return DistributedTeam(device) if "WORLD_SIZE" in os.environ and "MASTER_ADDR" in os.environ else Team()
