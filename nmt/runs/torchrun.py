"""This process's place among the ranks that torchrun started. Each rank has a supervisor of its own."""

import os
from contextlib import suppress
from datetime import timedelta

from nmt.measure.record import Record


def ranks() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def is_first_rank() -> bool:
    return ranks() == 1 or os.environ["RANK"] == "0"


def tell_other_ranks(record: Record) -> None:
    """For a rank that is about to be killed for its memory."""
    import torch.distributed as dist

    from nmt.training.ranks import post_failure

    assert record.failure is not None
    with suppress(dist.DistError):  # the job is over already
        store, rank, _ = next(dist.rendezvous("env://", timeout=timedelta(seconds=10)))
        post_failure(store, rank, record.status, record.failure)
