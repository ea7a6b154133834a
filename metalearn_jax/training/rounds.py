"""Rounds: several updates in one compiled call, with their episodes drawn beforehand.

One call per round saves dispatch and page faults, and gives samplers a point at which to learn
from results.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from metalearn_jax import devices
from metalearn_jax.compilation import tuned_jit
from metalearn_jax.curricula.curriculum import Curriculum
from metalearn_jax.data.episodes import Episode, Episodes, Moment, random_key, random_stream
from metalearn_jax.data.image_set import ImageSet
from metalearn_jax.data.tasks import Examples, Task, load_images, load_task
from metalearn_jax.learners.contract import Learner
from metalearn_jax.training.plan import Plan
from metalearn_jax.training.steps import TrainState, auxiliary_step, meta_step

# Ten random batches and two mined ones make MTL's cycle.
ROUND_LENGTH = 12


class RoundReport(NamedTuple):
    """Each update's loss, accuracy and emphasis, and the rest for each of its tasks.

    What an update does not have is empty.
    """

    losses: Any
    accuracies: Any
    emphasis: Any = np.zeros(0, np.float32)
    weakest_classes: Any = np.zeros(0, np.int32)
    classes: Any = np.zeros(0, np.int32)
    hardness: Any = np.zeros(0, np.float32)
    weights: Any = np.zeros(0, np.float32)


class Rounds(NamedTuple):
    """One kind of update.

    Attributes:
        draw: on the host, the inputs of some updates, given what the last round found.
        step: under jit, one update from the state, the pixels and one of those inputs.
    """

    draw: Callable[[range, Moment], list[Any]]
    step: Callable[[TrainState, jax.Array, Any], tuple[TrainState, RoundReport]]


def meta_rounds(
    learner: Learner,
    optimizer: optax.GradientTransformation,
    curriculum: Curriculum,
    images: ImageSet,
    plan: Plan,
) -> Rounds:
    episodes = Episodes(images, plan.shape, plan.seed, curriculum.sampler, learner.reference_pairs)
    size = plan.tasks_per_batch

    def draw(updates: range, last_round: Moment) -> list[tuple[Episode, np.float32]]:
        inputs = []
        for place, update in enumerate(updates):
            emphasis = curriculum.pace(update * size / plan.tasks)
            moments = [
                last_round._replace(emphasis=emphasis, round_progress=task / (len(updates) * size))
                for task in range(place * size, (place + 1) * size)
            ]
            batch = episodes.batch(range(update * size, (update + 1) * size), moments)
            inputs.append((batch, np.float32(emphasis)))
        return inputs

    def load(pixels: jax.Array, key: jax.Array, episode: Episode) -> Task:
        return load_task(pixels, episode, plan.augmentation, key)

    def step(state: TrainState, pixels: jax.Array, inputs: Any) -> tuple[TrainState, RoundReport]:
        batch, emphasis = inputs
        pixel_key, dropout_key = jax.random.split(random_key(plan.seed, "meta"))
        state, tasks = meta_step(
            learner,
            optimizer,
            state,
            batch,
            jax.random.fold_in(dropout_key, state.updates),
            emphasis,
            weighting=curriculum.weighting,
            chunk_size=plan.chunk_size,
            load=jax.tree_util.Partial(load, pixels, pixel_key),
            mesh=devices.default_mesh(),
        )
        weakest = batch.classes[jnp.arange(size), tasks.weakest_label]
        report = RoundReport(
            tasks.loss.mean(), tasks.accuracy.mean(), emphasis, weakest, batch.classes
        )
        if curriculum.weighting is None:
            return state, report
        return state, report._replace(
            hardness=tasks.hardness, weights=jax.nn.softmax(tasks.log_weight)
        )

    return Rounds(draw, step)


def auxiliary_rounds(
    learner: Learner, optimizer: optax.GradientTransformation, images: ImageSet, plan: Plan
) -> Rounds:
    labels = np.arange(len(images.classes), dtype=np.int32).repeat(images.counts)
    rows = np.concatenate(list(map(np.arange, images.starts, images.starts + images.counts)))
    size = plan.auxiliary_batch_size

    def draw(updates: range, _: Moment) -> list[tuple[np.ndarray, np.ndarray]]:
        streams = (random_stream(plan.seed, "batches", update) for update in updates)
        batches = (rng.choice(len(rows), size, replace=size > len(rows)) for rng in streams)
        return [(rows[batch].astype(np.int32), labels[batch]) for batch in batches]

    def step(state: TrainState, pixels: jax.Array, inputs: Any) -> tuple[TrainState, RoundReport]:
        key = jax.random.fold_in(random_key(plan.seed, "auxiliary"), state.updates)
        pixel_key, dropout_key = jax.random.split(key)
        augmented = load_images(pixels, inputs[0], plan.augmentation, pixel_key)
        batch = Examples(augmented, inputs[1], len(images.classes))
        state, (loss, accuracy) = auxiliary_step(
            learner, optimizer, state, batch, dropout_key, devices.default_mesh()
        )
        return state, RoundReport(loss, accuracy)

    return Rounds(draw, step)


RunRound = Callable[[TrainState, range, Moment, slice], tuple[TrainState, RoundReport]]
"""From the state, a round's updates and what the last round found, makes a slice of them."""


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

    def arguments(inputs: list[Any]) -> tuple[Any, ...]:
        padded = inputs + inputs[-1:] * (ROUND_LENGTH - len(inputs))
        return (
            pixels,
            jax.tree.map(lambda *leaves: np.stack(leaves), *padded),
            np.int32(len(inputs)),
        )

    jitted = tuned_jit(loop, donate_argnums=0, **devices.replicated_io())
    compiled = jitted.lower(state, *arguments(rounds.draw(range(1), Moment()))).compile()

    def run(
        state: TrainState, updates: range, last_round: Moment, part: slice
    ) -> tuple[TrainState, RoundReport]:
        inputs = rounds.draw(updates, last_round)[part]
        state, logs = compiled(state, *arguments(inputs))
        return state, RoundReport(*(np.asarray(log)[: len(inputs)] for log in logs))

    return run
