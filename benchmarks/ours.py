"""The library's side of `speed.py`, in a process of its own: ours.py COMMAND ARGUMENT..."""

import dataclasses
import json
import sys
import time
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict
from workloads import WORKLOADS

from metalearn_jax import (
    curricula,
    data,
    devices,
    hardness,
    learners,
    networks,
    training,
    tuned_jit,
)
from metalearn_jax.experiment import Settings, build
from metalearn_jax.experiment.defaults import with_defaults
from metalearn_jax.training.rounds import ROUND_LENGTH, compile_rounds, meta_rounds


class FlaxLayers(nn.Module):
    """Conv-4 as a user would write it."""

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        for _ in range(4):
            images = nn.BatchNorm(not train)(nn.Conv(32, (3, 3))(images))
            images = nn.max_pool(nn.relu(images), (2, 2), (2, 2))
        return images


_NETWORKS = {"conv4_48": networks.Conv4(48), "flax_layers": FlaxLayers()}


def prepare(name: str, source: str, folder: str, seconds: str) -> dict[str, Any]:
    """Writes the `Case` of a workload."""
    workload = WORKLOADS[name]
    settings: Any = with_defaults(Settings(**workload.settings))
    no_dropout = {"generator_dropout": 0.0} if settings.learner == "dtn" else {}
    learner = build.build_learner(dataclasses.replace(settings, **no_dropout))
    if workload.library == "conv4_48":
        learner = learners.maml(_NETWORKS[workload.library])
    testing, rng, key = workload.kind == "test", np.random.default_rng(0), jax.random.key(0)
    (images,) = data.load_splits(source, ["test" if testing else "train"], settings.image_size)
    pairs = 0 if testing else learner.reference_pairs
    episodes = data.Episodes(images, build.build_plan(settings).shape, reference_pairs=pairs)
    batch = episodes.batch(range(settings.tasks_per_batch))
    tasks = jax.jit(jax.vmap(data.load_task, (None, 0)))(np.asarray(images.images), batch)
    rows = rng.integers(len(images.images), size=settings.auxiliary_batch_size or 2)
    labels = np.searchsorted(images.starts, rows, "right") - 1
    classes = len(images.classes) if workload.kind == "auxiliary" else 0
    support = jax.tree.map(lambda leaf: leaf[0], tasks.support)
    state = jax.jit(learner.init, static_argnums=2)(key, support, classes)
    # A head of zeros would hide the backbone from the check.
    params = jax.tree.map(lambda p: p + np.float32(rng.normal(0, 0.003, p.shape)), state.params)
    state, stored = state._replace(params=params), flatten_dict(state.statistics, sep="/")
    if testing and learner.remember:
        bank = np.float32(
            rng.normal(0, 0.03, (settings.generated_features, 2, settings.feature_width))
        )
        state, stored["bank"] = state._replace(memory={"references": bank}), np.concatenate(bank)

    def task_loss(state: Any, task: data.Task) -> jax.Array:
        prediction = learners.solve(learner, state, task, key, training=not testing)
        return learner.loss(prediction.logits, task.query.labels)

    def answer(state: Any, tasks: data.Task, pixels: jax.Array) -> Any:
        def auxiliary_loss(params: Any) -> jax.Array:
            assert learner.auxiliary is not None
            examples = data.Examples(data.to_inputs(pixels), jnp.asarray(labels), classes)
            logits = learner.auxiliary(state._replace(params=params), examples, key).logits
            return learner.loss(logits, examples.labels)

        if workload.kind == "auxiliary":
            return jax.value_and_grad(auxiliary_loss)(state.params)
        if testing:
            return jax.lax.map(lambda task: task_loss(state, task), tasks).mean(), {}
        found = training.meta_gradient(learner, state, tasks, key)
        return found.tasks.loss.mean(), found.gradient

    loss, gradient = tuned_jit(answer)(state, tasks, images.images[rows])
    parts = [rows, labels] if classes else [each.reshape(len(each), -1) for each in batch[2:]]
    trees = {
        "params": flatten_dict(params, sep="/"),
        "stored": stored,
        "gradient": flatten_dict(gradient, sep="/"),
        "batch": dict(enumerate(parts)),
        "classes": {"starts": images.starts, "counts": images.counts},
    }
    arrays: Any = {f"{tree}:{path}": a for tree, each in trees.items() for path, a in each.items()}
    np.savez(Path(folder, "case.npz"), loss=loss, **arrays)
    assert isinstance(images.images, np.memmap)
    where = {"pixels": str(images.images.filename), "shape": images.images.shape}
    record = vars(settings) | where | {"kind": workload.kind, "seconds": float(seconds)}
    Path(folder, "case.json").write_text(json.dumps(record))
    return record


def library(name: str, source: str, tasks: str) -> dict[str, Any]:
    devices.use_every_core(4)
    workload = WORKLOADS[name]
    dataset = data.load_dataset(source, workload.settings["image_size"], merge_validation=True)
    plan = training.Plan(data.TaskShape(), int(tasks), epochs="M")
    learner = learners.maml(_NETWORKS[str(workload.library)])
    return {"rate": training.train(learner, dataset, plan, progress=False).tasks_per_second}


def machine() -> dict[str, Any]:
    """The device, and its best rate on a square float32 matrix product."""
    matrix, product, seconds = jnp.ones((4096, 4096)), jax.jit(jnp.matmul), []
    for _ in range(6):
        started = time.perf_counter()
        product(matrix, matrix).block_until_ready()
        seconds.append(time.perf_counter() - started)
    found = {"platform": jax.default_backend(), "device": jax.devices()[0].device_kind}
    return found | {"cores": devices.core_count(), "flops": 2 * len(matrix) ** 3 / min(seconds)}


def co_tham(source: str, repeats: str) -> dict[str, Any]:
    """The quartiles of each score's time over uniform training's, from rounds that alternate."""
    devices.use_every_core(4)
    (images,) = data.load_splits(source, ["train"], 32)
    learner, optimizer = learners.meta_sgd(networks.Conv4(32)), optax.adam(1e-3)
    plan, pixels = training.Plan(data.TaskShape(5, 5), 60000), devices.replicate(images.images)
    support = data.load_task(images.images, data.Episodes(images, plan.shape).draw(0)).support
    start = devices.to_host(
        training.start_training(learner.init(jax.random.key(0), support), optimizer)
    )
    every = {"uniform": curricula.Curriculum()} | {
        n: curricula.co_tham(s) for n, s in hardness.SCORES.items()
    }
    runners = {
        name: compile_rounds(
            meta_rounds(learner, optimizer, each, images, plan), devices.replicate(start), pixels
        )
        for name, each in every.items()
    }
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for repeat in range(int(repeats)):
        for name in np.random.default_rng(repeat).permutation(list(runners)):
            state, started = devices.replicate(devices.to_host(start)), time.perf_counter()
            runners[name](state, range(ROUND_LENGTH // 4), data.Moment(), slice(None))
            seconds[name].append(time.perf_counter() - started)
    uniform = np.array(seconds.pop("uniform"))
    return {
        name: np.percentile(each / uniform - 1, (25, 50, 75)).tolist()
        for name, each in seconds.items()
    }


if __name__ == "__main__":
    commands: Any = {each.__name__: each for each in (prepare, library, machine, co_tham)}
    print(json.dumps(commands[sys.argv[1]](*sys.argv[2:])))
