"""Results in TensorBoard: a row in HParams and a Text entry for each run, and a report as a summary run."""

import json
import shlex
import struct
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from nmt.document.blocks import Chart, Code, Column, Section, Table
from nmt.document.render import as_text, escape_markdown, to_markdown
from nmt.files import atomic_write
from nmt.measure.record import GB, Record
from nmt.reporting.settings import chosen, flatten, group
from nmt.reporting.summary import explain, one_line

SUFFIX = ".result"
FLAGS_FILE = "tensorboard.flags"
RESULTS = "whole_run"  # cards go by the alphabet, so these single points come after the curves
METRICS = ("sentences_per_s", "target_tokens_per_s", "bleu", "seconds_to_target_bleu", "joules_per_sentence")


def log_result(record: Record, folder: Path) -> None:
    """No experiment summary is written: TensorBoard would take every run's columns from it."""
    ended = api_pb2.STATUS_SUCCESS if record.status == "ok" else api_pb2.STATUS_FAILURE
    end = plugin_data_pb2.HParamsPluginData(session_end_info={"status": ended, "end_time_secs": time.time()})
    figures = {f"{RESULTS}/{name}": getattr(record, name) for name in METRICS}
    figures[f"{RESULTS}/peak_memory_gb"] = record.peak_memory_bytes and record.peak_memory_bytes / GB
    figures |= {f"seconds/{row['case']}": row["seconds"] for row in record.measurements}
    texts = {
        "config": _listing(flatten(record.config)),
        "machine": _listing(flatten(record.machine)),
        "result": "\n\n".join(map(escape_markdown, [one_line(record), *record.warnings])),
    }
    if record.failure:
        facts = {key: value for key, value in vars(record.failure).items() if key not in ("message", "remedy")}
        texts["diagnosis"] = f"{escape_markdown(explain(record))}\n\n{_listing(facts)}"
    summaries = [
        hparams_pb(_hparams(record), trial_id=_trial_name(folder)),
        Summary(value=[{"tag": metadata.SESSION_END_INFO_TAG, "metadata": metadata.create_summary_metadata(end)}]),
        *(text_pb(tag, _encodable(text)) for tag, text in texts.items()),
        Summary(value=[{"tag": key, "simple_value": x} for key, x in figures.items() if x is not None]),
    ]
    _replace_events(folder, summaries, record.steps or 0)


def log_report(sections: Sequence[Section], charts: dict[str, Chart], folder: Path) -> None:
    summaries = [text_pb("Report", _encodable(to_markdown([*map(_narrow, sections)], link=None)))]
    for name, chart in charts.items():
        picture = chart.png
        width, height = struct.unpack(">II", picture[16:24])
        image = {"width": width, "height": height, "encoded_image_string": picture}
        summaries.append(Summary(value=[{"tag": f"report/{name}", "image": image}]))
    _replace_events(folder, summaries, 0)


def _narrow(section: Section) -> Section:
    """The Text tab squeezes a wide table until its numbers break, so tables go in as preformatted text."""
    blocks = [
        Code(as_text(block)) if isinstance(block, Table) and not block.is_prose else block for block in section.blocks
    ]
    return replace(section, blocks=blocks)


def viewing_command(runs: Sequence[Path], summary: Path) -> str:
    """Writes flags that give the runs short names: TensorBoard's sidebar cuts folders' names before they differ."""
    paths = [str(folder.absolute()) for folder in (*runs, summary)]
    if len(runs) < 2 or not all(path.isprintable() and "," not in path for path in paths):
        return f"tensorboard --logdir {shlex.quote(str(summary.parent))}"
    names = [
        (f"{name} ({number})" if len(same) > 1 else name, path)
        for name, same in group(paths, lambda path: _short_name(Path(path)).replace(":", " ")).items()
        for number, path in enumerate(same, 1)
    ]
    with atomic_write(summary / FLAGS_FILE) as file:
        file.write(f"--logdir_spec={','.join(map(':'.join, names))}\n".encode())
    return f"tensorboard --flagfile {shlex.quote(str(summary / FLAGS_FILE))}"


def _short_name(folder: Path) -> str:
    """The values in its name, with spaces at which a narrow column can break them."""
    return " ".join(part.rpartition("=")[2] for part in folder.name.split("__"))


def _trial_name(folder: Path) -> str:
    return _encodable(f"{_short_name(folder)} ({folder})")


def _hparams(record: Record) -> dict[str, Any]:
    """What really ran. Each keeps one type in every run, or HParams could not sort by it. Unset ones are left out."""
    values = flatten(record.config)
    status = "disturbed" if record.disturbed and record.status == "ok" else record.status
    values |= {"status": status, "hardware": record.machine.get("device_name"), "ranks": record.ranks}
    values |= {key: getattr(record, key) or values.get(key) for key in ("precision", "backend", "batch_size", "device")}
    values["data.name"] = (record.corpus or {}).get("name")
    if values.get("batch_tokens"):
        values["batch_size"] = None
    values = {key: None if value == "auto" else value for key, value in values.items()}
    values |= {  # HParams opens with the first five that differ, capitals first, and they fill the screen
        "Batch": values["batch_size"] or values.get("batch_tokens"),
        "Model": " ".join(map(str, chosen(values, ("model.family", "model.dim")).values())) or None,
        "Precision": values["precision"],
        "Sentences/s": record.sentences_per_s,
        "Status": status,
    }
    return {
        key: value if isinstance(value, int | float) else _encodable(str(value))
        for key, value in values.items()
        if value is not None
    }


def _listing(facts: dict[str, Any]) -> str:
    rows = [
        [key, value if isinstance(value, str) else json.dumps(value)]
        for key, value in facts.items()
        if value is not None
    ]
    table = Table([Column("Name"), Column("Value")], rows)
    return to_markdown([Section("", [table])], link=None).removeprefix("## ").strip()


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _replace_events(folder: Path, summaries: Iterable[Summary], step: int) -> None:
    """TensorBoard keeps a run's first HParams, so those of an earlier attempt must go."""
    for earlier in folder.glob(f"events.out.tfevents.*{SUFFIX}"):
        earlier.unlink()
    writer = EventFileWriter(str(folder.absolute()), filename_suffix=SUFFIX)
    for summary in summaries:
        writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
    writer.close()
