"""Rounds: several updates in one compiled call, with their episodes drawn beforehand.

One call per round saves dispatch and page faults, and gives samplers a point at which to learn
from results.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from metalearn_jax.compilation import tuned_jit
from metalearn_jax.curricula.curriculum import Curriculum
from metalearn_jax.data.episodes import Episode, Episodes, Moment, random_key, random_stream
from metalearn_jax.data.image_set import ImageSet
from metalearn_jax.data.tasks import Examples, load_images, load_task
from metalearn_jax.learners.contract import Learner
from metalearn_jax.training.plan import Plan
from metalearn_jax.training.steps import TrainState, auxiliary_step, meta_step

# Ten random batches and two mined ones make MTL's cycle.
ROUND_LENGTH = 12


class RoundReport(NamedTuple):
    """The loss and accuracy of each update, and the weakest class of each task."""

    losses: Any
    accuracies: Any
    weakest_classes: Any


class Rounds(NamedTuple):
    """One kind of update.

    Attributes:
        draw: on the host, the inputs of some updates, given the last round's weakest classes.
        step: under jit, one update from the state, the pixels and one of those inputs.
    """

    draw: Callable[[range, Sequence[int]], list[Any]]
    step: Callable[[TrainState, jax.Array, Any], tuple[TrainState, RoundReport]]


def meta_rounds(
    learner: Learner,
    optimizer: optax.GradientTransformation,
    curriculum: Curriculum,
    images: ImageSet,
    plan: Plan,
) -> Rounds:
    episodes = Episodes(images, plan.shape, plan.seed, curriculum.sampler, learner.reference_pairs)
    pixel_key, dropout_key = jax.random.split(random_key(plan.seed, "meta"))
    size = plan.tasks_per_batch

    def draw(updates: range, weakest_classes: Sequence[int]) -> list[tuple[Episode, np.float32]]:
        inputs = []
        for place, update in enumerate(updates):
            emphasis = curriculum.pace(update * size / plan.tasks)
            moments = [
                Moment(emphasis, (place * size + task) / (len(updates) * size), weakest_classes)
                for task in range(size)
            ]
            batch = episodes.batch(range(update * size, (update + 1) * size), moments)
            inputs.append((batch, np.float32(emphasis)))
        return inputs

    def step(state: TrainState, pixels: jax.Array, inputs: Any) -> tuple[TrainState, RoundReport]:
        batch, emphasis = inputs
        state, tasks = meta_step(
            learner,
            optimizer,
            state,
            batch,
            jax.random.fold_in(dropout_key, state.updates),
            emphasis,
            weighting=curriculum.weighting,
            chunk_size=plan.chunk_size,
            load=lambda episode: load_task(pixels, episode, plan.augmentation, pixel_key),
        )
        weakest = batch.classes[jnp.arange(size), tasks.weakest_label]
        return state, RoundReport(tasks.loss.mean(), tasks.accuracy.mean(), weakest)

    return Rounds(draw, step)


def auxiliary_rounds(
    learner: Learner, optimizer: optax.GradientTransformation, images: ImageSet, plan: Plan
) -> Rounds:
    labels = np.arange(len(images.classes), dtype=np.int32).repeat(images.counts)
    rows = np.concatenate(list(map(np.arange, images.starts, images.starts + images.counts)))
    key, size = random_key(plan.seed, "auxiliary"), plan.auxiliary_batch_size

    def draw(updates: range, _: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        streams = (random_stream(plan.seed, "batches", update) for update in updates)
        batches = (rng.choice(len(rows), size, replace=size > len(rows)) for rng in streams)
        return [(rows[batch].astype(np.int32), labels[batch]) for batch in batches]

    def step(state: TrainState, pixels: jax.Array, inputs: Any) -> tuple[TrainState, RoundReport]:
        pixel_key, dropout_key = jax.random.split(jax.random.fold_in(key, state.updates))
        augmented = load_images(pixels, inputs[0], plan.augmentation, pixel_key)
        batch = Examples(augmented, inputs[1], len(images.classes))
        state, (loss, accuracy) = auxiliary_step(learner, optimizer, state, batch, dropout_key)
        return state, RoundReport(loss, accuracy, np.zeros(0, np.int32))

    return Rounds(draw, step)


RunRound = Callable[[TrainState, range, Sequence[int]], tuple[TrainState, RoundReport]]


def compile_rounds(rounds: Rounds, state: TrainState, pixels: jax.Array) -> RunRound:
    """Compiles once for rounds of any length. The function it returns consumes its state."""
    step = jax.jit(rounds.step)  # Traced once, for the shapes of the report and for the loop.

    def loop(state: TrainState, pixels: jax.Array, inputs: Any, length: jax.Array) -> Any:
        def update(index: Any, state: TrainState) -> tuple[TrainState, RoundReport]:
            return step(state, pixels, jax.tree.map(lambda leaf: leaf[index], inputs))

        def body(index: jax.Array, carry: Any) -> Any:
            state, report = update(index, carry[0])
            return state, jax.tree.map(lambda log, new: log.at[index].set(new), carry[1], report)

        _, report = jax.eval_shape(update, 0, state)
        logs = jax.tree.map(lambda leaf: jnp.zeros((ROUND_LENGTH, *leaf.shape), leaf.dtype), report)
        return lax.fori_loop(0, length, body, (state, logs))

    def arguments(updates: range, weakest_classes: Sequence[int]) -> tuple[Any, ...]:
        inputs = rounds.draw(updates, weakest_classes)
        inputs += inputs[-1:] * (ROUND_LENGTH - len(updates))
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *inputs)
        return pixels, stacked, np.int32(len(updates))

    compiled = tuned_jit(loop, donate_argnums=0).lower(state, *arguments(range(1), ())).compile()

    def run(
        state: TrainState, updates: range, weakest_classes: Sequence[int]
    ) -> tuple[TrainState, RoundReport]:
        state, logs = compiled(state, *arguments(updates, weakest_classes))
        return state, RoundReport(*(np.asarray(log)[: len(updates)] for log in logs))

    return run
