"""A run's log: a file in its folder, and the same lines on stderr where there is no progress bar to watch."""

import sys
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

LOG_FILE = "run.log"
LONGEST_SILENCE_S = 30.0
CLEAR_LINE = "\r\x1b[K"  # of the progress bar, which draws itself again


def tell(line: str) -> None:
    """On stderr, which may be a file on a full disk or a closed pipe. Neither must end a run or a sweep."""
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


class RunLog:
    """Without a folder it says nothing. A write that fails is dropped, because it must not end the run."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self.said_at = folder, time.monotonic()

    def say(self, line: str, is_warning: bool = False) -> None:
        self.said_at = time.monotonic()
        self.keep(line)
        if self.folder and (is_warning or not sys.stderr.isatty()):
            start = CLEAR_LINE if sys.stderr.isatty() else f"[{datetime.now():%H:%M:%S}] "
            tell(start + line)

    def say_if_silent(self, line: str) -> None:
        if time.monotonic() - self.said_at >= LONGEST_SILENCE_S:
            self.say(line)

    def keep(self, text: str) -> None:
        """In the file only."""
        if self.folder:
            with suppress(OSError), (self.folder / LOG_FILE).open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"[{datetime.now():%Y-%m-%d %H:%M:%S}] {text}\n")
