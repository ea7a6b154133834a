"""Times training beside a PyTorch implementation of the same step, on the CPU.

  python benchmarks/training_speed.py --data=DIR [--workloads=meta_sgd_1shot,...]

Both sides draw the same episodes, gather and scale the pixels, and update with Adam. Their
meta-gradients are compared first, and their timed rounds alternate, so that noise hits both.
"""

import dataclasses
import functools
import os
import statistics
import time
from typing import Any

import jax
import numpy as np
import torch
from absl import app, flags, logging
from flax.traverse_util import flatten_dict
from torch_peer import TorchPeer, from_flax

from metalearn_jax import data, training, tuned_jit
from metalearn_jax.experiment import Settings, build
from metalearn_jax.experiment.defaults import with_defaults
from metalearn_jax.training.rounds import ROUND_LENGTH, compile_rounds, meta_rounds

_HEADLINE = Settings(learner="meta_sgd", curriculum="co_tham_hsic", augmentation="none")
WORKLOADS: dict[str, dict[str, Any]] = {
    "meta_sgd_1shot": {},
    "meta_sgd_1shot_vmapped": {"chunk_size": 4},
    "meta_sgd_5shot": {"shots": 5},
    "meta_sgd_transductive": {"batch_norm": "transductive"},
    "maml_1shot": {"learner": "maml", "curriculum": "uniform"},
    "protonet_5shot": {"learner": "protonet", "curriculum": "uniform", "shots": 5},
}

_DATA = flags.DEFINE_string("data", "glyphs", "As for `metalearn train`.")
_WORKLOADS = flags.DEFINE_list("workloads", list(WORKLOADS), "Which to time.")
_UPDATES = flags.DEFINE_integer("updates", ROUND_LENGTH, "Per timed round.", 1, ROUND_LENGTH)
_REPEATS = flags.DEFINE_integer("repeats", 7, "Timed rounds of each side.", 1)


def compare(settings: Any, images: data.ImageSet) -> str:
    learner, plan = build.build_learner(settings), build.build_plan(settings)
    curriculum = build.build_curriculum(settings)
    optimizer, _ = build.build_optimizers(settings, plan)
    episodes = data.Episodes(images, plan.shape)
    pixels, key, size = jax.device_put(images.images), jax.random.key(0), plan.tasks_per_batch

    initial = jax.jit(learner.init)(key, data.load_task(pixels, episodes.draw(0)).support)
    state = training.start_training(initial, optimizer)
    run = compile_rounds(meta_rounds(learner, optimizer, curriculum, images, plan), state, pixels)
    state, _ = run(state, range(_UPDATES.value), (), slice(None))
    peer = TorchPeer(settings, flatten_dict(state.learner.params, sep="/"), images.images)

    @tuned_jit
    def gradient(state: Any, pixels: jax.Array, batch: data.Episode) -> Any:
        load = functools.partial(data.load_task, pixels)
        return training.meta_gradient(
            learner, state, batch, key, -1.0, weighting=curriculum.weighting, load=load
        ).gradient

    batch = episodes.batch(range(size))
    ours = flatten_dict(gradient(state.learner, pixels, batch), sep="/")
    peer.backward(batch)
    theirs = torch.cat([torch.as_tensor(peer.params[path].grad).ravel() for path in ours])
    difference = torch.cat([from_flax(value).ravel() for value in ours.values()]) - theirs

    rates = []
    for repeat in range(1, _REPEATS.value + 1):
        updates = range(repeat * _UPDATES.value, (repeat + 1) * _UPDATES.value)
        start = time.perf_counter()
        state, _ = run(state, updates, (), slice(None))
        middle = time.perf_counter()
        for update in updates:
            peer.update(episodes.batch(range(update * size, (update + 1) * size)))
        rates.append(len(updates) * size / np.diff([start, middle, time.perf_counter()]))
    ratios = [jax_rate / torch_rate for jax_rate, torch_rate in rates]
    jax_rate, torch_rate = np.median(rates, axis=0)
    return (
        f"{jax_rate:.1f} | {torch_rate:.1f} | {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f}-{max(ratios):.2f}) | {difference.norm() / theirs.norm():.0e}"
    )


def main(argv: list[str]) -> None:
    if len(argv) > 1 or not set(_WORKLOADS.value) <= WORKLOADS.keys():
        raise app.UsageError(f"Give flags only, and workloads from {', '.join(WORKLOADS)}.")
    jax.config.update("jax_platforms", "cpu")
    (images,) = data.load_splits(_DATA.value, ["train"])
    print(
        f"{images.images.shape[1]} px, {os.cpu_count()} cores, jax {jax.__version__}, "
        f"torch {torch.__version__}\n"
        "| Workload | Tasks/s | PyTorch | Ratio (range) | Gradient difference |"
    )
    for name in _WORKLOADS.value:
        settings = with_defaults(dataclasses.replace(_HEADLINE, **WORKLOADS[name]))
        print(f"| {name} | {compare(settings, images)} |", flush=True)


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
