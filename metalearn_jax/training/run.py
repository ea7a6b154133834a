"""The state of a training run, and its way to and from the work directory."""

import dataclasses
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import serialization
from tqdm import tqdm

from metalearn_jax.curricula.epochs import Epoch
from metalearn_jax.data.image_set import Dataset
from metalearn_jax.errors import DivergedError, InputError
from metalearn_jax.learners.contract import LearnerState
from metalearn_jax.training import checkpoints
from metalearn_jax.training.plan import Plan, Stretch
from metalearn_jax.training.rounds import ROUND_LENGTH, RunRound
from metalearn_jax.training.steps import TrainState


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


class Run:
    """All that changes during training, which is all that a checkpoint holds."""

    def __init__(
        self,
        states: dict[Epoch, TrainState],
        data: Dataset,
        plan: Plan,
        workdir: str | Path | None,
    ) -> None:
        self.state = self.best = states[Epoch.META].learner
        self.history: list[EpochRecord] = []
        self._optimizers = {kind.value: tuple(state[1:]) for kind, state in states.items()}
        self._weakest_classes = np.zeros(0, np.int32)
        self._plan = plan
        self._workdir = None if workdir is None else Path(workdir).expanduser()
        settings = dataclasses.asdict(dataclasses.replace(plan, chunk_size=None))
        self._identity = json.dumps([data.train.fingerprint, data.val.fingerprint, settings])

    @property
    def has_checkpoint(self) -> bool:
        return self._workdir is not None and (self._workdir / checkpoints.LAST).exists()

    def train_state(self, kind: Epoch) -> TrainState:
        return TrainState(self.state, *self._optimizers[kind])

    def train_epoch(self, stretch: Stretch, run_round: RunRound, bar: tqdm) -> EpochRecord:
        is_meta = stretch.kind is Epoch.META
        tasks_per_update = self._plan.tasks_per_batch if is_meta else 0
        state, reports = self.train_state(stretch.kind), []
        started = time.perf_counter()
        for first in range(0, len(stretch.updates), ROUND_LENGTH):
            updates = stretch.updates[first : first + ROUND_LENGTH]
            state, report = run_round(state, updates, self._weakest_classes.tolist())
            self._require_finite(report.losses)
            if is_meta:
                self._weakest_classes = report.weakest_classes.ravel()
            reports.append(report)
            bar.set_postfix_str(f"loss {report.losses.mean():.3f}", refresh=False)
            bar.update(len(updates) * (tasks_per_update or 1))
        seconds = time.perf_counter() - started
        self._require_finite(state.learner)
        self.state, self._optimizers[stretch.kind] = state.learner, tuple(state[1:])
        return EpochRecord(
            kind=stretch.kind.value,
            updates=len(stretch.updates),
            tasks=len(stretch.updates) * tasks_per_update,
            seconds=seconds,
            loss=float(np.concatenate([report.losses for report in reports]).mean()),
            accuracy=float(np.concatenate([report.accuracies for report in reports]).mean()),
        )

    def finish_epoch(self, record: EpochRecord, state: LearnerState) -> None:
        self.history.append(record)
        is_best = Trained(state, self.history).best_epoch == len(self.history) - 1
        if is_best:
            self.best = jax.tree.map(np.array, state)  # A copy: the next round consumes `state`.
        if self._workdir is None:
            return
        if is_best:
            checkpoints.save_checkpoint(self._workdir / checkpoints.BEST, state=state)
        checkpoints.save_checkpoint(
            self._workdir / checkpoints.LAST,
            identity=self._identity,
            state=state,
            optimizers=self._optimizers,
            weakest_classes=self._weakest_classes,
            history=[record._asdict() for record in self.history],
        )

    def resume(self) -> None:
        workdir = self._workdir
        assert workdir is not None
        saved = checkpoints.read_checkpoint(workdir / checkpoints.LAST)
        expected = serialization.to_state_dict([self.state.params, self._optimizers])
        found = serialization.to_state_dict([saved["state"]["params"], saved["optimizers"]])
        same_shapes = jax.tree.map(np.shape, expected) == jax.tree.map(np.shape, found)
        if saved["identity"] != self._identity or not same_shapes:
            raise InputError(f"{workdir} holds another experiment; choose a new workdir.")
        self.state = LearnerState(**saved["state"] | {"memory": self.state.memory})
        self._optimizers = serialization.from_state_dict(self._optimizers, saved["optimizers"])
        self._weakest_classes = saved["weakest_classes"]
        self.history = [EpochRecord(**record) for record in saved["history"].values()]
        self.best = checkpoints.load_state(workdir / checkpoints.BEST)

    def _require_finite(self, tree: Any) -> None:
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
            is_saved = self._workdir is not None and self.history
            kept = f" and {self._workdir} keeps epoch {len(self.history)}" if is_saved else ""
            raise DivergedError(
                f"The loss or a weight became non-finite in epoch {len(self.history) + 1}{kept}; "
                "start again in a new workdir, with a lower learning rate or inner rate."
            )
