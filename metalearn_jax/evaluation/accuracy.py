"""Accuracy over episodes, with its confidence interval."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from metalearn_jax.data.episodes import (
    Episodes,
    Sampler,
    TaskShape,
    random_classes,
)
from metalearn_jax.data.image_set import ImageSet
from metalearn_jax.data.tasks import Task
from metalearn_jax.evaluation import intervals
from metalearn_jax.evaluation.runner import EpisodeRunner
from metalearn_jax.learners.contract import Learner, LearnerState, Prediction


class Score(NamedTuple):
    """The query accuracy of each episode, in order, so that two scores can be paired."""

    accuracies: np.ndarray

    @property
    def accuracy(self) -> float:
        return float(self.accuracies.mean())

    @property
    def ci95(self) -> float:
        """Half the width of Student's 95% interval for the mean over episodes."""
        return intervals.ci95(self.accuracies)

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


def evaluator(learner: Learner, episodes: Episodes, count: int) -> Callable[..., Score]:
    """A function that scores a state; it takes the arguments of an `EpisodeRunner`."""

    def count_correct(prediction: Prediction, task: Task) -> jax.Array:
        return jnp.sum(prediction.logits.argmax(-1) == task.query.labels)

    runner = EpisodeRunner(learner, episodes, count, count_correct)
    return lambda *arguments: Score(
        runner(*arguments) / (episodes.shape.ways * episodes.shape.queries)
    )
