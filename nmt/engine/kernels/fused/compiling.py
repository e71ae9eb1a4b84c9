"""Compiling many kernels at once. Left alone, Triton compiles each in turn at its first launch."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import triton
from triton.runtime.cache import triton_key
from triton.runtime.jit import JITFunction

MOST_THREADS = 16


@cache
def get_ready() -> threading.Thread:
    """Before it looks for any kernel in its cache, Triton hashes its own library. That can be done meanwhile."""
    hashing = threading.Thread(target=triton_key)
    hashing.start()
    return hashing


@contextmanager
def instead_of_launching(note: Callable[[Any, JITFunction, Sequence[Any], dict[str, Any]], None]) -> Iterator[None]:
    """No Triton kernel runs inside. `note` gets each that would, its source function, its arguments and its options."""
    launch = JITFunction.run

    def compile_only(function: JITFunction, *arguments: Any, warmup: bool, **options: Any) -> None:
        kernel = launch(function, *arguments, warmup=True, **options)
        if hasattr(kernel, "future") and kernel.future and kernel.future.done():
            kernel = kernel.result()  # from now on Triton finds it at once
        note(kernel, function, arguments, options)

    JITFunction.run = compile_only
    try:
        yield
    finally:
        JITFunction.run = launch


@contextmanager
def compiling_instead_of_launching() -> Iterator[None]:
    """Afterwards, all the kernels that would have run are compiled and loaded."""
    get_ready().join()  # or the first kernel would begin the hash again
    threads, device = min(len(os.sched_getaffinity(0)), MOST_THREADS), torch.cuda.current_device()
    pool, kernels = ThreadPoolExecutor(threads, initializer=torch.cuda.set_device, initargs=(device,)), set()
    with pool, triton.AsyncCompileMode(pool):
        with instead_of_launching(lambda kernel, *_: kernels.add(kernel)):
            yield
        load([kernel.result() if hasattr(kernel, "result") else kernel for kernel in kernels], pool)


def load(kernels: list[Any], pool: ThreadPoolExecutor) -> None:
    """Triton 3.6 builds each kernel's launcher with the C compiler, and imports them all under one name.

    So the threads only fill its cache. One that kept its launcher could be holding another kernel's.
    """
    build_launcher = triton.runtime.driver.active.launcher_cls
    list(pool.map(lambda kernel: build_launcher(kernel.src, kernel.metadata), kernels))
    for kernel in kernels:
        _ = kernel.run  # asking for it loads the kernel
