"""How long to train, and in what order."""

import dataclasses
import math
from collections.abc import Iterable
from typing import NamedTuple

from metalearn_jax.curricula.epochs import Epoch, meta_only_epochs
from metalearn_jax.data.episodes import TaskShape
from metalearn_jax.errors import InputError, require_at_least


class Stretch(NamedTuple):
    """One epoch: its kind, and which updates of that kind it makes."""

    kind: Epoch
    updates: range


@dataclasses.dataclass(frozen=True)
class Plan:
    """The numbers that fix a training run.

    Attributes:
        shape: the ways, shots and queries of training and validation tasks.
        tasks: how many to train on, rounded up to whole batches and shared among the meta epochs.
        tasks_per_batch: the tasks in each update.
        epochs: "A" and "M" in order, such as `oat_epochs()`. Each ends in a checkpoint, and each
            meta epoch and the last epoch in a validation.
        auxiliary_ratio: auxiliary batches per task, shared among the auxiliary epochs. So `tasks`
            scales the whole schedule.
        auxiliary_batch_size: the images in each auxiliary batch.
        augmentation: "none", "shift", "flip" or "shift_flip".
        val_episodes: the episodes of each validation.
        seed: fixes the initial state, the episodes, augmentation and dropout.
        chunk_size: how many tasks are vmapped at once; by default what suits the device.
    """

    shape: TaskShape = TaskShape()
    tasks: int = 60_000
    tasks_per_batch: int = 4
    epochs: Iterable[str] = tuple(meta_only_epochs())
    auxiliary_ratio: float = 1.0
    auxiliary_batch_size: int = 64
    augmentation: str = "none"
    val_episodes: int = 200
    seed: int = 0
    chunk_size: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "epochs", "".join(map(Epoch, self.epochs)))
        require_at_least(1, tasks=self.tasks, tasks_per_batch=self.tasks_per_batch)
        require_at_least(0, auxiliary_ratio=self.auxiliary_ratio, seed=self.seed)
        require_at_least(
            2, auxiliary_batch_size=self.auxiliary_batch_size, val_episodes=self.val_episodes
        )
        if Epoch.META not in self.epochs:
            raise InputError("The schedule has no meta epoch to hold the tasks; add an M.")

    def updates(self, kind: Epoch) -> int:
        """How many updates of one kind the whole run makes."""
        if kind is Epoch.META:
            return math.ceil(self.tasks / self.tasks_per_batch)
        return math.ceil(self.tasks * self.auxiliary_ratio) if kind in self.epochs else 0

    def stretches(self) -> list[Stretch]:
        """The epochs with their updates. A very short run leaves some empty, and omits those."""
        kinds = [Epoch(letter) for letter in self.epochs]
        totals = {kind: kinds.count(kind) for kind in Epoch}
        seen = dict.fromkeys(Epoch, 0)
        stretches = []
        for kind in kinds:
            start, stop = (
                self.updates(kind) * (seen[kind] + end) // totals[kind] for end in (0, 1)
            )
            seen[kind] += 1
            if stop > start:
                stretches.append(Stretch(kind, range(start, stop)))
        return stretches
