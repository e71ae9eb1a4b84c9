"""Checks the watch for competition against real competitors. It needs an idle machine, and takes about two minutes.

python scripts/disturbance.py cuda
taskset -c 0,1 python scripts/disturbance.py cpu
"""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch

from nmt.config import TrainConfig
from nmt.data.config import DataConfig
from nmt.measure import phase
from nmt.measure.watch import Watch
from nmt.model.nematus.config import NematusConfig
from nmt.training import results
from nmt.training.run import run

# When each starts and stops, as shares of the run's length, and the share of that time in which it works.
COMPETITORS = {"stays": (0.35, 30, 1.0), "leaves": (0.2, 0.8, 1.0), "part-time": (0.15, 30, 0.5)}
CYCLE_S = 0.04
PATIENCE_S = 30
BEGAN = time.monotonic()


def say(text):
    print(f"[{time.monotonic() - BEGAN:3.0f} s] {text}", flush=True)


def compete(device, orders):
    """Between orders it keeps its context and does nothing, like an open notebook. It answers each when done."""
    torch.set_num_threads(1)
    matrix = torch.randn(4096, 4096, device=device) if device == "cuda" else torch.randn(256, 256)
    (matrix @ matrix).sum().item()
    orders.send("ready")
    while True:
        order, began, held = orders.recv(), time.monotonic(), None
        if order == "fill the card":
            held = torch.empty(torch.cuda.mem_get_info()[0] - 2**30, dtype=torch.uint8, device=device)
        elif order == "stop":
            torch.cuda.empty_cache()
        else:
            start, stop, duty = order
            while not orders.poll() and (now := time.monotonic() - began) < stop:
                if now > start and now % CYCLE_S < duty * CYCLE_S:
                    (matrix @ matrix @ matrix).sum().item()
                else:
                    time.sleep(0.001)
        orders.send(held is not None and held.nbytes)


class Check:
    def __init__(self, device, seconds):
        self.device, self.seconds = device, seconds
        self.watched, self.looking, self.pending = [], [], []
        context = multiprocessing.get_context("spawn")
        self.orders, theirs = context.Pipe()
        context.Process(target=compete, args=(device, theirs), daemon=True).start()
        phase.on_change(lambda name: name == "training" and self.pending and self.orders.send(self.pending.pop()))

    def answer(self):
        if not self.orders.poll(PATIENCE_S):
            sys.exit("The competitor does not answer.")
        return self.orders.recv()

    def measure(self):
        config = TrainConfig(device="cuda", precision="fp16", max_seconds=self.seconds)
        if self.device == "cpu":
            small = {"model": NematusConfig(dim_word=64, dim=128), "data": DataConfig(vocab_size=1000, max_length=20)}
            config = TrainConfig(device="cpu", max_seconds=self.seconds, **small)
        with tempfile.TemporaryDirectory() as folder:
            return run(config, Path(folder))

    @property
    def idle_rate(self):
        return statistics.fmean(record.sentences_per_s for record in self.watched)

    def idle_run(self):
        look = Watch.look

        def timed_look(watch):
            start = time.perf_counter()
            look(watch)
            self.looking.append(time.perf_counter() - start)

        with patch.object(Watch, "look", timed_look):
            self.watched.append(record := self.measure())
        share = sum(self.looking) / sum(record.training_s for record in self.watched)
        say(
            f"idle {len(self.watched)}: {record.sentences_per_s:,.1f} sentences/s, {record.disturbed or 'clean'}; "
            f"so far a mean of {self.idle_rate:,.1f}, with {share:.2%} of the host's time in the watch"
        )

    def unwatched_run(self):
        with patch.object(Watch, "look", lambda watch: None):
            say(f"with the watch off: {self.measure().sentences_per_s:,.1f} sentences/s")

    def disturbed_run(self, name):
        judge, blind_verdicts = results._disturbance, []

        def judge_twice(loop):
            """Also as in a container, where NVML shows no other process."""
            with patch.object(Watch, "overall", {}):
                blind_verdicts.append(judge(loop))
            return judge(loop)

        start, stop, duty = COMPETITORS[name]
        self.pending.append((start * self.seconds, stop * self.seconds, duty))
        with patch.object(results, "_disturbance", judge_twice if self.device == "cuda" else judge):
            record = self.measure()
        self.orders.send("stop")
        for _ in ("the work", "the stop"):
            self.answer()
        say(f"{name}: cost {1 - record.sentences_per_s / self.idle_rate:.0%}; {record.disturbed or 'NOT FLAGGED'}")
        for verdict in blind_verdicts:
            say(f"{name}, were it hidden: {verdict or 'NOT FLAGGED'}")

    def full_card(self):
        self.orders.send("fill the card")
        held = self.answer()
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "nmt.train", "precision=fp16", f"hydra.run.dir={folder}"]
            try:
                done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
                outcome = (done.stdout or done.stderr).partition("\n")[0]
            except subprocess.TimeoutExpired:
                outcome = "it did not end"
        say(f"a competitor holds {held / 2**30:.1f} GB: {outcome}")
        self.orders.send("stop")
        self.answer()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=4.0, help="of training in each run")
    arguments = parser.parse_args()
    check = Check(arguments.device, arguments.seconds)
    check.answer()
    check.idle_run()
    say(check.watched[0].machine["device_name"])
    check.idle_run()
    for name in COMPETITORS:
        check.disturbed_run(name)
    if arguments.device == "cuda":
        check.full_card()
    for number in range(8):
        check.idle_run()
        if number % 4 == 1:
            check.unwatched_run()


if __name__ == "__main__":
    main()
