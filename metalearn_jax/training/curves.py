"""Learning curves: one point for each round and each validation, as JSON lines and TensorBoard."""

import importlib.util
import io
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metalearn_jax.files import replacing

JSON_LINES = "curves.jsonl"
TENSORBOARD = "tensorboard"
VALIDATION = "validation"
_EVENTS = "events.out.tfevents.metalearn"
_NOT_CURVES = ("kind", "updates", "tasks", "epoch", "length")

Point = dict[str, Any]


def round_summary(updates: Sequence[dict[str, Any]]) -> Point:
    """One point for the reports of a round's updates."""

    def column(name: str) -> np.ndarray:
        return np.array([update[name] for update in updates])

    values = {"loss": column("losses").mean(), "accuracy": column("accuracies").mean()}
    if column("emphasis").size:
        values["emphasis"] = column("emphasis")[0]
    if column("hardness").size:
        quantiles = np.quantile(column("hardness"), (0.1, 0.5, 0.9))
        values |= zip(("hardness_low", "hardness", "hardness_high"), quantiles, strict=True)
        weights = column("weights")
        values |= {"least_weight": weights.min(1).mean(), "most_weight": weights.max(1).mean()}
    return {"length": len(updates)} | {name: float(value) for name, value in values.items()}


def write_curves(workdir: Path, points: Sequence[Point], written: int) -> None:
    """Adds the points after the first `written`. With none written, both files start afresh."""
    lines = "".join(json.dumps(point) + "\n" for point in points[written:]).encode()
    contents = {workdir / JSON_LINES: lines}
    if importlib.util.find_spec("tensorboard"):  # Accelerator images often lack it.
        contents[workdir / TENSORBOARD / _EVENTS] = _events(points[written:])
    for path, content in contents.items():
        if written:
            with path.open("ab") as file:
                file.write(content)
        else:
            with replacing(path) as scratch:
                scratch.write_bytes(content)


def read_curves(workdir: Path) -> list[Point]:
    path = workdir / JSON_LINES
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def _events(points: Sequence[Point]) -> bytes:
    """Without `SummaryWriter`, whose thread hangs the run when the disk is full."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    groups, content = {"M": "tasks", "A": "auxiliary", VALIDATION: VALIDATION}, io.BytesIO()
    for point in points:
        event = Event(wall_time=time.time(), step=point["updates"])
        for name in sorted(point.keys() - _NOT_CURVES):
            event.summary.value.add(tag=f"{groups[point['kind']]}/{name}", simple_value=point[name])
        RecordWriter(content).write(event.SerializeToString())
    return content.getvalue()
