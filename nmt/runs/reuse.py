"""Whether a result that is already in a sweep's folder could have been measured by this command."""

import os
from dataclasses import asdict, replace
from pathlib import Path

from nmt.config import RunConfig, TrainConfig
from nmt.errors import UserError
from nmt.measure.record import Record
from nmt.runs.supervisor import Job, Supervisor

PACKAGES = ("nmt-throughput", "torch", "triton")


class Platform:
    """The release, the hardware and the back end that jobs would get."""

    def __init__(self, is_local: bool) -> None:
        self.is_local = is_local  # of another machine's, only the release is known
        self._blank_records: dict[str, Record] = {}

    def matches(self, record: Record, job: Job) -> bool:
        """What either side does not know, as after an early death, counts as equal."""
        pairs = zip(_facts(record), _facts(self._blank_record(job)), strict=True)
        return all(then == now for then, now in pairs if then and now)

    def _blank_record(self, job: Job) -> Record:
        """Asking needs torch and the GPU, so it is done in a process of its own."""
        config = asdict(job.config)
        key = repr([*map(config.get, ("device", "precision", "backend")), config.get("model", {}).get("family")])
        if key not in self._blank_records:
            supervisor = Supervisor(replace(job, function=f"{__name__}:blank_record", folder=Path(os.devnull)))
            try:
                record = supervisor.run(preload=True) if self.is_local else None
            except UserError:
                record = None
            if supervisor.signals:
                raise KeyboardInterrupt
            self._blank_records[key] = record or supervisor.failed("skipped", "Nothing ran.")
        return self._blank_records[key]


def blank_record(config: RunConfig, folder: Path) -> Record:
    from nmt.measure.device import select_device
    from nmt.measure.machine import machine_facts
    from nmt.training.run import select_arithmetic

    device = select_device(config.device)
    backend = select_arithmetic(config, device)[1].name if isinstance(config, TrainConfig) else None
    return Record("ok", asdict(config), machine_facts(device), backend=backend)


def _facts(record: Record) -> list[str | None]:
    versions = record.machine.get("versions") or {}
    # Only trying shows that a user's module cannot be graphed, and the same settings fall back the same way again.
    has_fallen_back = record.backend == "reference" and record.config["backend"] != "reference"
    backend = "graphed" if has_fallen_back else record.backend
    return [*map(versions.get, PACKAGES), record.machine.get("device_name"), backend]
