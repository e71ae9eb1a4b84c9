"""Noticing that this process was suspended. SIGSTOP cannot be caught, but the SIGCONT that ends it can."""

import signal

_count = 0


def count() -> int:
    """How often this process has been continued since the first call."""
    if signal.getsignal(signal.SIGCONT) is not _note:
        signal.signal(signal.SIGCONT, _note)
    return _count


def _note(*_: object) -> None:
    global _count
    _count += 1
