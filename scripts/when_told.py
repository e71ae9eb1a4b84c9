"""Run a yardstick, but once it is compiled and captured, print a line and wait for one before timing it.

python scripts/when_told.py yardstick --corpus DIR ...

Compiling takes far longer than timing, so ratios.py compiles several side by side and times them in turn.
"""

import importlib
import sys


def main():
    yardstick = importlib.import_module(sys.argv.pop(1))
    timed = yardstick.sentences_per_second

    def when_told(*arguments):
        print("ready", flush=True)
        input()
        return timed(*arguments)

    yardstick.sentences_per_second = when_told
    yardstick.main()


if __name__ == "__main__":
    main()
