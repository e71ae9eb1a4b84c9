"""Where the stages of an update run: at once, or as CUDA graphs on streams that overlap."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from itertools import cycle
from typing import Any

import torch

Stage = Callable[..., None]


class Lane(Enum):
    """A stream of work. On a GPU, lanes run side by side."""

    MAIN = auto()
    TWIN = auto()  # a stage's second job
    THIRD = auto()  # a stage's third job, and between passes the next batch
    SIDE = auto()
    EXCHANGE = auto()


JOB_LANES = Lane.TWIN, Lane.THIRD


@dataclass(eq=False)
class Milestone:
    """A point in one lane for which others can wait. Until it is first announced, there is nothing to wait for."""

    event: Any = None


class Queue:
    """Runs everything at once and in order. `GraphQueue` gives the methods their full meaning."""

    def run(self, stage: Stage, *sizes: Hashable) -> None:
        """The stage's work may depend on nothing but `sizes` and the contents of buffers that stay in place."""
        with torch.inference_mode():  # small operations dispatch sooner
            stage(*sizes)

    @contextmanager
    def lane(self, lane: Lane, after: Milestone | None = None) -> Iterator[None]:
        """Work queued here follows the milestone `after`, or else all that the enclosing lane has queued so far."""
        yield

    def together(self, *jobs: Callable[[], None]) -> None:
        """Within a stage of the main lane: jobs that do not depend on each other. Beyond three, they share lanes."""
        for lane, job in zip(cycle(JOB_LANES), jobs[1:]):
            with self.lane(lane):
                job()
        jobs[0]()
        self.join(JOB_LANES[: len(jobs) - 1])

    def announce(self, milestone: Milestone) -> None:
        """Mark this point of the current lane."""

    def wait_for(self, milestone: Milestone) -> None:
        """Hold the current lane until the point at which it was last announced."""

    def join(self, lanes: Iterable[Lane] = (Lane.SIDE, Lane.EXCHANGE)) -> None:
        """Hold the current lane until these are done."""

    def start_capturing(self) -> None:
        """Call once every library has been used in every lane."""


@cache  # cuBLAS keeps a workspace for every stream that it has ever met
def _lanes(device: int) -> dict[Lane, torch.cuda.Stream]:
    """The main lane and its twin hold what all else waits for, whose small kernels must not queue behind large ones."""
    return {lane: torch.cuda.Stream(device, -1 if lane in (Lane.MAIN, Lane.TWIN) else 0) for lane in Lane}


class GraphQueue(Queue):
    """One graph for each stage and size. An update's stages have sizes of their own, so graphs add up, not multiply."""

    def __init__(self) -> None:
        self.capturing = False
        self.graphs: dict[tuple[Hashable, ...], torch.cuda.CUDAGraph] = {}
        self.lanes = _lanes(torch.cuda.current_device())
        self.pools = {stream: torch.cuda.graph_pool_handle() for stream in self.lanes.values()}
        self.current = self.lanes[Lane.MAIN]
        self.current.wait_stream(torch.cuda.current_stream())
        torch.cuda.set_stream(self.current)

    def run(self, stage: Stage, *sizes: Hashable) -> None:
        if not self.capturing:
            return stage(*sizes)
        if (stage, *sizes) not in self.graphs:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(self.pools[self.current], capture_error_mode="relaxed")
            try:
                stage(*sizes)
            finally:
                graph.capture_end()
            self.graphs[stage, *sizes] = graph
        return self.graphs[stage, *sizes].replay()

    @contextmanager
    def lane(self, lane: Lane, after: Milestone | None = None) -> Iterator[None]:
        outer, self.current = self.current, self.lanes[lane]
        self.current.wait_event(after.event if after and after.event else outer.record_event())
        torch.cuda.set_stream(self.current)
        try:
            yield
        finally:
            self.current = outer
            torch.cuda.set_stream(outer)

    def announce(self, milestone: Milestone) -> None:
        milestone.event = self.current.record_event()

    def wait_for(self, milestone: Milestone) -> None:
        if milestone.event:
            self.current.wait_event(milestone.event)

    def join(self, lanes: Iterable[Lane] = (Lane.SIDE, Lane.EXCHANGE)) -> None:
        for lane in lanes:
            self.current.wait_stream(self.lanes[lane])

    def start_capturing(self) -> None:
        self.capturing = True
