"""Accuracy over episodes, with its confidence interval."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import stdtrit

from metalearn_jax.compilation import default_chunk_size, tuned_jit
from metalearn_jax.data.episodes import (
    Episode,
    Episodes,
    Sampler,
    TaskShape,
    random_classes,
    random_key,
)
from metalearn_jax.data.image_set import ImageSet
from metalearn_jax.data.tasks import load_task
from metalearn_jax.errors import DivergedError, require_at_least
from metalearn_jax.learners.contract import Learner, LearnerState, solve


class Score(NamedTuple):
    """The query accuracy of each episode, in order, so that two scores can be paired."""

    accuracies: np.ndarray

    @property
    def accuracy(self) -> float:
        return float(self.accuracies.mean())

    @property
    def ci95(self) -> float:
        """Half the width of Student's 95% interval for the mean over episodes."""
        count = len(self.accuracies)
        return float(stdtrit(count - 1, 0.975) * self.accuracies.std(ddof=1) / np.sqrt(count))

    def __str__(self) -> str:
        return f"{self.accuracy:.2%} +- {self.ci95:.2%}"


def evaluate(
    learner: Learner,
    state: LearnerState,
    images: ImageSet,
    shape: TaskShape = TaskShape(),
    episodes: int = 600,
    seed: int = 0,
    sampler: Sampler = random_classes,
) -> Score:
    """Adapts to each of the first `episodes` episodes of `images`, and scores its queries.

    The samplers `curricula.easy_classes` and `hard_classes` give Table VI of Expert Training.
    """
    return evaluator(learner, Episodes(images, shape, seed, sampler), episodes)(state)


def evaluator(learner: Learner, episodes: Episodes, count: int) -> Callable[[LearnerState], Score]:
    """Draws and compiles once, to score many states on the same episodes."""
    require_at_least(2, episodes=count)
    batch = episodes.batch(range(count))
    pixels = jax.device_put(episodes.images.images)
    key = random_key(episodes.seed, "evaluation")
    chunk_size = default_chunk_size(count)

    @tuned_jit
    def count_correct(state: LearnerState, pixels: jax.Array, batch: Episode) -> jax.Array:
        def one(episode: Episode) -> jax.Array:
            task = load_task(pixels, episode)
            logits = solve(learner, state, task, jax.random.fold_in(key, episode.number)).logits
            correct = jnp.sum(logits.argmax(-1) == task.query.labels)
            return jnp.where(jnp.isnan(logits).any(), jnp.nan, correct)

        return lax.map(one, batch, batch_size=chunk_size if chunk_size > 1 else None)

    def score(state: LearnerState) -> Score:
        correct = np.asarray(count_correct(state, pixels, batch), np.float64)
        if np.isnan(correct).any():
            raise DivergedError(
                f"The logits of a {episodes.images.name} episode are non-finite; lower the inner "
                "rate, the inner steps at test, or the learning rate."
            )
        return Score(correct / (episodes.shape.ways * episodes.shape.queries))

    return score
