"""Plans a job of a minute or more from a default-length benchmark, then runs that job. It needs an idle machine.

python scripts/plan_accuracy.py workload=base precision=fp16
python scripts/plan_accuracy.py workload=transformer-base precision=fp16
"""

import math
import sys
import tempfile

import nmt
from nmt.reporting.summary import one_line

LEAST_SECONDS = 60


def main(overrides):
    with tempfile.TemporaryDirectory() as folder:
        benchmark = nmt.run(*overrides, "checkpoint.save=false", f"hydra.run.dir={folder}/benchmark")
        (row,) = nmt.load_results(f"{folder}/benchmark")
        if not row["epoch_s"]:
            sys.exit(f"The benchmark gives no plan. {one_line(benchmark)}")
        epochs = math.ceil(LEAST_SECONDS / row["epoch_s"])
        job = nmt.run(*overrides, "checkpoint.save=false", f"max_epochs={epochs}", f"hydra.run.dir={folder}/job")
    if job.disturbed or job.status != "ok":
        sys.exit(f"The job is no evidence. {one_line(job)}")
    planned = epochs * row["epoch_s"]
    print(
        f"{epochs} epochs on {row['hardware']}: planned {planned:.1f} s, took {job.training_s:.1f} s, "
        f"an error of {planned / job.training_s - 1:+.1%}"
    )


if __name__ == "__main__":
    main(sys.argv[1:])
