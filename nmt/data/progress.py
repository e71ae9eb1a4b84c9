"""Progress bars for preparation."""

import sys
import threading

from tqdm import tqdm

tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a stopped run would leak with a warning


def progress(task: str, unit: str, total: int | None = None) -> tqdm:
    """Appears only when the work turns out to be slow, and writes seldom to a log file."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(desc=task, total=total, unit=f" {unit}", unit_scale=True, delay=2, mininterval=interval, leave=False)
