"""Run a yardstick, but once it is compiled and captured, print a line and wait for one before timing it.

python scripts/when_told.py yardstick --corpus DIR ...

Compiling takes far longer than timing, so ratios.py compiles several side by side and times them in turn.
"""

import importlib
import sys

from filelock import FileLock
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

from nmt.files import cache_folder


def tune_in_turn():
    """`torch.compile` chooses among kernels by timing them, which the other processes would disturb."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    in_turn = FileLock(cache_folder() / "tuning.lock")
    CachingAutotuner.benchmark_all_configs = in_turn(CachingAutotuner.benchmark_all_configs)


def main():
    yardstick = importlib.import_module(sys.argv.pop(1))
    timed = yardstick.sentences_per_second

    def when_told(*arguments):
        print("ready", flush=True)
        input()
        return timed(*arguments)

    tune_in_turn()
    yardstick.sentences_per_second = when_told
    yardstick.main()


if __name__ == "__main__":
    main()
