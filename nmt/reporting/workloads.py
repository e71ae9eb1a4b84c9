"""Recognising the named workloads of conf/workload by their settings, however a run came by them."""

from dataclasses import asdict
from functools import cache
from typing import Any

import yaml

from nmt.config import TrainConfig
from nmt.files import bundled
from nmt.model.families import DEFAULT_FAMILY, model_config
from nmt.reporting.settings import Settings, flatten

_DEFINING = ("model.", "batch_", "data.vocab_size", "data.max_length")


def workload_name(settings: Settings) -> str | None:
    return next((name for name, defining in _workloads().items() if defining.items() <= settings.items()), None)


@cache
def _workloads() -> dict[str, dict[str, Any]]:
    conf, workloads = bundled("conf"), {}
    for path in sorted((conf / "workload").glob("*.yaml")):
        own = yaml.safe_load(path.read_bytes())
        preset = own.pop("defaults")[0]["override /model"]
        model = {"family": DEFAULT_FAMILY.family} | yaml.safe_load((conf / "model" / f"{preset}.yaml").read_bytes())
        settings = flatten(asdict(TrainConfig(model=model_config(model)))) | flatten(own)
        if settings["batch_tokens"]:
            settings["batch_size"] = None
        workloads[path.stem] = {key: value for key, value in settings.items() if key.startswith(_DEFINING)}
    return workloads
