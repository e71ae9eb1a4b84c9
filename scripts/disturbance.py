"""Checks the watch for competition against real competitors. It needs an idle machine, and takes about two minutes.

python scripts/disturbance.py cuda
taskset -c 0,1 python scripts/disturbance.py cpu
"""

import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import torch

from nmt.config import TrainConfig
from nmt.data.config import DataConfig
from nmt.measure import phase
from nmt.measure.card import Card
from nmt.measure.watch import Watch
from nmt.model.nematus.config import NematusConfig
from nmt.training.run import run

IDLE_RUNS = 10
UNWATCHED_RUNS = 3
# When each starts and stops, in seconds after training begins, and the share of that time in which it works.
COMPETITORS = {"stays": (1.5, 60, 1.0), "leaves": (1.0, 2.8, 1.0), "part-time": (0.5, 60, 0.5)}
CYCLE_S = 0.04


def compete(device, orders):
    """Between orders it holds its memory and does nothing, like an open notebook."""
    torch.set_num_threads(1)
    matrix = torch.randn(2048, 2048, device=device) if device == "cuda" else torch.randn(128, 128)
    (matrix @ matrix).sum().item()
    orders.send("ready")
    while True:
        order, began = orders.recv(), time.monotonic()
        if order == "fill the card":
            held = torch.empty(torch.cuda.mem_get_info()[0] - 2**30, dtype=torch.uint8, device=device)
            orders.send(held.nbytes)
        elif order != "stop":
            start, stop, duty = order
            while not orders.poll() and (now := time.monotonic() - began) < stop:
                if now > start and now % CYCLE_S < duty * CYCLE_S:
                    (matrix @ matrix @ matrix @ matrix).sum().item()
                else:
                    time.sleep(0.001)


def measure(device):
    config = TrainConfig(device="cuda", precision="fp16")
    if device == "cpu":
        small = {"model": NematusConfig(dim_word=64, dim=128), "data": DataConfig(vocab_size=1000, max_length=20)}
        config = TrainConfig(device="cpu", max_seconds=4, **small)
    with tempfile.TemporaryDirectory() as folder:
        return run(config, Path(folder))


def idle_runs(device):
    """Gives their mean rate. Runs with the watch turned off lie among them."""
    watched, unwatched, look, looking = [], [], Watch.look, []

    def timed_look(watch):
        start = time.perf_counter()
        look(watch)
        looking.append(time.perf_counter() - start)

    for number in range(IDLE_RUNS):
        with patch.object(Watch, "look", timed_look):
            watched.append(measure(device))
        print(f"idle: {watched[-1].sentences_per_s:,.1f} sentences/s; {watched[-1].disturbed or 'clean'}", flush=True)
        if number % (IDLE_RUNS // UNWATCHED_RUNS) == 1:
            with patch.object(Watch, "look", lambda watch: None):
                unwatched.append(measure(device).sentences_per_s)
    rate = statistics.fmean(record.sentences_per_s for record in watched)
    share = sum(looking) / sum(record.training_s for record in watched)
    print(f"with the watch {rate:,.1f} sentences/s; without {', '.join(f'{each:,.1f}' for each in unwatched)}")
    print(f"the host spent {share:.2%} of the time in the watch, on {watched[0].machine['device_name']}", flush=True)
    return rate


def disturbed_runs(device, orders, idle_rate):
    pending = []
    phase.on_change(lambda name: name == "training" and pending and orders.send(pending.pop()))
    for hidden in (False, True) if device == "cuda" else (False,):
        for name, order in COMPETITORS.items():
            pending.append(order)
            # In a container, NVML shows no other process.
            with patch.object(Card, "lost_to_others", lambda *_: 0.0) if hidden else nullcontext():
                record = measure(device)
            orders.send("stop")
            cost = 1 - record.sentences_per_s / idle_rate
            print(f"{name}{', hidden' * hidden}: cost {cost:.0%}; {record.disturbed or 'NOT FLAGGED'}", flush=True)


def full_card(orders):
    torch.cuda.empty_cache()
    orders.send("fill the card")
    print(f"a competitor holds {orders.recv() / 2**30:.1f} GB:", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "nmt.train", "precision=fp16", f"hydra.run.dir={folder}"], check=False)


def main(device):
    context = multiprocessing.get_context("spawn")
    orders, theirs = context.Pipe()
    context.Process(target=compete, args=(device, theirs), daemon=True).start()
    orders.recv()
    disturbed_runs(device, orders, idle_runs(device))
    if device == "cuda":
        full_card(orders)


if __name__ == "__main__":
    main(*sys.argv[1:])
