"""Results in TensorBoard: a row in HParams and a Text entry for each run, and a report as a summary run."""

import json
import struct
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from nmt.document.blocks import Chart, Column, Section, Table
from nmt.document.render import escape_markdown, to_markdown
from nmt.measure.record import Record
from nmt.reporting.settings import flatten
from nmt.reporting.summary import explain, one_line

SUFFIX = ".result"
# HParams opens with five hparams and five metrics, the first by the alphabet: hence `Outcome` and `final/`.
METRICS = ("sentences_per_s", "peak_memory_bytes", "bleu", "seconds_to_target_bleu", "joules_per_sentence")


def log_result(record: Record, folder: Path) -> None:
    """No experiment summary is written: TensorBoard would take every run's columns from it."""
    ended = api_pb2.STATUS_SUCCESS if record.status == "ok" else api_pb2.STATUS_FAILURE
    end = plugin_data_pb2.HParamsPluginData(session_end_info={"status": ended, "end_time_secs": time.time()})
    figures = {f"final/{name}": getattr(record, name) for name in METRICS}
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
        hparams_pb(_hparams(record), trial_id=_encodable(f"{folder.name} in {folder.parent}")),
        Summary(value=[{"tag": metadata.SESSION_END_INFO_TAG, "metadata": metadata.create_summary_metadata(end)}]),
        *(text_pb(tag, _encodable(text)) for tag, text in texts.items()),
        Summary(value=[{"tag": key, "simple_value": x} for key, x in figures.items() if x is not None]),
    ]
    _replace_events(folder, summaries, record.steps or 0)


def log_report(sections: Sequence[Section], charts: dict[str, Chart], folder: Path) -> None:
    summaries = [text_pb("report", _encodable(to_markdown(sections, link=None)))]
    for name, chart in charts.items():
        picture = chart.png
        width, height = struct.unpack(">II", picture[16:24])
        image = {"width": width, "height": height, "encoded_image_string": picture}
        summaries.append(Summary(value=[{"tag": f"report/{name}", "image": image}]))
    _replace_events(folder, summaries, 0)


def _hparams(record: Record) -> dict[str, Any]:
    """Each keeps one type in every run, or HParams could not sort and filter by it. Unset ones are left out."""
    values = {"status": record.status, "hardware": record.machine.get("device_name"), "ranks": record.ranks}
    values["Outcome"] = f"{record.precision}: {record.status}"
    values |= flatten(record.config)
    if "batch_size" in values:
        values["batch_size"] = record.batch_size or (None if values["batch_size"] == "auto" else values["batch_size"])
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
