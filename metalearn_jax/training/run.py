"""The state of a training run, and its way to and from the work directory."""

import dataclasses
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import serialization

from metalearn_jax import devices
from metalearn_jax.curricula.epochs import Epoch
from metalearn_jax.data.episodes import Moment
from metalearn_jax.data.image_set import Dataset
from metalearn_jax.errors import DivergedError, InputError
from metalearn_jax.evaluation.accuracy import Score
from metalearn_jax.files import remove_scratch_files
from metalearn_jax.learners.contract import LearnerState
from metalearn_jax.training import checkpoints, curves, snapshots
from metalearn_jax.training.plan import Plan, Stretch
from metalearn_jax.training.rounds import ROUND_LENGTH, RunRound
from metalearn_jax.training.steps import TrainState

# A slow round is cut into calls of about this length, so that a signal is answered in time. Shorter
# calls cost speed: on CPU each one faults its working memory in anew.
_SECONDS_PER_CALL = 8.0
# From a field of `Moment` to that of `RoundReport`.
_TOLD_TO_SAMPLERS = {
    "weakest_classes": "weakest_classes",
    "last_tasks": "classes",
    "last_hardness": "hardness",
}


class EpochRecord(NamedTuple):
    """One finished epoch. `seconds` covers sampling and updates, not compiling or validating."""

    kind: str
    updates: int
    tasks: int
    seconds: float
    loss: float
    accuracy: float
    val_accuracy: float | None = None
    val_ci95: float | None = None


class Trained(NamedTuple):
    """The state that was best on the validation classes, and how training went."""

    state: LearnerState
    history: list[EpochRecord]

    @property
    def best_epoch(self) -> int:
        """The index in `history` of the best validation; the latest of equals, or of none."""
        scores = [(record.val_accuracy or 0, epoch) for epoch, record in enumerate(self.history)]
        return max(scores)[1]

    @property
    def tasks_per_second(self) -> float:
        meta = [record for record in self.history if record.kind == Epoch.META]
        return sum(record.tasks for record in meta) / sum(record.seconds for record in meta)


@dataclasses.dataclass
class Progress:
    """How far a run has come. Episodes, phases and the kind of epoch all follow from this.

    Attributes:
        identity: the data and the plan.
        history: the finished epochs.
        last_round: what the last finished meta round found, as fields of a `Moment`.
        done: the updates made in the present epoch.
        seconds: the time that they took.
        unfinished_round: the report of each update of the present round.
        curve: a point for each finished round and validation.
    """

    identity: str
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    last_round: dict[str, Any] = dataclasses.field(default_factory=dict)
    done: int = 0
    seconds: float = 0.0
    unfinished_round: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    curve: list[curves.Point] = dataclasses.field(default_factory=list)


