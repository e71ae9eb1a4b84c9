"""This process's place among the ranks that torchrun started. Each rank has a supervisor of its own."""

import os
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

import psutil

from nmt.measure.record import Failure, Record, Status

if TYPE_CHECKING:
    from torch.distributed import Store


def ranks() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def is_first_rank() -> bool:
    return ranks() == 1 or os.environ["RANK"] == "0"


def rank_prefix() -> str:
    return f"Rank {os.environ['RANK']}: " if ranks() > 1 else ""


def is_suspended() -> bool:
    """Ctrl-Z stops torchrun itself, but does not reach its ranks."""
    with suppress(psutil.Error):
        return "TORCHELASTIC_RUN_ID" in os.environ and psutil.Process(os.getppid()).status() == psutil.STATUS_STOPPED
    return False


def tell_other_ranks(record: Record) -> None:
    """For a failure that this rank's worker could not pass on itself."""
    from nmt.training.ranks import post_failure

    if record.failure and (store := _store()):
        post_failure(store, int(os.environ["RANK"]), record.status, record.failure)


def failure_elsewhere() -> tuple[Status, Failure] | None:
    from nmt.training.ranks import posted_failure

    return posted_failure(store) if (store := _store()) else None


def _store() -> "Store | None":
    import torch.distributed as dist

    with suppress(dist.DistError, ValueError):  # the job is over already, or was never set up
        return next(dist.rendezvous("env://", timeout=timedelta(seconds=10)))[0]
    return None
