"""One function applied to every chunk of a corpus, on all cores, in order and in bounded memory."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, TypeVar

from nmt.data.pairs import ParallelText, Rows

MAX_WORKERS = 16  # bounds memory; one reader could not feed many more
PARALLEL_FROM_CHARACTERS = 20_000_000  # less is done before workers would pay for their start

Result = TypeVar("Result")
_work: Callable[[Rows], Any]  # a worker's function, sent once because it holds the tokenizers


def map_chunks(work: Callable[[Rows], Result], text: ParallelText, task: str) -> Iterator[Result]:
    workers = min(_usable_cores(), MAX_WORKERS)
    if workers == 1 or text.characters < PARALLEL_FROM_CHARACTERS:
        yield from map(work, text.chunks(task))
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start, (work,)) as pool:
        pending: deque[Future[Result]] = deque()
        for chunk in text.chunks(task):
            pending.append(pool.submit(_run, chunk))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start(work: Callable[[Rows], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A worker whose parent was killed would wait for its next chunk for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(chunk: Rows) -> Any:
    return _work(chunk)