class Run:
    """All that changes during training, which is all that a checkpoint holds."""

    def __init__(
        self, states: dict[Epoch, TrainState], data: Dataset, plan: Plan, workdir: Path | None
    ) -> None:
        states = devices.to_host(states)
        self.best = states[Epoch.META].learner
        optimizers = {kind.value: tuple(state[1:]) for kind, state in states.items()}
        self.state, self._optimizers = devices.replicate(devices.to_host((self.best, optimizers)))
        settings = dataclasses.asdict(dataclasses.replace(plan, chunk_size=None))
        self.progress = Progress(
            json.dumps([data.train.fingerprint, data.val.fingerprint, settings])
        )
        self._plan, self._workdir = plan, workdir
        self._seconds_per_update = dict.fromkeys(Epoch, _SECONDS_PER_CALL)
        self._points_written = 0
        self.saved_at = time.monotonic()

    @property
    def history(self) -> list[EpochRecord]:
        return [EpochRecord(**record) for record in self.progress.history]

    def train_state(self, kind: Epoch) -> TrainState:
        return TrainState(self.state, *self._optimizers[kind])

    def advance(self, stretch: Stretch, run_round: RunRound) -> float:
        """Makes the next few updates of the epoch, and returns their mean loss."""
        progress, kind, started = self.progress, stretch.kind, time.perf_counter()
        place = len(progress.unfinished_round)
        updates = stretch.updates[progress.done - place :][:ROUND_LENGTH]
        count = max(int(_SECONDS_PER_CALL / self._seconds_per_update[kind]), 1)
        last_round, part = Moment(**progress.last_round), slice(place, place + count)
        state, report = run_round(self.train_state(kind), updates, last_round, part)
        self._require_finite(report.losses)
        self.state, self._optimizers[kind] = state.learner, tuple(state[1:])
        made, seconds = len(report.losses), time.perf_counter() - started
        self._seconds_per_update[kind] = devices.largest_of_all(seconds / made)
        progress.done += made
        progress.seconds += seconds
        reports = progress.unfinished_round
        for values in zip(*(field.tolist() for field in report), strict=True):
            reports.append(dict(zip(report._fields, values, strict=True)))
        if len(reports) == len(updates):
            if kind is Epoch.META:
                progress.last_round = {
                    field: [task for each in reports for task in each[name]]
                    for field, name in _TOLD_TO_SAMPLERS.items()
                }
            self._add_point(stretch, kind.value, curves.round_summary(reports))
            reports.clear()
        return float(report.losses.mean())

    def finite_state(self) -> LearnerState:
        state = devices.to_host(self.state)
        self._require_finite(state)
        return state

    def finish_epoch(self, stretch: Stretch, state: LearnerState, score: Score | None) -> None:
        """Records the epoch and saves. `state` is the run's own, made ready for evaluation."""
        progress = self.progress
        rounds = [point for point in progress.curve if point["epoch"] == len(progress.history) + 1]
        lengths = [point["length"] for point in rounds]
        loss, accuracy = (
            float(np.average([point[name] for point in rounds], weights=lengths))
            for name in ("loss", "accuracy")
        )
        tasks = self._tasks_in_epoch(stretch)
        record = EpochRecord(
            stretch.kind.value, progress.done, tasks, progress.seconds, loss, accuracy
        )
        if score is not None:
            record = record._replace(val_accuracy=score.accuracy, val_ci95=score.ci95)
            values = {"accuracy": score.accuracy, "ci95": score.ci95}
            self._add_point(stretch, curves.VALIDATION, values)
        progress.history.append(record._asdict())
        progress.done, progress.seconds = 0, 0.0
        if Trained(state, self.history).best_epoch == len(progress.history) - 1:
            self.best = state
        self.save(last=state)

    def save(self, last: LearnerState | None = None) -> None:
        state, workdir = self.finite_state(), self._workdir
        if workdir is not None and devices.is_leader():
            arrays = {"state": last or state, "best": self.best, "optimizers": self._optimizers}
            stored = serialization.to_state_dict(devices.to_host(arrays))
            snapshots.save_snapshot(workdir, stored, vars(self.progress))
            self._publish(workdir, last)
        self.saved_at = time.monotonic()

    def resume(self) -> None:
        workdir = self._workdir
        assert workdir is not None
        saved = devices.from_leader(lambda: snapshots.read_snapshot(workdir))
        progress = json.loads(saved["progress"])
        progress.pop("format_version", None)
        expected = serialization.to_state_dict([self.state.params, self._optimizers])
        found = serialization.to_state_dict([saved["state"]["params"], saved["optimizers"]])
        same_shapes = jax.tree.map(np.shape, expected) == jax.tree.map(np.shape, found)
        if progress["identity"] != self.progress.identity or not same_shapes:
            raise InputError(f"{workdir} holds another experiment; choose a new workdir.")
        last = LearnerState(**saved["state"])
        optimizers = serialization.from_state_dict(self._optimizers, saved["optimizers"])
        live = (last._replace(memory=self.best.memory), optimizers)
        self.state, self._optimizers = devices.replicate(devices.to_host(live))
        self.best, self.progress = LearnerState(**saved["best"]), Progress(**progress)
        if devices.is_leader():
            remove_scratch_files(workdir, (checkpoints.BEST, checkpoints.LAST, curves.JSON_LINES))
            if "curve" in progress:  # A kill may have come between the checkpoint and these files.
                self._publish(workdir, None if self.progress.done else last)

    def _publish(self, workdir: Path, last: LearnerState | None) -> None:
        """Writes the files that people read. They all follow from the checkpoint."""
        if last is not None:
            checkpoints.save_checkpoint(workdir / checkpoints.BEST, state=self.best)
            checkpoints.save_checkpoint(workdir / checkpoints.LAST, state=last)
        curves.write_curves(workdir, self.progress.curve, self._points_written)
        self._points_written = len(self.progress.curve)

    def _tasks_in_epoch(self, stretch: Stretch) -> int:
        return self.progress.done * self._plan.tasks_per_batch if stretch.kind is Epoch.META else 0

    def _add_point(self, stretch: Stretch, kind: str, values: curves.Point) -> None:
        history = self.progress.history
        where = {
            "kind": kind,
            "epoch": len(history) + 1,
            "updates": sum(record["updates"] for record in history) + self.progress.done,
            "tasks": sum(record["tasks"] for record in history) + self._tasks_in_epoch(stretch),
        }
        self.progress.curve.append(where | values)

    def _require_finite(self, tree: Any) -> None:
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
            epochs = len(self.progress.history)
            kept = f" and {self._workdir} keeps epoch {epochs}" if self._workdir and epochs else ""
            raise DivergedError(
                f"The loss or a weight became non-finite in epoch {epochs + 1}{kept}; "
                "start again in a new workdir, with a lower learning rate or inner rate."
            )
