"""Small runs whose every kind of state matters. As a program, it trains them until it is killed."""

import os
import signal
import sys
import threading
from pathlib import Path

import optax
from samples import LEARNERS, Tiny, image_set

from metalearn_jax import curricula, data, training

RUNS = {
    "meta_sgd": (curricula.co_tham(), "MM"),
    "mtl": (curricula.hard_tasks(), "AMM"),
    "dtn": (curricula.replay(), "".join(curricula.oat_epochs(2, (1, 1)))),
}


def train(name, workdir, change=lambda curriculum: curriculum, **options):
    curriculum, epochs = RUNS[name]
    dataset = data.Dataset(*(image_set([5] * 6, name=split) for split in data.Dataset._fields))
    shape = data.TaskShape(3, 1, 2)
    plan = training.Plan(shape, 120, 2, epochs, 0.25, 8, "flip", val_episodes=4)
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, 60))
    return training.train(
        LEARNERS[name](Tiny(2)),
        dataset,
        plan,
        optimizer,
        change(curriculum),
        workdir=workdir,
        **{"resume": True, "progress": False} | options,
    )


if __name__ == "__main__":
    name, workdir, delay = sys.argv[1:]
    import orbax.checkpoint  # noqa: F401  So that the delay is not spent on importing it.

    kill = threading.Timer(float(delay), os.kill, (os.getpid(), signal.SIGKILL))
    train(name, Path(workdir), checkpoint_seconds=0, on_start=kill.start)
