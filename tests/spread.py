"""One auxiliary and one meta update of every learner, on whatever devices there are.

As a program: spread.py OUTPUT DEVICES [PORT PROCESS_ID]
"""

import sys
from pathlib import Path

import jax

if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", int(sys.argv[2]))
    jax.config.update("jax_disable_most_optimizations", True)
    if sys.argv[3:]:
        address = f"127.0.0.1:{sys.argv[3]}"
        jax.distributed.initialize(address, 2, int(sys.argv[4]), coordinator_bind_address=address)

import numpy as np
import optax
import pytest
import resumable
from samples import LEARNERS, Tiny, random_state, random_task, random_tasks

from metalearn_jax import InputError, curricula, devices, hardness, learners, networks, training


def both_updates(name, mesh=None):
    """The step and its arguments. Neither five tasks nor nine images divide among the devices."""
    learner, optimizer = LEARNERS[name](Tiny(2)), optax.sgd(0.1)
    options = {"size": 4, "queries": 3, "pairs": learner.reference_pairs}
    task = random_task(**options)
    weighting = curricula.Weighting(hardness.separation, through_weights=name == "protonet")

    def step(state, batch, tasks):
        key = jax.random.key(0)
        state, _ = training.auxiliary_step(learner, optimizer, state, batch, key, mesh)
        state, report = training.meta_step(
            learner, optimizer, state, tasks, key, 1.0, weighting=weighting, mesh=mesh
        )
        return state.learner, report.loss, report.log_weight

    state = training.start_training(random_state(learner, task, training_classes=3), optimizer)
    return step, devices.to_host((state, task.query, random_tasks(5, **options)))


def auxiliary_update(mesh):
    """On a batch that the devices divide, so that each runs the layers on its own images."""
    learner, optimizer = learners.protonet(networks.ConvNorm(4, pool=True)), optax.sgd(0.1)
    task = random_task(size=4)
    state = training.start_training(random_state(learner, task, training_classes=3), optimizer)

    def step(state, batch):
        return training.auxiliary_step(learner, optimizer, state, batch, jax.random.key(0), mesh)

    return jax.jit(step, **devices.replicated_io())(*devices.to_host((state, task.query)))


def results(workdir):
    found = {}
    for name in LEARNERS:
        step, arguments = both_updates(name, devices.default_mesh())
        found[name] = jax.jit(step, **devices.replicated_io())(*arguments)
    found["shared_images"] = auxiliary_update(devices.default_mesh())
    resumable.train("meta_sgd", workdir)
    history = resumable.train("meta_sgd", workdir).history  # Read back by the first process.
    found["loop"] = [(record.loss, record.val_accuracy) for record in history]
    return {
        name: np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(devices.to_host(tree))])
        for name, tree in found.items()
    }


if __name__ == "__main__":
    if sys.argv[3:]:
        with pytest.raises(InputError, match="processes differ"):
            devices.require_agreement(sys.argv[4])
    np.savez(sys.argv[1], **results(Path(sys.argv[1]).with_suffix(".run")))
