"""Where the stages of an update run: at once, or as CUDA graphs on streams that overlap."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

Stage = Callable[..., None]


class Queue:
    """Runs everything at once and in order. `GraphQueue` gives the methods their full meaning."""

    def run(self, stage: Stage, *sizes: Hashable) -> None:
        """The stage's work may depend on nothing but `sizes` and the contents of buffers that stay in place."""
        with torch.inference_mode():  # small operations dispatch sooner
            stage(*sizes)

    @contextmanager
    def lane(self, name: str, after: str | None = None) -> Iterator[None]:
        """Work queued here follows the news `after`, or else all that the enclosing lane has queued so far."""
        yield

    def together(self, *jobs: Callable[[], None]) -> None:
        """Within a stage of the main lane: up to three jobs that do not depend on each other."""
        for job in jobs:
            job()

    def announce(self, news: str) -> None:
        """Mark this point of the current lane."""

    def wait_for(self, news: str) -> None:
        """Hold the current lane until that point, if it was ever announced."""

    def join(self) -> None:
        """Hold the main lane until the others are done."""

    def start_capturing(self) -> None:
        """Call once every library has been used in every lane."""


@cache  # cuBLAS keeps a workspace for every stream that it has ever met
def _lanes(device: int) -> dict[str, torch.cuda.Stream]:
    """The main lane and its twin hold the recurrences, whose small kernels must not queue behind large ones.

    The third takes a stage's third job, and between passes the next batch.
    """
    priorities = {"main": -1, "twin": -1, "third": 0, "side": 0, "exchange": 0}
    return {name: torch.cuda.Stream(device, priority) for name, priority in priorities.items()}


class GraphQueue(Queue):
    """One graph for each stage and size. An update's stages have sizes of their own, so graphs add up, not multiply."""

    def __init__(self) -> None:
        self.capturing = False
        self.graphs: dict[tuple[Hashable, ...], torch.cuda.CUDAGraph] = {}
        self.news: dict[str, torch.cuda.Event] = {}
        self.lanes = _lanes(torch.cuda.current_device())
        self.pools = {stream: torch.cuda.graph_pool_handle() for stream in self.lanes.values()}
        self.current = self.lanes["main"]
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
    def lane(self, name: str, after: str | None = None) -> Iterator[None]:
        outer, self.current = self.current, self.lanes[name]
        self.current.wait_event(self.news[after] if after in self.news else outer.record_event())
        torch.cuda.set_stream(self.current)
        try:
            yield
        finally:
            self.current = outer
            torch.cuda.set_stream(outer)

    def together(self, *jobs: Callable[[], None]) -> None:
        branches = dict(zip(("twin", "third"), jobs[1:], strict=False))
        for name, job in branches.items():
            with self.lane(name):
                job()
        jobs[0]()
        for name in branches:
            self.current.wait_stream(self.lanes[name])

    def announce(self, news: str) -> None:
        self.news[news] = self.current.record_event()

    def wait_for(self, news: str) -> None:
        if news in self.news:
            self.current.wait_event(self.news[news])

    def join(self) -> None:
        self.current.wait_stream(self.lanes["side"])
        self.current.wait_stream(self.lanes["exchange"])

    def start_capturing(self) -> None:
        self.capturing = True
