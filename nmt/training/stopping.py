"""A signal asks a run to stop. Updates and saves are finished first, but a translation is dropped at once."""

from collections.abc import Iterator
from contextlib import contextmanager


class Interrupted(BaseException):
    """Like KeyboardInterrupt, it must pass through `except Exception`."""


class StopRequest:
    def __init__(self) -> None:
        self.has_come, self._may_abort = False, False

    def note(self, *_: object) -> None:
        """The signal handler."""
        self.has_come = True
        if self._may_abort:
            self._may_abort = False
            raise Interrupted

    @contextmanager
    def aborting(self) -> Iterator[None]:
        """For work that changes nothing, and may take longer than a batch system waits."""
        self._may_abort = True
        try:
            if self.has_come:
                raise Interrupted
            yield
        finally:
            self._may_abort = False
