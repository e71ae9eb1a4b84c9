"""One function applied to every chunk of a corpus, on all cores, in order and in bounded memory.

Each worker has one pipe and ends when it closes. The standard library's pools outlive a killed parent, and leak
semaphores with a warning.
"""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import TypeVar

from nmt.data.pairs import ParallelText, Rows

MAX_WORKERS = 8  # bounds memory, at about 110 MB each; further cores run the tokenizer's own threads
PARALLEL_FROM_CHARACTERS = 20_000_000  # less is done before workers would pay for their start
LINES_A_THREAD = 250

Result = TypeVar("Result")


def map_chunks(work: Callable[[Rows], Result], text: ParallelText, task: str) -> Iterator[Result]:
    count = min(_usable_cores(), MAX_WORKERS)
    if count == 1 or text.characters < PARALLEL_FROM_CHARACTERS:
        yield from map(work, text.chunks(task))
        return
    try:
        with ExitStack() as workers:
            idle = [workers.enter_context(_worker()) for _ in range(count)]
            for pipe in idle:
                pipe.send(work)
            busy: deque[Connection] = deque()
            for chunk in text.chunks(task):
                finished = [] if idle else [busy[0].recv()]
                busy.append(idle.pop() if idle else busy.popleft())
                busy[-1].send(chunk)  # before handing the result on, so that the worker does not wait
                yield from finished
            yield from (pipe.recv() for pipe in busy)
    except (EOFError, ConnectionError) as error:
        raise RuntimeError(f"{task} failed because a worker process died.") from error


def tokenizer_threads(lines: int) -> int:
    """Workers share the cores. A few lines are done before further threads would have started."""
    cores = -(-_usable_cores() // MAX_WORKERS) if multiprocessing.current_process().daemon else _usable_cores()
    return min(cores, lines // LINES_A_THREAD + 1)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _worker() -> Iterator[Connection]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=[theirs], daemon=True)
    with theirs:
        process.start()
    try:
        yield ours
    finally:
        ours.close()
        process.join()


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    with suppress(EOFError, OSError):
        work = pipe.recv()
        while True:
            pipe.send(work(pipe.recv()))
