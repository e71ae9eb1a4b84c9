"""Plans a job of a minute or more from a default-length benchmark, then runs that job. It needs an idle machine.

python scripts/plan_accuracy.py workload=base precision=fp16
python scripts/plan_accuracy.py workload=transformer-base precision=fp16 --output docs/measurements/plan-accuracy.json
"""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

from measuring import save

import nmt
from nmt.reporting.summary import one_line

LEAST_SECONDS = 60


def trial(overrides):
    """A row of figures, and the machine."""
    with tempfile.TemporaryDirectory() as folder:
        benchmark = nmt.run(*overrides, "checkpoint.save=false", f"hydra.run.dir={folder}/benchmark")
        (row,) = nmt.load_results(f"{folder}/benchmark")
        if not row["epoch_s"]:
            sys.exit(f"The benchmark gives no plan. {one_line(benchmark)}")
        epochs = math.ceil(LEAST_SECONDS / row["epoch_s"])
        job = nmt.run(*overrides, "checkpoint.save=false", f"max_epochs={epochs}", f"hydra.run.dir={folder}/job")
    if job.disturbed or job.status != "ok":
        sys.exit(f"The job is no evidence. {one_line(job)}")
    facts = {"device": row["hardware"], "release": nmt.__version__, "settings": " ".join(overrides)}
    return facts | {"planned s": epochs * row["epoch_s"], "took s": job.training_s}, job.machine


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--output", type=Path, help="a JSON file for tables.py, to which the row is added")
    args = parser.parse_intermixed_args()
    row, machine = trial(args.overrides)
    print(row, f"an error of {row['planned s'] / row['took s'] - 1:+.1%}")
    if args.output:
        earlier = json.loads(args.output.read_bytes())["rows"] if args.output.exists() else []
        save(args.output, machine, [*earlier, row])


if __name__ == "__main__":
    main()
