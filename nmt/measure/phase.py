"""What this process is busy with, so that a failure can say where it happened, even a SIGKILL."""

from collections.abc import Callable

STARTING = "start-up"

_current = STARTING
_listeners: list[Callable[[str], None]] = []


def enter(name: str) -> None:
    global _current
    if name != _current:
        _current = name
        for listener in _listeners:
            listener(name)


def current() -> str:
    return _current


def on_change(listener: Callable[[str], None]) -> None:
    _listeners.append(listener)
